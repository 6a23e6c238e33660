"""gsplat's compositing operations, which draw from a caller's lists of splats for each tile."""

import torch
from torch import Tensor

from splatwise.backends import backend_for
from splatwise.backends.interface import Feature, Footprint, RasterInputs
from splatwise.core.camera_models import (
    CameraModel,
    FThetaCameraDistortionParameters,
    RollingShutterType,
    UnscentedTransformParameters,
)
from splatwise.ops import stages
from splatwise.ops.checks import ArgumentChecker
from splatwise.ops.projection import DEFAULT_UT
from splatwise.ops.rig import Cameras
from splatwise.ops.setup import Setup
from splatwise.ops.tile_lists import TileLists


def rasterize_to_pixels(
    means2d: Tensor,  # [..., N, 2], or [M, 2] if packed; the next three likewise
    conics: Tensor,  # [..., N, 3]
    colors: Tensor,  # [..., N, D]
    opacities: Tensor,  # [..., N]
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,  # [..., tiles down, tiles across]
    flatten_ids: Tensor,  # [pairs]
    backgrounds: Tensor | None = None,  # [..., D]
    masks: Tensor | None = None,  # like isect_offsets; a tile that is False shows the background
    packed: bool = False,
    absgrad: bool = False,
) -> tuple[Tensor, Tensor]:
    """Images [..., H, W, D] and alphas [..., H, W, 1] of screen-space Gaussians."""
    checker, each, inputs = screen_inputs(
        means2d, conics, opacities, colors, Footprint.CONIC, packed
    )
    size = image_width, image_height, tile_size
    lists = TileLists(checker, size, isect_offsets, flatten_ids, each, packed, masks)
    inputs = inputs._replace(backgrounds=_backgrounds(checker, backgrounds, lists, inputs.colors))
    backend, owner = backend_for(inputs.means2d), means2d if absgrad else None
    image, alpha = lists.composite(backend, inputs, Footprint.CONIC, owner)
    return image, alpha


def rasterize_to_pixels_2dgs(
    means2d: Tensor,  # [..., N, 2], or [M, 2] if packed; the next five likewise
    ray_transforms: Tensor,  # [..., N, 3, 3]
    colors: Tensor,  # [..., N, D]; the last channel counts as the depth
    opacities: Tensor,  # [..., N]
    normals: Tensor,  # [..., N, 3]
    densify: Tensor,  # [..., N, 2]; only there to receive the densification gradient
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,  # [..., tiles down, tiles across]
    flatten_ids: Tensor,  # [pairs]
    backgrounds: Tensor | None = None,  # [..., D]
    masks: Tensor | None = None,  # like isect_offsets
    packed: bool = False,
    absgrad: bool = False,
    distloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Images, alphas, normals, distortion and median depth of 2D Gaussians.

    As in gsplat, the distortion is measured with or without `distloss`.
    """
    footprint = Footprint.SURFEL
    checker, each, inputs = screen_inputs(
        means2d, ray_transforms, opacities, colors, footprint, packed
    )
    size = image_width, image_height, tile_size
    lists = TileLists(checker, size, isect_offsets, flatten_ids, each, packed, masks)
    behind = _backgrounds(checker, backgrounds, lists, inputs.colors)
    normals = checker.floats("normals", normals, (*each, 3)).view(-1, 3)
    inputs = inputs._replace(
        shapes=stages.with_densify(inputs.shapes, checker.floats("densify", densify, (*each, 2))),
        colors=torch.cat([normals, inputs.colors], -1),
        backgrounds=behind if behind is None else torch.nn.functional.pad(behind, (3, 0)),
    )
    backend, owner = backend_for(inputs.means2d, Feature.SURFELS), means2d if absgrad else None
    image, alpha, distortion, median = lists.composite(
        backend, inputs, footprint, owner, surface=True
    )
    normal_image, image = stages.split_channels(image, [3, colors.shape[-1]])
    return image, alpha, normal_image, distortion, median


def rasterize_to_pixels_eval3d(
    means: Tensor,  # [..., N, 3]
    quats: Tensor,  # [..., N, 4]
    scales: Tensor,  # [..., N, 3]
    colors: Tensor,  # [..., C, N, D]
    opacities: Tensor,  # [..., C, N]
    viewmats: Tensor,  # [..., C, 4, 4]
    Ks: Tensor,  # [..., C, 3, 3]
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,  # [..., C, tiles down, tiles across]
    flatten_ids: Tensor,  # [pairs]
    backgrounds: Tensor | None = None,  # [..., C, D]
    masks: Tensor | None = None,  # like isect_offsets
    camera_model: CameraModel = "pinhole",
    ut_params: UnscentedTransformParameters = DEFAULT_UT,
    radial_coeffs: Tensor | None = None,  # [..., C, 6 or 4]
    tangential_coeffs: Tensor | None = None,  # [..., C, 2]
    thin_prism_coeffs: Tensor | None = None,  # [..., C, 4]
    ftheta_coeffs: FThetaCameraDistortionParameters | None = None,
    rolling_shutter: RollingShutterType = RollingShutterType.GLOBAL,
    viewmats_rs: Tensor | None = None,  # [..., C, 4, 4]
) -> tuple[Tensor, Tensor]:
    """Images and alphas of Gaussians evaluated along each pixel's ray.

    `ut_params` shapes only the lists, which were made before this call.
    """
    lens = camera_model, radial_coeffs, tangential_coeffs, thin_prism_coeffs, ftheta_coeffs
    cameras = Cameras(viewmats, Ks, image_width, image_height, *lens, rolling_shutter, viewmats_rs)
    setup = Setup(means, quats, scales, None, cameras, needs=[Feature.RAYS])
    checker, scene, each = setup.checker, setup.scene, torch.Size((*setup.images, setup.each[-1]))
    size = image_width, image_height, tile_size
    lists = TileLists(checker, size, isect_offsets, flatten_ids, each, masks=masks)
    colors = _colors(checker, colors, each)
    inputs = RasterInputs(
        colors.new_zeros(len(colors), 2),
        stages.localize(setup.backend, scene, scene.dense_rows()),
        checker.floats("opacities", opacities, each).flatten(),
        colors,
        _backgrounds(checker, backgrounds, lists, colors),
        *setup.rig.rays(setup.backend),
    )
    image, alpha = lists.composite(setup.backend, inputs, Footprint.RAY)
    return image, alpha


def screen_inputs(
    means2d: Tensor,
    shapes: Tensor,
    opacities: Tensor,
    colors: Tensor | None,
    footprint: Footprint,
    packed: bool = False,
) -> tuple[ArgumentChecker, torch.Size, RasterInputs]:
    """Screen-space splats as rows, with the shape that one value per splat came in."""
    checker = ArgumentChecker("means2d", means2d)
    means2d = checker.floats(
        "means2d", means2d, ("M", 2) if packed else (*means2d.shape[:-2], "N", 2)
    )
    each = means2d.shape[:-1]
    name, shape = ("conics", (3,)) if footprint is Footprint.CONIC else ("ray_transforms", (3, 3))
    inputs = RasterInputs(
        means2d.view(-1, 2),
        checker.floats(name, shapes, (*each, *shape)).view(-1, *shape),
        checker.floats("opacities", opacities, each).flatten(),
        means2d.new_zeros(each.numel(), 1) if colors is None else _colors(checker, colors, each),
    )
    return checker, each, inputs


def _colors(checker: ArgumentChecker, colors: Tensor, each: torch.Size) -> Tensor:
    return checker.colors("colors", colors, (*each, "D")).flatten(0, -2)


def _backgrounds(
    checker: ArgumentChecker, backgrounds: Tensor | None, lists: TileLists, colors: Tensor
) -> Tensor | None:
    if backgrounds is None:
        return None
    channels = colors.shape[-1]
    given = checker.floats("backgrounds", backgrounds, (*lists.images, channels), (channels,))
    return given.expand(*lists.images, channels).reshape(-1, channels).contiguous()
