"""gsplat's camera arguments, checked and turned into what the back ends take."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from splatwise.backends.interface import Backend
from splatwise.backends.intrinsics import Intrinsics
from splatwise.core.camera import Camera, lens_of
from splatwise.core.camera_models import (
    CameraModel,
    FThetaCameraDistortionParameters,
    FThetaPolynomialType,
    RollingShutterType,
)
from splatwise.core.geometry import combine, eyes_of, inverse_poses, rotate, rotmat_to_axis_angle
from splatwise.core.lens_tables import LensKind, fisheye_table, ftheta_table, opencv_table
from splatwise.ops.checks import ArgumentChecker, one_of, side

_MODELS, _SHUTTERS = get_args(CameraModel), tuple(RollingShutterType)
_OPENCV_COEFFS = "radial_coeffs", "tangential_coeffs", "thin_prism_coeffs"
_COEFFS_OF = {
    "pinhole": _OPENCV_COEFFS,
    "fisheye": ("radial_coeffs",),
    "ftheta": ("ftheta_coeffs",),
    "ortho": (),
}


class Rig(NamedTuple):
    """B batches of C cameras."""

    viewmats: Tensor  # [B, C, 4, 4]
    end_viewmats: Tensor | None  # likewise, at the end of a rolling exposure
    intrinsics: Intrinsics

    def motions(self) -> Tensor | None:
        """From the first poses to the last, as `Scene.motions`."""
        if self.end_viewmats is None:
            return None
        start, end = self.viewmats.double(), self.end_viewmats.double()
        spin = rotmat_to_axis_angle(end[..., :3, :3] @ start[..., :3, :3].mT)
        return torch.cat([spin, (end - start)[..., :3, 3]], -1).to(self.viewmats.dtype)

    def to_world(self) -> Tensor:
        """The inverses of the first poses."""
        return inverse_poses(self.viewmats)

    def eyes(self, backend: Backend) -> Tensor:
        """Where the cameras are, midway through the exposure, [B, C, 3]."""

        def locate(viewmats: Tensor) -> Tensor:
            return eyes_of(viewmats) if viewmats.requires_grad else backend.locate_eyes(viewmats)

        eyes = locate(self.viewmats)
        return eyes if self.end_viewmats is None else (eyes + locate(self.end_viewmats)) / 2

    def rays(self, backend: Backend) -> tuple[Tensor, Tensor | None]:
        """`RasterInputs.directions` and `RasterInputs.origins`, in the space of the first poses."""
        intrinsics, motions = self.intrinsics, self.motions()
        ortho = intrinsics.lens is LensKind.ORTHO
        learned = intrinsics.Ks.requires_grad and torch.is_grad_enabled()
        if not (ortho or learned or motions is not None):
            return backend.cast_rays(intrinsics).contiguous(), None

        lenses, pixels = intrinsics.row_lenses(), intrinsics.pixel_centres()
        origins = None
        if ortho:
            origins = torch.nn.functional.pad(lenses.from_pixels(pixels), (0, 1))
            directions = origins.new_tensor([0, 0, 1]).expand_as(origins)
        else:
            directions = lenses.with_gradient(backend.cast_rays(intrinsics), pixels)
        if motions is not None:
            # A whole row or column shares a time, and so a pose.
            time = intrinsics.time_at(pixels[:1] if intrinsics.timing[0] else pixels[:, :1])
            spin, drift = motions.view(-1, 1, 1, 6).split(3, -1)
            translations = self.viewmats[..., :3, 3].reshape(-1, 1, 1, 3)
            centres = translations - rotate(-time * spin, translations + time * drift)
            axes = [rotate(-time * spin, axis) for axis in torch.eye(3).to(time)]
            origins = centres if origins is None else centres + combine(axes, origins)
            directions = combine(axes, directions)
            origins = origins.expand_as(directions).contiguous()
        elif origins is None:
            origins = torch.zeros_like(directions)  # only rays with origins get a gradient
        return directions.contiguous(), origins

    def given_rays(self, rays: Tensor) -> tuple[Tensor, Tensor]:
        """The same from origins and directions in the world, [..., H, W, 6]."""
        origins, directions = rays.view(-1, *rays.shape[-3:]).split(3, -1)
        *axes, shift = self.viewmats.view(-1, 1, 1, 4, 4)[..., :3, :].unbind(-1)
        directions = torch.nn.functional.normalize(combine(axes, directions), dim=-1)
        return directions.contiguous(), (combine(axes, origins) + shift).contiguous()

    def map(self, change: Callable[[Tensor], Tensor]) -> "Rig":
        """A single batch with `change` applied to each of its per-camera tensors [C, ...]."""
        intrinsics, ends = self.intrinsics, self.end_viewmats
        table = None if intrinsics.lens_parameters is None else change(intrinsics.lens_parameters)
        return Rig(
            change(self.viewmats[0])[None],
            None if ends is None else change(ends[0])[None],
            replace(intrinsics, Ks=change(intrinsics.Ks), lens_parameters=table),
        )


class Cameras(NamedTuple):
    """As the caller gave them."""

    viewmats: Tensor
    Ks: Tensor
    width: int
    height: int
    camera_model: CameraModel = "pinhole"
    radial_coeffs: Tensor | None = None
    tangential_coeffs: Tensor | None = None
    thin_prism_coeffs: Tensor | None = None
    ftheta_coeffs: FThetaCameraDistortionParameters | None = None
    rolling_shutter: RollingShutterType = RollingShutterType.GLOBAL
    viewmats_rs: Tensor | None = None

    def checked(self, checker: ArgumentChecker, batch: torch.Size) -> Rig:
        one_of("camera_model", self.camera_model, _MODELS)
        one_of("rolling_shutter", self.rolling_shutter, _SHUTTERS)
        viewmats = checker.floats("viewmats", self.viewmats, (*batch, "C", 4, 4))
        images = viewmats.shape[:-2]
        flat = (batch.numel(), images[-1], 4, 4)

        ends = None
        if self.rolling_shutter is not RollingShutterType.GLOBAL:
            ends = checker.floats("viewmats_rs", self.viewmats_rs, (*images, 4, 4)).view(flat)
        elif self.viewmats_rs is not None:
            raise ValueError("viewmats_rs is given, but rolling_shutter is GLOBAL")

        Ks = checker.floats("Ks", self.Ks, (*images, 3, 3)).view(-1, 3, 3)
        if self.camera_model == "ftheta":  # its polynomials are in pixels, centred on whole numbers
            Ks = Ks + Ks.new_tensor([0, 0, 0.5])
            Ks[:, [0, 1], [0, 1]] = 1
        lens, table = self._lens(checker, images)
        size = side("width", self.width), side("height", self.height)
        return Rig(
            viewmats.view(flat), ends, Intrinsics(Ks, *size, lens, table, self.rolling_shutter)
        )

    def _lens(self, checker: ArgumentChecker, images: torch.Size) -> tuple[LensKind, Tensor | None]:
        given = [x for x in (*_OPENCV_COEFFS, "ftheta_coeffs") if getattr(self, x) is not None]
        for name in given:
            if name not in _COEFFS_OF[self.camera_model]:
                raise ValueError(f"{name} does not apply to camera_model={self.camera_model!r}")
        if self.camera_model == "ortho":
            return LensKind.ORTHO, None
        if self.camera_model == "pinhole" and not given:
            return LensKind.PINHOLE, None

        def coefficients(name: str, *counts: int) -> Tensor:
            """Filled up with zeros to the largest count."""
            values = torch.zeros(images.numel(), max(counts), dtype=torch.float64, device="cpu")
            if name in given:
                own = checker.floats(name, getattr(self, name), *((*images, n) for n in counts))
                values[:, : own.shape[-1]] = own.detach().flatten(0, -2)
            return values

        if self.camera_model == "pinhole":
            table = opencv_table(
                coefficients("radial_coeffs", 6, 4),
                coefficients("tangential_coeffs", 2),
                coefficients("thin_prism_coeffs", 4),
            )
        elif self.camera_model == "fisheye":
            table = fisheye_table(coefficients("radial_coeffs", 4))
        else:
            table = ftheta_table(_checked_ftheta(self.ftheta_coeffs)).repeat(images.numel(), 1)
        kind = LensKind.OPENCV if self.camera_model == "pinhole" else LensKind.ANGULAR
        return kind, table.to(checker.device, checker.dtype)


def intrinsics_of(camera: Camera, like: Tensor | None = None) -> Intrinsics:
    """One camera as the back ends take it, with the gradient of its `K`.

    It is on the device of `like`, which is `K` by default, and in float64 only if that is.
    """
    checker = ArgumentChecker("the camera's K", camera.K if like is None else like)
    K = camera.K.to(checker.device) if isinstance(camera.K, Tensor) else camera.K
    Ks = checker.floats("the camera's K", K, (3, 3))[None]
    size = side("the camera's width", camera.width), side("the camera's height", camera.height)
    kind, parameters = lens_of(camera)
    return Intrinsics(Ks, *size, kind, Ks.new_tensor([parameters]) if parameters else None)


def _checked_ftheta(
    given: FThetaCameraDistortionParameters | None,
) -> FThetaCameraDistortionParameters:
    if given is None:
        raise ValueError("ftheta_coeffs is None; camera_model='ftheta' needs them")
    one_of("ftheta_coeffs.reference_poly", given.reference_poly, list(FThetaPolynomialType))
    lengths = {"angle_to_pixeldist_poly": 6, "pixeldist_to_angle_poly": 6, "linear_cde": 3}
    for name, length in lengths.items():
        one_of(f"the length of ftheta_coeffs.{name}", len(getattr(given, name)), [length])
    return given
