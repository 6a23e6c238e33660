"""Points against all of a capture's cameras at once: which see them, and how near they are.

Each question is a matrix product, which runs on all threads or on the points' own device.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.core.camera import Camera, lens_of
from splatwise.core.lens_tables import LensKind
from splatwise.training.constants import on_device

_PRODUCTS = 1 << 20  # at a time, which a CPU's cache holds
_GPU_PRODUCTS = 1 << 24  # 128 MiB, which take longer to work out than to launch
_PARALLEL = 0.985  # the length of the mean optical axis: about 10 degrees of spread
_SHALLOW = 0.5  # the spread of four in five seed points' depths, as a share of their median


class Viewpoints:
    def __init__(self, cameras: Sequence[Camera]) -> None:
        poses = torch.stack([camera.viewmat.detach() for camera in cameras]).double().inverse()
        self.eyes, self.axes = poses[:, :3, 3], poses[:, :3, 2]  # [V, 3] each
        pinholes = [x for x in cameras if lens_of(x)[0] is LensKind.PINHOLE]
        self._others = [x for x in cameras if lens_of(x)[0] is not LensKind.PINHOLE]
        # [4, V, 4]
        self.frusta = torch.stack([*map(_frustum, pinholes)], 1) if pinholes else None

    def survey(self, points: Tensor) -> bool:
        """Whether, as from a drone, all face the flat ground of `points` and none sees its side."""
        axis = self.axes.numpy().mean(axis=0)
        depths = (points.numpy() - self.eyes.numpy().mean(axis=0)) @ axis
        near, typical, far = np.quantile(depths, [0.1, 0.5, 0.9])
        return bool(np.linalg.norm(axis) > _PARALLEL and far - near < _SHALLOW * typical)

    def sightings(self, points: Tensor) -> Tensor:
        """[N]: how many photos each of `points` [N, 3] lies in."""

        def inside(heights: Tensor) -> Tensor:
            return torch.unflatten(heights, 0, (4, -1)).amin(0).sign_().clamp_(min=0).sum(0)

        counts = points.new_zeros(len(points), dtype=torch.int32)
        if self.frusta is not None:
            planes = on_device(self.frusta, points.device).flatten(0, 1)
            counts += _against(planes, points, inside).nan_to_num_().int()
        for camera in self._others:
            counts += camera.project(points)[1]
        return counts

    def nearest(self, points: Tensor) -> Tensor:
        """[N, 3]: the eye that is nearest to each."""
        eyes = on_device(self.eyes, points.device)
        ids = _against(_spheres(eyes, 0), points, lambda powers: powers.min(0).indices)
        return eyes.to(points)[ids]

    def distances(self, points: Tensor) -> Tensor:
        """[N], to the nearest eye."""
        return self._least_power(points, 0).clamp_(min=0).sqrt_().to(points)

    def box_distances(self, points: Tensor) -> Tensor:
        """[N], to the box round the eyes: a cheap lower bound on `distances`."""
        low, high = on_device(self.eyes, points.device).to(points).aminmax(dim=0)
        distances: Tensor = (points - points.clamp(low, high)).norm(dim=1)
        return distances

    def within(self, radii: Tensor, points: Tensor) -> Tensor:
        """[N]: whether each is in any of the balls of `radii` [V] round the eyes."""
        return self._least_power(points, on_device(radii, points.device)) <= 0

    def _least_power(self, points: Tensor, radii: Tensor | float) -> Tensor:
        """Of |p - eye|² - radius²."""
        spheres = _spheres(on_device(self.eyes, points.device), radii)
        least = _against(spheres, points, lambda powers: powers.amin(0))
        return least + points.double().square().sum(1)


def _spheres(eyes: Tensor, radii: Tensor | float) -> Tensor:
    """[V, 4]: |p - eye|² - radius² less |p|², which is linear in p."""
    return torch.column_stack([-2 * eyes, eyes.square().sum(1) - radii**2])


def _frustum(camera: Camera) -> Tensor:
    """[4, 4]: the planes through the picture's edges, positive on the inside."""
    x, y, z = camera.K.detach().double() @ camera.viewmat.detach().double()[:3]
    return torch.stack([x, camera.width * z - x, y, camera.height * z - y])


def _against(planes: Tensor, points: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """Reduces the values [P, n] of `planes` [P, 4] at the points, some of those at a time."""
    whole = pad(points.detach().double(), (0, 1), value=1)
    products = _PRODUCTS if points.is_cpu else _GPU_PRODUCTS
    return torch.cat([reduce(planes @ x.T) for x in whole.split(products // len(planes) + 1)])
