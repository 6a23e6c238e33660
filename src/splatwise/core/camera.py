"""A posed camera and its lens."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.functional import normalize, pad

from splatwise.core.errors import InputError
from splatwise.core.geometry import upright_axes
from splatwise.core.lens_tables import AngularLens, LensKind, fisheye_table, opencv_table
from splatwise.core.lenses import Lens

# How far from its axis a fisheye sees. The renderer draws only what lies in front of a camera.
FISHEYE_REACH = math.radians(85)
NEAR_PLANE, FAR_PLANE = 0.01, 1e10  # times the scene's scale
EPS2D = 0.3  # square pixels added to every Gaussian, as `rasterization` does by default

LensModel = Literal["pinhole", "fisheye", "ortho"]
Coefficients = Sequence[float] | Tensor | None

# The coefficients that each model takes, and how many of them.
_COUNTS: dict[str, dict[str, tuple[int, ...]]] = {
    "pinhole": {"radial_coeffs": (6, 4), "tangential_coeffs": (2,), "thin_prism_coeffs": (4,)},
    "fisheye": {"radial_coeffs": (4,)},
    "ortho": {},
}


@dataclass(frozen=True, eq=False)
class Camera:
    """One camera: its pose, its intrinsics and its lens.

    It looks along +z, with x right and y down. The top left pixel's centre is at (0.5, 0.5).
    `viewmat` and `K` may require gradients; the distortion coefficients are constants.

    Args:
        viewmat: [4, 4] float32, from the world to the camera.
        K: [3, 3] float32, in pixels. An orthographic camera's focal lengths are pixels per unit.
        width: In pixels.
        height: In pixels.
        fisheye: Short for `model="fisheye"`. Each of the two follows the other.
        model: "pinhole" (the default), "fisheye" (equidistant) or "ortho".
        radial_coeffs: OpenCV's k1 to k4 or k6 for a pinhole, or k1 to k4 for a fisheye.
        tangential_coeffs: OpenCV's p1 and p2, for a pinhole.
        thin_prism_coeffs: OpenCV's s1 to s4, for a pinhole.

    Example:
        >>> camera = splatwise.Camera.look_at((0, 0, -3), (0, 0, 0), width=640, height=480)
        >>> pixels, seen = camera.project(torch.zeros(1, 3))
        >>> pixels.tolist(), seen.tolist()
        ([[320.0, 240.0]], [True])
        >>> splatwise.Camera(camera.viewmat, camera.K, 640, 480, model="fisheye").fisheye
        True
    """

    viewmat: Tensor
    K: Tensor
    width: int
    height: int
    fisheye: bool = False
    _: KW_ONLY
    model: LensModel | None = None
    radial_coeffs: Coefficients = None
    tangential_coeffs: Coefficients = None
    thin_prism_coeffs: Coefficients = None
    # `replace` passes back both `fisheye` and `model`. This tells which of the two it changed.
    _settled: LensModel | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        model = self._chosen_model()
        settled: dict[str, Any] = {"model": model, "fisheye": model == "fisheye", "_settled": model}
        for name in _COUNTS["pinhole"]:
            if (given := getattr(self, name)) is not None:
                settled[name] = _checked_coefficients(name, given, model)
        vars(self).update(settled)

    @classmethod
    def look_at(
        cls,
        eye: Tensor | ArrayLike,
        target: Tensor | ArrayLike,
        up: Tensor | ArrayLike = (0.0, -1.0, 0.0),
        *,
        width: int,
        height: int,
        fov: float = math.pi / 3,
        model: LensModel = "pinhole",
    ) -> Self:
        """An upright camera at `eye` with `target` at the centre of its image.

        Args:
            eye: [3], in the world. It and the next two may require gradients.
            target: [3], in the world.
            up: [3], of any length. The default is the up of a PLY file.
            width: In pixels.
            height: In pixels.
            fov: The field of view across the image's shorter side, in radians. An orthographic
                camera sees as much as a pinhole would at the target's distance.
            model: "pinhole", "fisheye" or "ortho".
        """
        device = eye.device if isinstance(eye, Tensor) else None
        given = {"eye": eye, "target": target, "up": up}
        eye, target, up = (_checked_vector(name, x, device) for name, x in given.items())
        if not (distance := (target - eye).norm()) > 0:
            raise InputError(f"eye and target are the same point, {eye.tolist()}")
        if not up.any():
            raise InputError("up is zero; expected a direction")
        if not 0 < fov < (widest := math.tau if model == "fisheye" else math.pi):
            raise InputError(f"fov is {fov}; expected radians between 0 and {widest:.4f}")
        if min(width, height) < 1:
            raise InputError(f"width and height must be positive, not {width} and {height}")

        rotation = upright_axes(target - eye, up).T
        pose = torch.cat([rotation, -rotation @ eye[:, None]], 1)
        viewmat = torch.cat([pose, pose.new_tensor([[0, 0, 0, 1]])])
        focal = min(width, height) / 2 / (fov / 2 if model == "fisheye" else math.tan(fov / 2))
        zoom = pose.new_tensor([focal, focal, 0]) / (distance if model == "ortho" else 1)
        K = zoom.diag() + pose.new_tensor([[0, 0, width / 2], [0, 0, height / 2], [0, 0, 1]])
        return cls(viewmat.float(), K.float(), width, height, model=model)

    @property
    def camtoworld(self) -> Tensor:
        """[4, 4], the inverse of `viewmat`. Its columns are right, down, forward and the eye."""
        inverse: Tensor = torch.linalg.inv_ex(self.viewmat.double()).inverse
        return inverse.to(self.viewmat.dtype).contiguous()

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another grid of pixels."""
        K = self.K.double()
        stretch = K.new_tensor([[width / self.width], [height / self.height], [1]])
        return replace(self, K=(K * stretch).to(self.K.dtype), width=width, height=height)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Where points [..., 3] of the world land, [..., 2], and whether they are seen, [...]."""
        viewmat, K = self.viewmat.to(points), self.K.to(points)
        local = points @ viewmat[:3, :3].T + viewmat[:3, 3]
        sideways, depth = local.split(2, dim=-1)
        ahead = depth > 0
        if self.fisheye:
            angle = torch.atan2(sideways.norm(dim=-1, keepdim=True), depth)
            ahead = angle < FISHEYE_REACH
        if self.fisheye and not _distorts(self):  # which, unlike a `Lens`, holds at any angle
            pixels = angle * normalize(sideways, dim=-1) * K.diagonal()[:2] + K[:2, 2]
        else:
            lens = self._lens(K)
            pixels, ahead = lens.project(local), ahead & lens.sees(local)[..., None]
        seen = ahead & (pixels > 0) & (pixels < K.new_tensor([self.width, self.height]))
        return pixels, seen.all(dim=-1)

    def rays(self, pixels: Tensor) -> Tensor:
        """Unit directions [..., 3] through pixels [..., 2], in the camera's own frame.

        A direction is zero where distortion brings no ray to that pixel. Those of an orthographic
        camera are all +z, and start from (pixel - principal point) / focal length.
        """
        lens = self._lens(self.K.to(pixels))
        if self.model == "ortho":
            return pad(torch.zeros_like(pixels), (0, 1), value=1)
        if _distorts(self):
            return lens.rays(pixels)
        plane = lens.from_pixels(pixels)
        radius = plane.norm(dim=-1, keepdim=True)
        angle = radius if self.fisheye else radius.atan()
        return torch.cat([angle.sin() * normalize(plane, dim=-1), angle.cos()], dim=-1)

    def _lens(self, K: Tensor) -> Lens:
        kind, parameters = lens_of(self)
        table = K.new_tensor(parameters) if parameters else None
        return Lens(kind, K, (self.width, self.height), table)

    def _chosen_model(self) -> LensModel:
        if self.model not in (None, *_COUNTS):
            raise InputError(f"model is {self.model!r}; expected one of {', '.join(_COUNTS)}")
        flag_changed = self.fisheye != (self._settled == "fisheye")
        if self.model is None or (flag_changed and self.model == self._settled):
            return "fisheye" if self.fisheye else "pinhole"
        if flag_changed and self.fisheye != (self.model == "fisheye"):
            raise InputError(f"fisheye is {self.fisheye}, but model is {self.model!r}")
        return self.model


def lens_of(camera: Camera) -> tuple[LensKind, tuple[float, ...]]:
    """The kind of lens that the kernels know it as, and its row of their table if it has one."""
    if camera.model == "ortho":
        return LensKind.ORTHO, ()
    if not camera.fisheye and not _distorts(camera):
        return LensKind.PINHOLE, ()
    given = (getattr(camera, name) or () for name in _COUNTS["pinhole"])
    kind = LensKind.ANGULAR if camera.fisheye else LensKind.OPENCV
    return kind, _parameters(kind, *given)


def within_reach(camera: Camera) -> NDArray[np.bool_]:
    """[height, width, 1]: what a fisheye sees. Its photos and renders are black elsewhere."""
    lens = AngularLens.of(torch.tensor(lens_of(camera)[1], dtype=torch.float64, device="cpu"))
    reach = float(polyval(min(FISHEYE_REACH, float(lens.max_angle)), lens.to_radius.numpy()))
    (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
    x = (np.arange(camera.width, dtype=np.float32) + 0.5 - cx) / fx
    y = (np.arange(camera.height, dtype=np.float32) + 0.5 - cy) / fy
    return np.asarray(np.hypot(x, y[:, None])[..., None] < reach)


def _distorts(camera: Camera) -> bool:
    return any(any(getattr(camera, name) or ()) for name in _COUNTS["pinhole"])


@lru_cache(maxsize=4096)  # finding where a lens folds back is too slow for every training step
def _parameters(kind: LensKind, *coefficients: tuple[float, ...]) -> tuple[float, ...]:
    radial, tangential, thin_prism = (
        pad(torch.tensor([given], dtype=torch.float64, device="cpu"), (0, count - len(given)))
        for given, count in zip(coefficients, (6, 2, 4), strict=True)
    )
    if kind is LensKind.ANGULAR:
        return tuple(fisheye_table(radial[:, :4])[0].tolist())
    return tuple(opencv_table(radial, tangential, thin_prism)[0].tolist())


def _checked_coefficients(name: str, given: Any, model: LensModel) -> tuple[float, ...]:
    if not (counts := _COUNTS[model].get(name)):
        raise InputError(f"{name} does not apply to model={model!r}")
    values = torch.as_tensor(given, dtype=torch.float64, device="cpu")
    if values.ndim != 1 or len(values) not in counts or not values.isfinite().all():
        raise InputError(
            f"{name} is {values.tolist()}; expected {' or '.join(map(str, counts))} finite numbers"
        )
    return tuple(values.tolist())


def _checked_vector(name: str, given: Any, device: torch.device | None) -> Tensor:
    copy = torch.as_tensor if isinstance(given, Tensor) else torch.tensor
    vector = copy(given, dtype=torch.float64, device=device)
    if vector.shape != (3,) or not vector.isfinite().all():
        raise InputError(f"{name} is {vector.tolist()}; expected three finite numbers")
    return vector
