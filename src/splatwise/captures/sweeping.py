"""Seed points for a capture that has poses but no point cloud.

Each is a random pixel, pushed out along its ray to where other photos show the same patch: the
plane sweep of multi-view stereo, at a few pixels of small photos.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

from splatwise.captures.capture import View
from splatwise.captures.panoramas import Face
from splatwise.captures.photos import bounded
from splatwise.core.camera import Camera

_Picture = tuple[Camera, Tensor]  # and its colours [3, H, W]

_REFERENCES, _SOURCES = 24, 4  # reference views, and the source views matched with each
_SIDE = 192  # of the photos, in pixels
_PIXELS_PER_RAY = 24
_NEAREST, _FARTHEST = 0.3, 10  # as multiples of the distance to the subject
_PARALLAX = math.radians(12)  # enough to tell the depth, and little enough to look alike
_UNLIKE = 0.2  # the difference in colour of patches that have nothing in common
_NOISE = 0.005  # the difference in colour of patches that show the same point
_PATCH = torch.tensor([[0, 0], [-2, -2], [2, -2], [-2, 2], [2, 2]])  # in pixels


def sweep_points(views: Sequence[View]) -> tuple[Tensor, Tensor]:
    """Points and colours, [P, 3] each."""

    def picture(index: int) -> _Picture:
        camera = views[index].camera
        view = views[index].resized(*bounded((camera.width, camera.height), _SIDE))
        return view.camera, view.photo().permute(2, 0, 1) / 255

    generator = torch.Generator().manual_seed(0)
    poses = torch.stack([view.camera.viewmat for view in views]).double().inverse()
    eyes, axes = poses[:, :3, 3], poses[:, :3, 2]
    # Panoramas are taken from inside the scene, and their axes meet nowhere.
    inside = any(isinstance(view, Face) for view in views)
    distance = (_radius(eyes) or 1.0) if inside else _subject_distance(eyes, axes)
    references = torch.linspace(0, len(views) - 1, min(len(views), _REFERENCES)).long().tolist()
    sources = {index: _source_views(eyes, axes, index, distance) for index in references}
    needed = sorted(set(references).union(*sources.values()))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        pictures = dict(zip(needed, pool.map(picture, needed), strict=True))
    found = []
    for index in references:
        others = [pictures[other] for other in sources[index]]
        found.append(_sweep(pictures[index], poses[index].float(), others, distance, generator))
    points, colors = map(torch.cat, zip(*found, strict=True))
    return points, colors


def _sweep(
    picture: _Picture,
    pose: Tensor,  # [4, 4], camera to world
    sources: Sequence[_Picture],
    distance: float,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Points and colours on the half of R random rays whose best of D depths is clearest."""
    camera, _ = picture
    size = torch.tensor([camera.width, camera.height])
    count = camera.width * camera.height // _PIXELS_PER_RAY + 8
    u, v, w = torch.rand(3, count, generator=generator)
    pixels = (torch.stack([u, v], dim=1) * size)[:, None] + _PATCH  # [R, 5, 2]
    patches = _colors_at(picture, pixels)  # [3, R, 5]
    rays = camera.rays(pixels) @ pose[:3, :3].T
    # Even in inverse distance, which moves a point a pixel or two a step in the other photos.
    reaches = 1 / torch.linspace(1 / _FARTHEST, 1 / _NEAREST, int(size.max()) // 3 + 2)
    places = pose[:3, 3] + distance * reaches[:, None, None] * rays[:, None]  # [R, D, 5, 3]

    costs = [torch.full(places.shape[:2], _UNLIKE)] * 2
    for source in sources:
        landed, seen = source[0].project(places)
        gaps = (_colors_at(source, landed) - patches[:, :, None]).abs_().mean(dim=(0, 3))
        costs.append(gaps.where(seen.all(dim=-1), _UNLIKE))
    # The best two, since the point may be hidden from the rest.
    cost = torch.stack(costs).topk(2, dim=0, largest=False).values.mean(dim=0) + _NOISE
    # Where the photos cannot tell, a point lands at random, about as far off as the subject.
    least, best = (cost + _NOISE * (reaches / (0.5 + w[:, None])).log().abs()).min(dim=1)
    kept = (least / cost.median(dim=1).values).argsort(stable=True)[: count // 2]
    return places[kept, best[kept], 0], patches[:, kept, 0].T


def _colors_at(picture: _Picture, pixels: Tensor) -> Tensor:
    """[3, ...] at pixels [..., 2]."""
    camera, photo = picture
    grid = (pixels * (2 / torch.tensor([camera.width, camera.height])) - 1).nan_to_num_()
    colors = grid_sample(photo[None], grid.view(1, 1, -1, 2), "bilinear", "border", False)
    return colors.view(3, *pixels.shape[:-1])


def _source_views(eyes: Tensor, axes: Tensor, index: int, distance: float) -> list[int]:
    """The cameras that face what this one faces, from a little to the side."""
    sights = normalize(eyes[index] + distance * axes[index] - eyes, eps=1e-30)
    parallax, askew = ((sights * to).sum(dim=1).clamp(-1, 1).acos() for to in (axes[index], axes))
    ranking = ((parallax / _PARALLAX).log().abs() + 2 * askew).argsort(stable=True)
    return [other for other in ranking.tolist() if other != index][:_SOURCES]


def _subject_distance(eyes: Tensor, axes: Tensor) -> float:
    """How far in front of the cameras their axes meet, or a guess where they do not."""
    across = torch.eye(3) - axes[:, :, None] * axes[:, None, :]  # [V, 3, 3], drops the axial part
    normal = across.mean(dim=0)
    if torch.linalg.eigvalsh(normal)[0] > 1e-3:  # the axes are not all parallel
        focus = torch.linalg.solve(normal, (across @ eyes[:, :, None]).mean(dim=0))[:, 0]
        depth = float(((focus - eyes) * axes).sum(dim=1).median())
        if depth > 0:
            return depth
    return 4 * _radius(eyes) or 1.0


def _radius(eyes: Tensor) -> float:
    return float((eyes - eyes.mean(dim=0)).norm(dim=1).max())
