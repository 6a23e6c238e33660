"""The camera models in PyTorch: from camera space to pixels, and back to rays."""

from collections.abc import Callable

import torch
from torch import Tensor

from splatwise.core.lens_tables import AngularLens, LensKind, OpenCvLens
from splatwise.core.rules import AXIS_SOFTENING, FRUSTUM_MARGIN


class Lens:
    """Lenses of one kind. The axes before those of `Ks` and `table` broadcast against points'."""

    def __init__(
        self, kind: LensKind, Ks: Tensor, size: tuple[int, int], table: Tensor | None
    ) -> None:
        self.kind = kind
        self.focal, self.centre = Ks.diagonal(dim1=-2, dim2=-1)[..., :2], Ks[..., :2, 2]
        self.size = Ks.new_tensor(size)
        if table is not None:
            self.opencv, self.angular = OpenCvLens.of(table), AngularLens.of(table)

    def project(self, points: Tensor) -> Tensor:
        flat = points[..., :2] if self.kind is LensKind.ORTHO else self._distort(_slopes(points))
        return self.focal * flat + self.centre

    def all_round(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """`project` and its Jacobian through an angular lens, for points behind the camera too."""

        def project(points: Tensor) -> Tensor:
            sideways, depth = points.split(2, -1)
            length = (_length2(sideways) + AXIS_SOFTENING * depth.square()).sqrt()
            return self.focal * self._at_angle(length.atan2(depth), sideways, length) + self.centre

        return project(points), _jacobian(project, points)

    def sees(self, points: Tensor) -> Tensor:
        """Whether `project` means anything at these points."""
        if self.kind is LensKind.ORTHO:
            return points[..., 2].isfinite()
        seen = points[..., 2:] > 0
        if self.kind is LensKind.OPENCV:
            seen &= _length2(_slopes(points)) < self.opencv.max_r2
        if self.kind is LensKind.ANGULAR:
            seen &= _length2(_slopes(points)).sqrt().atan() < self.angular.max_angle
        return seen[..., 0]

    def jacobian(self, points: Tensor) -> Tensor:
        """Of `project`, [..., 2, 3]; held at its value just outside a perspective image."""
        flat = torch.eye(2, 3).to(points).expand(*points.shape[:-1], 2, 3)
        if self.kind is LensKind.ORTHO:
            return self.focal[..., None] * flat
        slopes = _slopes(points)
        if self.kind is not LensKind.ANGULAR:
            image, margin = self._distort(slopes), FRUSTUM_MARGIN * self.size
            low, high = -margin - self.centre, self.size + margin - self.centre
            edge = image.clamp(low / self.focal, high / self.focal)
            gain = self._gain(_length2(slopes)) if self.kind is LensKind.OPENCV else 1
            slopes = slopes.where(image == edge, edge / gain)
        jacobians = torch.cat([flat[..., :2], -slopes[..., None]], -1) / points[..., 2:, None]
        if self.kind is not LensKind.PINHOLE:
            jacobians = _jacobian(self._distort, slopes) @ jacobians
        return self.focal[..., None] * jacobians

    def from_pixels(self, pixels: Tensor) -> Tensor:
        """In focal lengths from the principal point."""
        return (pixels - self.centre) / self.focal

    def rays(self, pixels: Tensor) -> Tensor:
        """Unit directions through the pixels; zero where there is none. Not for ORTHO."""
        with torch.no_grad():
            directions = self._solve_rays(self.from_pixels(pixels))
        return self.with_gradient(directions, pixels)

    def with_gradient(self, directions: Tensor, pixels: Tensor) -> Tensor:
        """The rays through the pixels, however they were found, as functions of those and of `Ks`.

        By the implicit function theorem: a ray turns so that it still lands on its pixel.
        """
        if not (torch.is_grad_enabled() and (pixels.requires_grad or self.focal.requires_grad)):
            return directions
        target = self.from_pixels(pixels)
        along_x, along_y = _jacobian(self._image_of, directions).unbind(-2)
        per_x, per_y = along_y.cross(directions, -1), directions.cross(along_x, -1)
        determinant = (along_x * per_x).sum(-1, keepdim=True)
        per_x, per_y = ((per / determinant).nan_to_num(0, 0, 0) for per in (per_x, per_y))
        shift = target - target.detach()
        return directions + (per_x * shift[..., :1] + per_y * shift[..., 1:])

    def _image_of(self, directions: Tensor) -> Tensor:
        """In focal lengths. Unlike `project`, it holds beside and behind a fisheye."""
        if self.kind is not LensKind.ANGULAR:
            return self._distort(_slopes(directions))
        sideways, depth = directions.split(2, -1)
        length = (_length2(sideways) + AXIS_SOFTENING).sqrt()
        return self._at_angle(length.atan2(depth), sideways, length)

    def _solve_rays(self, target: Tensor) -> Tensor:
        if self.kind is LensKind.ANGULAR:
            return self._angular_rays(target)
        slopes = self._undistort(target) if self.kind is LensKind.OPENCV else target
        rays = torch.nn.functional.pad(slopes, (0, 1), value=1.0)
        found = self.sees(rays)[..., None] & (_length2(self._distort(slopes) - target) < 1e-8)
        return (rays / _length2(rays).sqrt()).where(found, 0)

    def _gain(self, r2: Tensor) -> Tensor:
        return _polynomial(self.opencv.above, r2) / _polynomial(self.opencv.below, r2)

    def _shear(self) -> Tensor:
        shear = torch.nn.functional.pad(self.angular.shear, (0, 1), value=1.0)
        return shear.view(*shear.shape[:-1], 2, 2)

    def _distort(self, slopes: Tensor) -> Tensor:
        r2 = _length2(slopes)
        if self.kind is LensKind.OPENCV:
            p, s = self.opencv.tangential.flip(-1), self.opencv.thin_prism
            tangential = 2 * (p * slopes).sum(-1, keepdim=True) * slopes + p * r2
            return self._gain(r2) * slopes + tangential + (s[..., ::2] + s[..., 1::2] * r2) * r2
        if self.kind is LensKind.ANGULAR:
            tangent = (r2 + AXIS_SOFTENING).sqrt()
            return self._at_angle(tangent.atan(), slopes, tangent)
        return slopes

    def _at_angle(self, theta: Tensor, sideways: Tensor, length: Tensor) -> Tensor:
        """The image of the ray that leans by `theta` towards `sideways`, which has that length."""
        radius = _polynomial(self.angular.to_radius, theta)
        if not self.angular.radius_is_exact.all():
            radius = _solve_polynomial(self.angular.to_angle, theta, radius, steps=4)
        return (self._shear() * (radius / length * sideways)[..., None, :]).sum(-1)

    def _undistort(self, target: Tensor) -> Tensor:
        """Newton's method, halving a step that crosses the fold or lands further off."""
        slopes, step, least = torch.zeros_like(target), target, _length2(target)
        for _ in range(30):
            if not (least > 1e-10).any():
                break
            trial = slopes + step
            miss = target - self._distort(trial)
            nearer = (_length2(trial) < self.opencv.max_r2) & (_length2(miss) < least)
            slopes, least = trial.where(nearer, slopes), _length2(miss).where(nearer, least)
            step = _solve(_jacobian(self._distort, trial), miss).where(nearer, step / 2)
        return slopes + step

    def _angular_rays(self, target: Tensor) -> Tensor:
        point = _solve(self._shear(), target)
        radius = _length2(point).sqrt()
        theta = guess = _polynomial(self.angular.to_angle, radius)
        # A bracket keeps Newton's method on this side of the fold, and out of cycles.
        low, high = torch.zeros_like(theta), self.angular.max_angle
        for _ in range(20 if self.angular.radius_is_exact.all() else 0):
            safe = (theta >= low) & (theta <= high) & (2 * (theta - guess).abs() <= high - low)
            guess = theta.where(safe, (low + high) / 2)
            beyond = _polynomial(self.angular.to_radius, guess) > radius
            low, high = low.where(beyond, guess), guess.where(beyond, high)
            theta = _solve_polynomial(self.angular.to_radius, radius, guess, steps=1)
        found = (theta >= 0) & (theta < self.angular.max_angle) & ((theta - guess).abs() < 1e-4)
        sideways = (theta.sin() * point / radius).where(radius > 0, 0)
        return torch.cat([sideways, theta.cos()], -1).where(found, 0)


def _slopes(points: Tensor) -> Tensor:
    return points[..., :2] / points[..., 2:]


def _length2(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1, keepdim=True)


def _polynomial(coefficients: Tensor, x: Tensor) -> Tensor:
    value = torch.zeros_like(x)
    for coefficient in reversed(coefficients.split(1, -1)):
        value = value * x + coefficient
    return value


def _solve_polynomial(coefficients: Tensor, y: Tensor, x: Tensor, steps: int) -> Tensor:
    """Newton's method, from the guess x."""
    derivative = coefficients[..., 1:] * torch.arange(1, coefficients.shape[-1]).to(x)
    for _ in range(steps):
        x = x - (_polynomial(coefficients, x) - y) / _polynomial(derivative, x)
    return x


def _jacobian(function: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """Of a map that takes each point [..., K] to one [..., 2], [..., 2, K]."""
    images, pullback, *_ = torch.func.vjp(function, points)
    axes = torch.eye(2).to(points)
    return torch.stack([pullback(axis.expand_as(images))[0] for axis in axes], -2)


def _solve(matrices: Tensor, vectors: Tensor) -> Tensor:
    """By Cramer's rule for 2x2, which gives NaN or infinity where a library would raise."""
    (a, b, c, d), (x, y) = matrices.flatten(-2).unbind(-1), vectors.unbind(-1)
    return torch.stack([d * x - b * y, a * y - c * x], -1) / (a * d - b * c)[..., None]
