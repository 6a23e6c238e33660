"""A render taken apart: list the blends that the compositor makes, then add them up in PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor

from splatwise.backends import backend_for
from splatwise.backends.interface import Feature, Footprint, RasterInputs
from splatwise.backends.reference import footprints
from splatwise.core.rules import MAX_ALPHA
from splatwise.ops.checks import ArgumentChecker, side, whole_number
from splatwise.ops.compositing import screen_inputs
from splatwise.ops.tile_lists import TileLists


@torch.no_grad()
def rasterize_to_indices_in_range(
    range_start: int,
    range_end: int,
    transmittances: Tensor,  # [..., H, W], left by the earlier ranges
    means2d: Tensor,  # [..., N, 2]
    conics: Tensor,  # [..., N, 3]
    opacities: Tensor,  # [..., N]
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,  # [..., tiles down, tiles across]
    flatten_ids: Tensor,  # [pairs]
) -> tuple[Tensor, Tensor, Tensor]:
    """The Gaussian, pixel and image of each blend: by image, then by pixel, then by depth.

    The range counts steps of tile_size^2 splats along each tile's list.
    """
    return _trace(
        Footprint.CONIC,
        (range_start, range_end, transmittances),
        (means2d, conics, opacities),
        ((image_width, image_height, tile_size), isect_offsets, flatten_ids),
    )


@torch.no_grad()
def rasterize_to_indices_in_range_2dgs(
    range_start: int,
    range_end: int,
    transmittances: Tensor,  # [..., H, W]
    means2d: Tensor,  # [..., N, 2]
    ray_transforms: Tensor,  # [..., N, 3, 3]
    opacities: Tensor,  # [..., N]
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,  # [..., tiles down, tiles across]
    flatten_ids: Tensor,  # [pairs]
) -> tuple[Tensor, Tensor, Tensor]:
    """`rasterize_to_indices_in_range` for 2D Gaussians."""
    return _trace(
        Footprint.SURFEL,
        (range_start, range_end, transmittances),
        (means2d, ray_transforms, opacities),
        ((image_width, image_height, tile_size), isect_offsets, flatten_ids),
    )


def accumulate(
    means2d: Tensor,  # [..., N, 2]
    conics: Tensor,  # [..., N, 3]
    opacities: Tensor,  # [..., N]
    colors: Tensor,  # [..., N, D]
    gaussian_ids: Tensor,  # [blends]
    pixel_ids: Tensor,  # [blends]
    image_ids: Tensor,  # [blends]
    image_width: int,
    image_height: int,
) -> tuple[Tensor, Tensor]:
    """Images [..., H, W, D] and alphas [..., H, W, 1] of blends that are grouped by pixel."""

    def falloff(_: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
        (dx, dy), (a, b, c) = offsets.unbind(-1), shapes.unbind(-1)
        return ((a * dx * dx + c * dy * dy) / 2 + b * dx * dy).clamp(min=0)

    checker, each, inputs = screen_inputs(means2d, conics, opacities, colors, Footprint.CONIC)
    ids = gaussian_ids, pixel_ids, image_ids
    return _add_up(checker, each, inputs, ids, (image_width, image_height), falloff)


def accumulate_2dgs(
    means2d: Tensor,  # [..., N, 2]
    ray_transforms: Tensor,  # [..., N, 3, 3]
    opacities: Tensor,  # [..., N]
    colors: Tensor,  # [..., N, D]
    normals: Tensor,  # [..., N, 3]
    gaussian_ids: Tensor,  # [blends]
    pixel_ids: Tensor,  # [blends]
    image_ids: Tensor,  # [blends]
    image_width: int,
    image_height: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """`accumulate` for 2D Gaussians, which adds their normals [..., H, W, 3]."""

    def falloff(pixels: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
        return footprints.surfel_falloff(pixels, offsets, shapes, shapes[:, 2, 2])[0]

    checker, each, inputs = screen_inputs(
        means2d, ray_transforms, opacities, colors, Footprint.SURFEL
    )
    normals = checker.floats("normals", normals, (*each, 3)).view(-1, 3)
    inputs = inputs._replace(colors=torch.cat([inputs.colors, normals], -1))
    ids = gaussian_ids, pixel_ids, image_ids
    image, alpha = _add_up(checker, each, inputs, ids, (image_width, image_height), falloff)
    return image[..., :-3], alpha, image[..., -3:]


def _trace(
    footprint: Footprint,
    steps: tuple[int, int, Tensor],
    splats: tuple[Tensor, Tensor, Tensor],
    tiles: tuple[tuple[int, int, int], Tensor, Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    start, end, transmittances = steps
    checker, each, inputs = screen_inputs(*splats, None, footprint)
    start = whole_number("range_start", start, 0, 2**62)
    end = whole_number("range_end", end, 0, 2**62)
    lists = TileLists(checker, *tiles, each, steps=range(start, end))
    rows, pixels, images = lists.trace(
        backend_for(inputs.means2d, Feature.BLENDS), inputs, footprint, transmittances
    )
    return rows % max(each[-1], 1), pixels, images


def _add_up(
    checker: ArgumentChecker,
    each: torch.Size,
    inputs: RasterInputs,
    ids: tuple[Tensor, Tensor, Tensor],
    size: tuple[int, int],
    falloff: Callable[[Tensor, Tensor, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    width, height = side("image_width", size[0]), side("image_height", size[1])
    images = each[:-1]
    gaussian_ids = checker.indices("gaussian_ids", ids[0], each[-1], ("blends",))
    pixel_ids = checker.indices("pixel_ids", ids[1], width * height, gaussian_ids.shape)
    image_ids = checker.indices("image_ids", ids[2], images.numel(), gaussian_ids.shape)

    rows, places = image_ids * each[-1] + gaussian_ids, image_ids * (width * height) + pixel_ids
    means2d, shapes, opacities, colors = (x.index_select(0, rows) for x in inputs[:4])
    pixels = torch.stack([pixel_ids % width, pixel_ids // width], -1).to(means2d.dtype) + 0.5
    alphas = (opacities * torch.exp(-falloff(pixels, pixels - means2d, shapes))).clamp(
        max=MAX_ALPHA
    )

    # One running sum of log(1 - alpha) serves all pixels: each subtracts what preceded its first.
    absorbed = (-alphas.double()).log1p()
    earlier = absorbed.cumsum(0) - absorbed
    _, runs, counts = places.unique_consecutive(return_inverse=True, return_counts=True)
    transmittance = (earlier - earlier.index_select(0, (counts.cumsum(0) - counts)[runs])).exp()
    weights = (alphas * transmittance.to(alphas.dtype))[:, None]

    def total(values: Tensor) -> Tensor:
        planes = values.new_zeros(images.numel() * height * width, values.shape[1])
        return planes.index_add(0, places, values).view(*images, height, width, values.shape[1])

    return total(weights * colors), total(weights)
