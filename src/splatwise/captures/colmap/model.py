"""A sparse model's records. Each checks itself, and its reader adds the place in the file.

NaNs pass those checks. They are a solver's failure with one photo, not damage to the file.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Parameter names, in the order of the binary format's model ids.
CAMERA_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "f cx cy k",
    "DIVISION": "fx fy cx cy k",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "fx fy cx cy alpha beta",
    "EQUIRECTANGULAR": "w h",
}
# nerfstudio's k4 multiplies r^8, where OpenCV's is in the denominator.
PARAMETERS = CAMERA_MODELS | {"NERFSTUDIO": "fx fy cx cy k1 k2 k3 r8 p1 p2"}
_LARGEST = 1e15  # so that products of two stay within float32


@dataclass(frozen=True)
class ColmapCamera:
    """What COLMAP calls a camera: a lens and a sensor that many photos may share."""

    model: str
    width: int
    height: int
    params: tuple[float, ...]

    def __post_init__(self) -> None:
        if self.model not in PARAMETERS:
            raise ValueError(f"unknown camera model {self.model!r}")
        names = PARAMETERS[self.model].split()
        if len(self.params) != len(names):
            raise ValueError(f"{self.model} has {len(names)} parameters, not {len(self.params)}")
        if not self.is_finite:
            return
        focals = [value for name, value in self.named().items() if name.startswith("f")]
        if min(self.width, self.height, *focals) < 1 / _LARGEST:
            raise ValueError("a camera's size and focal length must be positive")
        if max(self.width, self.height, *map(abs, self.params)) > _LARGEST:
            raise ValueError(f"a camera's size or parameter is over {_LARGEST:g}")

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.params))

    def named(self) -> dict[str, float]:
        """The parameters by name, with a single focal length given as `fx` and `fy`."""
        params = dict(zip(PARAMETERS[self.model].split(), self.params, strict=True))
        if "f" in params:
            params["fx"] = params["fy"] = params.pop("f")
        return params


@dataclass(frozen=True)
class ColmapImage:
    """What COLMAP calls an image: a photo's name and its world-to-camera pose."""

    name: str
    camera_id: int
    quat: tuple[float, ...]  # wxyz
    translation: tuple[float, ...]

    @property
    def is_finite(self) -> bool:
        """Whether it is a rotation and a translation at all."""
        bounded = all(abs(number) <= _LARGEST for number in self.quat + self.translation)
        return bounded and math.hypot(*self.quat) >= 1 / _LARGEST


@dataclass(frozen=True, eq=False)
class Model:
    """A sparse model without its 2D features and tracks, which training has no use for."""

    cameras: dict[int, ColmapCamera]
    images: list[ColmapImage]
    points: NDArray[np.float64]  # [P, 3]
    colors: NDArray[np.uint8]  # [P, 3]
