"""Settings of the camera models, under gsplat's names."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

CameraModel = Literal["pinhole", "ortho", "fisheye", "ftheta"]


class RollingShutterType(Enum):
    """The order in which a sensor reads its pixels."""

    ROLLING_TOP_TO_BOTTOM = 0
    ROLLING_LEFT_TO_RIGHT = 1
    ROLLING_BOTTOM_TO_TOP = 2
    ROLLING_RIGHT_TO_LEFT = 3
    GLOBAL = 4


@dataclass
class UnscentedTransformParameters:
    """Where the unscented projection's seven points lie, and how they are weighted."""

    alpha: float = 0.1
    beta: float = 2.0
    kappa: float = 0.0
    in_image_margin_factor: float = 0.1  # of the image's size: how far outside it a point may land
    require_all_sigma_points_valid: bool = True  # or else one point within that margin is enough


class FThetaPolynomialType(Enum):
    """Which f-theta polynomial is exact; the other is a first guess at its inverse."""

    PIXELDIST_TO_ANGLE = 0
    ANGLE_TO_PIXELDIST = 1


@dataclass
class FThetaCameraDistortionParameters:
    """An f-theta lens. Polynomials start at their constant term, and angles are in radians."""

    reference_poly: FThetaPolynomialType
    pixeldist_to_angle_poly: tuple[float, float, float, float, float, float]
    angle_to_pixeldist_poly: tuple[float, float, float, float, float, float]
    max_angle: float
    linear_cde: tuple[float, float, float]  # the shear [[c, d], [e, 1]]
