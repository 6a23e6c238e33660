"""Finding the directions in which the photos show sky or a backdrop.

The photos must agree on a colour there, with no seed point to explain it. A blank wall or calm
water passes that test too, so more is asked: either the photos circle a subject that stands
alone, or the patch is above the horizon, and its parallax or else its colour says that it is sky.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.captures import Capture, View
from splatwise.captures.strays import eyes_of
from splatwise.core.splats import Vector
from splatwise.training.appearance.matting import Matting
from splatwise.training.appearance.response import Responses
from splatwise.training.background.thumbnails import Thumbnail, thumbnails_of
from splatwise.training.constants import on_device

# The shell's radius. Further off it would have less parallax, but cost compact formats precision.
_SCENE_SCALES, _SEED_RADII = 40, 8
_STEP = 3  # pixels of a thumbnail between the directions that are tried
_MOST_DIRECTIONS = 16_000

_SAME_COLOR = 0.1  # in each channel; it allows for vignetting and some change of exposure
_UNSEEN_COLOR = 0.02  # so near to the background's that nothing need be drawn
_LEAST_PHOTOS, _LEAST_AGREEING = 2, 0.5
_LEAST_PATCH = 24  # directions; about a thirtieth of a photo
_LEAST_BACKDROP = 0.15  # of the typical photo

_LEAST_ABOVE = 0.7  # of a patch of sky; from a height, haze goes on below the horizon
_MOST_RAYS = 400
_DEPTHS = (0.5, 0.7, 1.0, 1.4, 2.0, 3.0)  # to try for a wall, times that of the seed points
_ODDS, _DAYLIGHT_ODDS = 1.3, 0.85  # that a patch needs; a room's walls have from 0.6 to 1
_NOISE = 0.5 / 255
_LEAST_DAYLIGHT = 0.4  # of a patch; the rest may be cloud


@dataclass(frozen=True, eq=False)
class Sky:
    """What was found, on a sphere round the scene."""

    centre: Tensor  # [3]
    radius: float
    directions: Tensor  # [D, 3], unit
    colors: Tensor  # [D, 3]
    spacing: float  # radians between neighbouring directions
    pixel_size: float  # of a thumbnail, at the distance of the seed points
    thumbnails: Sequence[Thumbnail]  # whose `free` pixels show it

    @property
    def scene_radius(self) -> float:
        """What lies further than this from the centre is part of the sky."""
        return self.radius / 2

    def in_scene(self, points: Tensor) -> Tensor:
        """[N] bool for points [N, 3]."""
        distances: Tensor = (points - on_device(self.centre, points.device)).norm(dim=1)
        return distances < self.scene_radius

    def only(self, ids: Tensor) -> "Sky":
        return replace(self, directions=self.directions[ids], colors=self.colors[ids])

    def sightings(self) -> Tensor:
        """[V, D, 3]: each photo's colour in each direction, or NaN."""
        return _sightings(self.thumbnails, self.centre + self.radius * self.directions)

    def colors_towards(self, directions: Tensor, reach: float) -> Tensor:
        """[N, 3], of the nearest sky; NaN where that is more than `reach` spacings away."""
        tree = KDTree(self.directions.numpy())
        _, nearest = tree.query(directions.numpy(), distance_upper_bound=reach * self.spacing)
        return torch.cat([self.colors, torch.full((1, 3), math.nan)])[torch.as_tensor(nearest)]


def find_sky(
    capture: Capture,
    views: Sequence[View],
    up: Vector | None,
    matting: Matting,
    responses: Responses | None = None,
) -> Sky | None:
    """None if `views` show none, or if it has the colour of the background anyway."""
    points, eyes = capture.points, torch.from_numpy(eyes_of([x.camera for x in views])).float()
    # On a map, what is below the horizon is ground or water, whatever the flight.
    alone = capture.crs is None and _circle_a_subject(views, eyes, points)
    thumbnails = thumbnails_of(views, points, matting, responses) if alone or up else []
    if len(thumbnails) < _LEAST_PHOTOS:
        return None
    candidates = _candidates(capture, eyes, thumbnails)
    patches = [candidates.only(ids) for ids in _patches(candidates)]

    sky = _completed(patches, turning=True) if alone else None
    if sky is None or np.median([x.free.numpy().mean() for x in sky.thumbnails]) < _LEAST_BACKDROP:
        sky = _completed([x for x in patches if up and _is_sky(x, points, up)])
    if sky is None or matting.background == "random":
        return sky
    shows = color_gap(sky.colors, torch.tensor(matting.background)) > _UNSEEN_COLOR
    return sky if shows.sum() >= _LEAST_PATCH else None


def lattice(spacing: float) -> Tensor:
    """Unit vectors [D, 3] all over the sphere, about `spacing` radians apart: Fibonacci's."""
    count = math.ceil(4 * math.pi / spacing**2)
    z = 1 - (2 * np.arange(count) + 1) / count
    angle, ring = np.arange(count) * math.pi * (3 - math.sqrt(5)), np.sqrt(1 - z * z)
    return torch.from_numpy(np.stack([ring * np.cos(angle), ring * np.sin(angle), z], 1)).float()


def color_gap(a: Tensor, b: Tensor) -> Tensor:
    """[...] for colours [..., 3]: the difference in the channel that differs most."""
    return (a - b).abs().amax(dim=-1)


def _circle_a_subject(views: Sequence[View], eyes: Tensor, points: Tensor) -> bool:
    """Whether the cameras face many ways, and nearly all seed points lie well within their ring."""
    forward = np.mean([view.camera.viewmat[2, :3].numpy() for view in views], axis=0)
    middle = points.median(dim=0).values
    subject = np.quantile((points - middle).norm(dim=1).numpy(), 0.95)
    ring = float((eyes - middle).norm(dim=1).median())
    return bool(np.linalg.norm(forward) < 0.85 and subject < 0.6 * ring)


def _sightings(thumbnails: Sequence[Thumbnail], points: Tensor) -> Tensor:
    """[V, N, 3], with NaN as from `colors_at`."""
    return torch.stack([thumbnail.colors_at(points) for thumbnail in thumbnails])


def _distances(thumbnails: Sequence[Thumbnail], points: Tensor) -> Tensor:
    """[V]: the median from each camera to the points."""
    eyes = torch.from_numpy(eyes_of([x.camera for x in thumbnails])).float()
    distances: Tensor = (points[:: len(points) // 1000 + 1] - eyes[:, None]).norm(dim=2)
    return distances.median(dim=1).values


def _candidates(capture: Capture, eyes: Tensor, thumbnails: Sequence[Thumbnail]) -> Sky:
    """All the directions in which most photos agree."""
    centre = eyes.median(dim=0).values
    seed_radius = float(np.quantile((capture.points - centre).norm(dim=1).numpy(), 0.95))
    radius = max(_SCENE_SCALES * capture.scale, _SEED_RADII * seed_radius)
    focal = float(np.median([float(x.camera.K[0, 0]) for x in thumbnails]))
    spacing = max(_STEP / focal, math.sqrt(4 * math.pi / _MOST_DIRECTIONS))
    pixel_size = float(_distances(thumbnails, capture.points).median()) / focal
    directions = lattice(spacing)
    sightings = _sightings(thumbnails, centre + radius * directions)
    colors = sightings.nanmedian(dim=0).values
    agreeing = (color_gap(sightings, colors) < _SAME_COLOR).sum(0)
    seeing = sightings[..., 0].isfinite().sum(0)
    agreed = (agreeing >= _LEAST_PHOTOS) & (agreeing >= _LEAST_AGREEING * seeing)
    return Sky(centre, radius, directions, colors, spacing, pixel_size, thumbnails).only(agreed)


def _patches(sky: Sky) -> Iterator[Tensor]:
    """The ids of each connected set of directions, with no edge in it, too large to be chance."""
    count = len(sky.directions)
    pairs = KDTree(sky.directions.numpy()).query_pairs(1.5 * sky.spacing, output_type="ndarray")
    a, b = pairs[(color_gap(*sky.colors[pairs.T]) < _SAME_COLOR).numpy()].T
    _, labels = connected_components(coo_array((np.ones(len(a)), (a, b)), (count, count)), False)
    for label in np.flatnonzero(np.bincount(labels) >= _LEAST_PATCH):
        yield torch.from_numpy(np.flatnonzero(labels == label))


def _completed(patches: Sequence[Sky], *, turning: bool = False) -> Sky | None:
    """The patches as one, spread in each photo as far as the outlines of what stands before it.

    If the scene may be `turning` before a backdrop, its main colour counts in any direction.
    """
    if not patches:
        return None
    sky = replace(
        patches[0],
        directions=torch.cat([patch.directions for patch in patches]),
        colors=torch.cat([patch.colors for patch in patches]),
    )
    main = sky.colors.median(dim=0).values
    thumbnails = []
    for thumbnail in sky.thumbnails:
        on_shell = thumbnail.camera.camtoworld[:3, 3] + sky.radius * thumbnail.rays()
        expected = sky.colors_towards(normalize(on_shell - sky.centre), 1)
        sure = color_gap(expected, thumbnail.colors) < _SAME_COLOR
        if turning:
            sure |= color_gap(main, thumbnail.colors) < 2 * _SAME_COLOR
        thumbnails.append(thumbnail.grown_from(sure))
    sky = replace(sky, directions=lattice(sky.spacing), thumbnails=thumbnails)
    colors = sky.sightings().nanmedian(dim=0).values
    seen = colors[:, 0].isfinite()
    return replace(sky, colors=colors).only(seen) if seen.any() else None


def _is_sky(patch: Sky, points: Tensor, up: Vector) -> bool:
    heights = patch.directions @ torch.tensor(up).float()
    if (heights > 0).float().mean() < _LEAST_ABOVE:
        return False
    daylight = _is_daylight(patch.colors).float().mean() > _LEAST_DAYLIGHT
    some = patch.only(torch.arange(0, len(heights), len(heights) // _MOST_RAYS + 1))
    return _odds_of_infinity(some, points) > (_DAYLIGHT_ODDS if daylight else _ODDS)


def _odds_of_infinity(patch: Sky, points: Tensor) -> float:
    """The photos' disagreement at the likeliest depth for a wall, over that at infinity.

    A wall's shading lines up at its own depth, and clouds at infinity. A blank gives 1.
    """
    thumbnails, directions, sightings = patch.thumbnails, patch.directions, patch.sightings()
    # Each direction becomes a ray from the first photo that shows it.
    first = sightings[..., 0].isfinite().byte().argmax(dim=0)
    eyes = torch.from_numpy(eyes_of([x.camera for x in thumbnails])).float()
    rays = _distances(thumbnails, points)[first, None] * directions
    walls = eyes[first] + torch.tensor(_DEPTHS)[:, None, None] * rays  # [depths, D, 3]
    on_walls = _sightings(thumbnails, walls.flatten(0, 1)).unflatten(1, walls.shape[:2])

    own = sightings[first, torch.arange(len(first))]
    far = color_gap(sightings, own).clamp(max=_SAME_COLOR).numpy()
    far[first, np.arange(len(first))] = np.nan
    odds = []
    for near in color_gap(on_walls, own).clamp(max=_SAME_COLOR).numpy().swapaxes(0, 1):
        both = np.isfinite(near + far)
        if both.sum() >= _LEAST_PATCH:
            odds.append(float((near[both].mean() + _NOISE) / (far[both].mean() + _NOISE)))
    return min(odds, default=1.0)


def _is_daylight(colors: Tensor) -> Tensor:
    """[D]: sky blue, or the glare of an overcast sky. A room's walls are exposed darker."""
    red, green, blue = colors.unbind(1)
    return (blue > 0.5) & (blue > red + 0.12) & (blue > green) | (colors.amin(dim=1) > 0.88)
