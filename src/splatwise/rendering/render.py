"""One camera's view of a `Splats`, as the planes that are asked for."""

from collections.abc import Collection, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.interface import (
    Feature,
    Footprint,
    Harmonics,
    Projection,
    RasterInputs,
    RasterSettings,
    Shading,
)
from splatwise.backends.rows import Rows
from splatwise.core.activations import sigmoid
from splatwise.core.camera import EPS2D, FAR_PLANE, NEAR_PLANE, Camera, lens_of, within_reach
from splatwise.core.errors import InputError
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.lens_tables import LensKind
from splatwise.core.splats import Splats
from splatwise.ops import stages
from splatwise.ops.checks import one_of, whole_number
from splatwise.ops.rig import Cameras
from splatwise.ops.setup import Setup
from splatwise.rendering.appearance import MIN_COVERAGE
from splatwise.rendering.planes import PLANES, Render

_TILE_SIZE = 16  # `rasterization`'s default


def render(
    splats: Splats,
    camera: Camera,
    *,
    planes: Collection[str] = ("color", "alpha", "depth", "median_depth", "normals"),
    background: Tensor | Sequence[float] | None = None,
    sh_degree: int | None = None,
    scene_scale: float = 1.0,
) -> Render:
    """Draw a model, of 3DGS or 2DGS, from one camera.

    Only the planes that are asked for are drawn, all in one pass. Gradients reach the model's
    tensors and attributes, the background, `camera.viewmat` and `camera.K`.

    A Gaussian's depth is the z of its centre. Its normal is its shortest axis, or that of its
    disc, turned to face the camera. 3DGS is antialiased if `splats.staging` says so. A fisheye
    sorts by distance, and all its planes are zero more than 85 degrees from its axis. A Gaussian
    is skipped if anything of it that is drawn is not finite.

    Args:
        splats: The model. It is drawn on the device of its tensors, and in float64 if they are.
        camera: Posed relative to `splats.origin`. Any lens will do, but discs need a pinhole.
        planes: Any of "color", "alpha", "depth", "median_depth", "normals" and "distortion",
            which `Render` describes, and the names of `splats.attributes` that hold floats.
        background: The RGB behind the colours, [3]; black by default. Other planes lie over zero.
        sh_degree: Leave out the harmonics above this degree. By default all are used.
        scene_scale: The scene's size in its own units, such as `Capture.scale`. Gaussians nearer
            to the camera's plane than a hundredth of it are culled.

    Returns:
        A `Render`: each plane is an attribute of it, and the model's own are in `attributes`.

    Raises:
        ValueError: For an unknown plane, or an argument of the wrong shape or range.
        InputError: For discs through any other lens than an ideal pinhole.

    Example:
        >>> import torch, splatwise
        >>> points = torch.randn(500, 3) + torch.tensor([0.0, 0, 6])
        >>> splats = splatwise.splats_from_points(points, torch.rand(500, 3))
        >>> K = torch.tensor([[80.0, 0, 64], [0, 80, 48], [0, 0, 1]])
        >>> camera = splatwise.Camera(torch.eye(4, requires_grad=True), K, 128, 96)
        >>> view = splatwise.render(splats, camera, background=(1, 1, 1))
        >>> view.color.shape, view.depth.shape
        (torch.Size([96, 128, 3]), torch.Size([96, 128]))
        >>> view.depth.mean().backward()
        >>> camera.viewmat.grad.shape
        torch.Size([4, 4])
    """
    return ActivatedSplats(splats, sh_degree).render(camera, planes, background, scene_scale)


class ActivatedSplats:
    """The part of a render that no camera changes. Whoever draws many views does it once."""

    def __init__(self, splats: Splats, sh_degree: int | None = None) -> None:
        self._splats, most = splats, splats.sh_degree
        self._degree = most if sh_degree is None else whole_number("sh_degree", sh_degree, 0, most)
        self._opacities = sigmoid(splats.opacity_logits)
        scales = splats.log_scales.exp()
        self._scales = pad(scales, (0, 1)) if splats.flat else scales

    @cached_property
    def _coeffs(self) -> Tensor:
        used = (self._degree + 1) ** 2 - 1
        return torch.cat([self._splats.sh0, self._splats.shN[:, :used]], 1)

    def render(
        self,
        camera: Camera,
        planes: Collection[str],
        background: Tensor | Sequence[float] | None,
        scene_scale: float,
        marks: Tensor | None = None,  # [N]: what the depth planes show in place of depths
    ) -> Render:
        splats = self._splats
        _check_planes(planes, splats)
        if not 0 < scene_scale < torch.inf:
            raise ValueError(f"scene_scale is {scene_scale}; expected a positive number")
        setup = self._setup(camera)
        behind = _checked_background(setup, background)

        opacities = setup.opacities(self._opacities)
        projection = Projection(
            *(setup.rig.intrinsics, NEAR_PLANE * scene_scale, FAR_PLANE * scene_scale, 0.0, EPS2D),
            opacities=None if splats.flat else opacities.detach(),
            antialiased=splats.staging.antialiased and not splats.flat,
            surfels=splats.flat,
        )
        (radii, means2d, depths, shapes, compensations), rows = setup.project(projection)
        opacities = rows.gather(opacities)
        if projection.antialiased:
            opacities = opacities * compensations

        surface = "median_depth" in planes or "distortion" in planes
        channels = self._channels(setup, rows, planes)
        if surface or "depth" in planes or not channels:  # alpha alone needs some channel
            shown = depths if marks is None else rows.gather(marks)
            channels["depth"] = shown[:, None]  # last, which is where the surface reads it
        widths = [x.shape[1] for x in channels.values()]
        if behind is not None:
            behind = pad(behind, (0, sum(widths) - 3))[None] if "color" in channels else None

        # At the side of a fisheye, z says little about what is in front.
        order = _sight(setup, rows).norm(dim=-1) if camera.fisheye else depths.detach()
        raster = RasterSettings(
            *(setup.rig.intrinsics.width, setup.rig.intrinsics.height, _TILE_SIZE, order, radii),
            footprint=Footprint.SURFEL if splats.flat else Footprint.CONIC,
            surface=surface,
        )
        inputs = RasterInputs(
            means2d, shapes, opacities, torch.cat([*channels.values()], 1), behind
        )
        drawn = [x.squeeze(0) for x in stages.composite(setup.backend, inputs, raster, rows)]
        if camera.fisheye:
            seen = torch.from_numpy(within_reach(camera)).to(drawn[0].device)
            drawn = [x * seen for x in drawn]

        image, alpha, *measures = drawn
        parts = stages.split_channels(image, widths) if len(widths) > 1 else [image]
        results = dict(zip(channels, parts, strict=True)) | {"alpha": alpha.squeeze(-1)}
        for name, plane in zip(("distortion", "median_depth"), measures, strict=False):
            results[name] = plane.squeeze(-1)
        if "depth" in planes:
            results["depth"] = (results["depth"] / alpha.clamp(min=MIN_COVERAGE)).squeeze(-1)
        return Render({name: results[name] for name in planes})

    def _setup(self, camera: Camera) -> Setup:
        splats, device = self._splats, self._splats.means.device
        ideal = lens_of(camera)[0] is LensKind.PINHOLE
        if splats.flat and not ideal:
            kind = "distorted" if camera.model == "pinhole" else camera.model
            raise InputError(f"a 2DGS model needs an ideal pinhole, but this camera is {kind}")
        radial, tangential, thin_prism = (
            None if ideal or x is None else torch.tensor([x], dtype=torch.float64, device=device)
            for x in (camera.radial_coeffs, camera.tangential_coeffs, camera.thin_prism_coeffs)
        )
        viewmats, Ks = camera.viewmat[None].to(device), camera.K[None].to(device)
        lens = camera.model or "pinhole", radial, tangential, thin_prism
        cameras = Cameras(viewmats, Ks, camera.width, camera.height, *lens)
        needs = [Feature.SURFELS] if splats.flat else []
        return Setup(splats.means, splats.quats, self._scales, None, cameras, True, needs=needs)

    def _channels(self, setup: Setup, rows: Rows, planes: Collection[str]) -> dict[str, Tensor]:
        """What each row carries into these planes, [M, ...], but for its depth. Colour is first."""
        channels, checker, count = {}, setup.checker, len(self._splats)
        if "color" in planes:
            kept = setup.backend.coefficient_types
            coeffs = checker.floats("sh0 with shN", self._coeffs, (count, "K", 3), keep=kept)
            harmonics = Harmonics(setup.means, setup.rig.eyes(setup.backend), coeffs)
            shading = Shading(self._degree, as_color=True)
            channels["color"] = stages.shade(setup.backend, harmonics, shading, rows)
        if "normals" in planes:
            channels["normals"] = self._normals(setup, rows)
        for name in planes:
            if name not in PLANES:
                values = self._splats.attributes[name]
                values = checker.floats(f"attribute {name!r}", values, (count,), (count, "F"))
                channels[name] = rows.gather(values if values.dim() == 2 else values[:, None])
        return channels

    def _normals(self, setup: Setup, rows: Rows) -> Tensor:
        """In the world and facing the camera, [M, 3]."""
        assert setup.scene.quats is not None
        axes = quat_to_rotmat(rows.gather(setup.scene.quats))  # as columns
        if self._splats.flat:
            normals = axes[..., 2]
        else:
            shortest = rows.gather(self._splats.log_scales.detach()).argmin(1)
            normals = axes.take_along_dim(shortest[:, None, None], 2).squeeze(2)
        return normals.where((normals * _sight(setup, rows)).sum(-1, keepdim=True) <= 0, -normals)


def _check_planes(planes: Collection[str], splats: Splats) -> None:
    if isinstance(planes, str):
        raise TypeError(f"planes is a string; expected several names, such as ({planes!r},)")
    if not planes:
        raise ValueError("planes is empty; expected a name or more")
    for name in planes:
        one_of("a name in planes", name, (*PLANES, *splats.attributes))


def _checked_background(setup: Setup, given: Tensor | Sequence[float] | None) -> Tensor | None:
    if given is None:
        return None
    values = torch.as_tensor(given, dtype=setup.means.dtype, device=setup.means.device)
    return setup.checker.floats("background", values, (3,))


@torch.no_grad()
def _sight(setup: Setup, rows: Rows) -> Tensor:
    """From the camera to each row's Gaussian, [M, 3]. Parallel rays all go along its axis."""
    if setup.rig.intrinsics.lens is LensKind.ORTHO:
        return setup.rig.viewmats[0, :, 2, :3].expand(len(rows), 3)
    return rows.gather(setup.means) - setup.rig.eyes(setup.backend)[0]
