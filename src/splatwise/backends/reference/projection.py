"""Gaussians onto the screen: linearised (EWA), unscented, or as flat discs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from splatwise.backends.interface import Projected, ProjectedSurfels, Projection, Scene
from splatwise.backends.intrinsics import SigmaPoints
from splatwise.backends.rows import Rows
from splatwise.core.geometry import quat_to_rotmat, rotate, symmetric
from splatwise.core.rules import (
    MAX_RADIUS,
    MAX_SIGMAS,
    MIN_ALPHA,
    SHUTTER_ITERATIONS,
    SHUTTER_OVERRUN,
)

_ALL = slice(None)


class _Spread(NamedTuple):
    """Offsets [M, 2, K] from each centre on the screen. The covariance is offsets weighted^T."""

    offsets: Tensor
    weighted: Tensor

    def covariance(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """xx, xy, yy and the determinant."""
        (x, y), (wx, wy) = self.offsets.unbind(1), self.weighted.unbind(1)
        xx, xy, yy = vecdot(x, wx), vecdot(x, wy), vecdot(y, wy)
        # For a tilted needle, xx yy - xy^2 is all rounding. A shear that stands the needle upright
        # keeps the determinant, and leaves nothing to cancel.
        shear = (-xy / yy).detach().nan_to_num(0, 0, 0)[:, None]
        x, wx = x + shear * y, wx + shear * wy
        determinant = vecdot(x, wx) * yy - vecdot(wx, y).square()
        # One that came as a covariance may have been rounded to one that is not quite positive.
        rounded = (determinant < 0) & (determinant > -1e-6 * (xx + yy).square())
        return xx, xy, yy, determinant - determinant.detach().where(rounded, 0)


@torch.no_grad()
def cull(scene: Scene, settings: Projection) -> Rows:
    rows = scene.dense_rows()
    drawn = _drawn(scene, settings, rows).view(rows.images, rows.gaussians)
    return Rows.packed(rows.batches, rows.cameras, drawn)


def project(scene: Scene, settings: Projection, rows: Rows) -> Sequence[Tensor]:
    # Culled rows stay out of the graph, where a NaN times their zero gradient would be NaN.
    drawn = _drawn(scene, settings, rows).nonzero()[:, 0]
    return [_spread(field, drawn, rows) for field in _project(_Pairs(scene, rows, drawn), settings)]


def localize(scene: Scene, rows: Rows) -> Tensor:
    def frames(pairs: _Pairs) -> Tensor:
        whiten = (pairs.rotations @ pairs.orientations / pairs.scales[:, None]).mT
        return torch.cat([pairs.points, whiten.flatten(1)], -1)

    with torch.no_grad():  # the gradient of 1 / scale needs its square
        sound = frames(_Pairs(scene, rows, _ALL)).square().sum(-1).isfinite().nonzero()[:, 0]
    return _spread(frames(_Pairs(scene, rows, sound)), sound, rows, torch.nan)


class _Pairs:
    """Some rows' Gaussians, each beside its camera."""

    def __init__(self, scene: Scene, rows: Rows, chosen: Tensor | slice) -> None:
        self._rows, self._chosen = rows, chosen
        self.image_ids = rows.image_ids[chosen]
        viewmats = self.of_images(scene.viewmats.flatten(0, 1))
        self.rotations, self.translations = viewmats[:, :3, :3], viewmats[:, :3, 3]
        self.motions = (
            None if scene.motions is None else self.of_images(scene.motions.flatten(0, 1))
        )
        self.means = self.of_gaussians(scene.means)
        self.points = (self.rotations @ self.means[..., None])[..., 0] + self.translations
        self.covars = None if scene.covars is None else symmetric(self.of_gaussians(scene.covars))
        if scene.quats is not None and scene.scales is not None:
            self.orientations = quat_to_rotmat(self.of_gaussians(scene.quats))
            self.scales = self.of_gaussians(scene.scales)

    def of_gaussians(self, values: Tensor) -> Tensor:
        return self._rows.gather(values)[self._chosen]

    def of_images(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.image_ids)


@torch.no_grad()
def _drawn(scene: Scene, settings: Projection, rows: Rows) -> Tensor:
    return _project(_Pairs(scene, rows, _ALL), settings)[0][:, 0] > 0


def _spread(values: Tensor, chosen: Tensor, rows: Rows, fill: float = 0) -> Tensor:
    return values.new_full((len(rows), *values.shape[1:]), fill).index_copy(0, chosen, values)


def _project(pairs: _Pairs, settings: Projection) -> Sequence[Tensor]:
    if settings.surfels:
        return _surfels(pairs, settings)
    if settings.unscented:
        means2d, spread, depths, drawn = _unscented(pairs, settings, settings.unscented)
    else:
        means2d, spread, depths, drawn = _linearized(pairs, settings)

    xx, xy, yy, sharp_determinant = spread.covariance()
    determinant = sharp_determinant + settings.eps2d * (xx + yy + settings.eps2d)
    xx, yy = xx + settings.eps2d, yy + settings.eps2d
    factors = torch.stack([yy / determinant, -xy / yy, 1 / yy], -1)
    compensations = _sqrt_or_zero(sharp_determinant / determinant)

    drawn = drawn & (determinant > 0) & determinant.isfinite() & factors.isfinite().all(-1)
    sigmas = torch.full_like(depths, MAX_SIGMAS)
    if settings.opacities is not None:
        opacities = pairs.of_gaussians(settings.opacities)
        opacities = opacities * compensations if settings.antialiased else opacities
        drawn &= (opacities >= MIN_ALPHA) & opacities.isfinite()
        sigmas = sigmas.minimum((2 * (opacities / MIN_ALPHA).log()).sqrt())
    extents = sigmas[:, None] * torch.stack([xx, yy], -1).sqrt()
    radii = _radii(means2d, depths, extents, drawn, settings)
    return Projected(radii, means2d, depths, factors, compensations)


def _linearized(pairs: _Pairs, settings: Projection) -> tuple[Tensor, _Spread, Tensor, Tensor]:
    lens = settings.intrinsics.lenses(pairs.of_images)
    to_screen = lens.jacobian(pairs.points) @ pairs.rotations
    if pairs.covars is None:
        axes = to_screen @ (pairs.orientations * pairs.scales[:, None])
        spread = _Spread(axes, axes)
    else:
        spread = _Spread(to_screen, to_screen @ pairs.covars)
    return lens.project(pairs.points), spread, pairs.points[:, 2], lens.sees(pairs.points)


def _unscented(
    pairs: _Pairs, settings: Projection, sigma: SigmaPoints
) -> tuple[Tensor, _Spread, Tensor, Tensor]:
    lens = settings.intrinsics.lenses(lambda values: pairs.of_images(values)[:, None])
    steps = sigma.spread * (pairs.rotations @ pairs.orientations * pairs.scales[:, None]).mT
    steps = torch.cat([torch.zeros_like(steps[:, :1]), steps, -steps], 1)
    turned = (pairs.rotations @ pairs.means[..., None]).mT + steps  # [M, 7, 3]

    points = turned + pairs.translations[:, None]
    depths = points[:, 0, 2]
    if pairs.motions is not None:
        spin, drift = pairs.motions[:, None].split(3, -1)
        time = torch.full_like(turned[..., :1], 0.5)
        for iteration in range(SHUTTER_ITERATIONS + 1):
            points = rotate(time * spin, turned) + pairs.translations[:, None] + time * drift
            depths = depths if iteration else points[:, 0, 2]
            time = settings.intrinsics.time_at(lens.project(points))
            time = time.clamp(-SHUTTER_OVERRUN, 1 + SHUTTER_OVERRUN)

    pixels, margin = lens.project(points), sigma.margin * lens.size
    inside = ((pixels >= -margin) & (pixels < lens.size + margin)).all(-1)
    valid = lens.sees(points).all(-1) & (inside.all(-1) if sigma.all_inside else inside.any(-1))

    # The weights are large and of both signs, so they act on offsets from the first point.
    weight, offsets = 0.5 / sigma.spread**2, pixels - pixels[:, :1]
    shift = weight * offsets.sum(1)
    deviations = offsets - shift[:, None]
    weights = pixels.new_tensor([sigma.centre_weight] + [weight] * 6)
    return pixels[:, 0] + shift, _Spread(deviations.mT, weights * deviations.mT), depths, valid


def _surfels(pairs: _Pairs, settings: Projection) -> ProjectedSurfels:
    lens = settings.intrinsics.lenses(pairs.of_images)
    axes = pairs.rotations @ pairs.orientations
    disc = torch.cat([axes[..., :2] * pairs.scales[:, None, :2], pairs.points[..., None]], -1)
    z = disc[:, 2:]
    xy = lens.focal[..., None] * disc[:, :2] + lens.centre[..., None] * z
    transforms = torch.cat([xy, z], 1)

    # The box of the one-sigma ellipse, from its dual conic.
    signs = z.new_tensor([1, 1, -1])
    weights = signs / (signs * z * z).sum(-1, keepdim=True)
    means2d = (weights * xy * z).sum(-1)
    variances = -(weights * (xy - means2d[..., None] * z).square()).sum(-1)

    normals, depths = axes[..., 2], pairs.points[:, 2]
    normals = normals.where((normals * pairs.points).sum(-1, keepdim=True) < 0, -normals)
    drawn = transforms.isfinite().flatten(1).all(-1) & variances.isfinite().all(-1)
    radii = _radii(means2d, depths, MAX_SIGMAS * variances.clamp(min=1e-4).sqrt(), drawn, settings)
    return ProjectedSurfels(radii, means2d, depths, transforms, normals)


@torch.no_grad()
def _radii(
    means2d: Tensor, depths: Tensor, extents: Tensor, drawn: Tensor, settings: Projection
) -> Tensor:
    """Whole pixels; zero for the rows that are culled."""
    radii = extents.ceil().clamp(max=MAX_RADIUS)
    size = radii.new_tensor([settings.intrinsics.width, settings.intrinsics.height])
    drawn = drawn & (depths >= settings.near_plane) & (depths <= settings.far_plane)
    drawn &= depths.isfinite() & (radii > settings.radius_clip).any(-1)
    drawn &= ((radii > 0) & (means2d + radii > 0) & (means2d - radii < size)).all(-1)
    return radii.where(drawn[:, None], 0).int()


def _sqrt_or_zero(x: Tensor) -> Tensor:
    """sqrt(max(x, 0)), with a zero gradient at zero in place of an infinite one."""
    return x.where(x > 0, 1).sqrt().where(x > 0, 0)
