"""The images that one camera's view of a model is made of."""

from collections.abc import Mapping
from typing import NoReturn

from torch import Tensor

from splatwise.core.attributes import PLANES as PLANES


class Render:
    """One view of a model. It has only the planes that were asked for.

    Attributes:
        color: [H, W, 3], over the background. It is not clamped.
        alpha: [H, W], one less the transmittance.
        depth: [H, W], the expected depth along the camera's z, or zero where alpha is.
        median_depth: [H, W], the depth of the last Gaussian before the transmittance halves.
        normals: [H, W, 3], in the world and facing the camera. Blended, so no longer than alpha.
        distortion: [H, W], how widely a ray's weight is spread in depth, as in 2DGS.
        attributes: [H, W, F] by name: the model's own attributes, blended over zero.
    """

    color: Tensor
    alpha: Tensor
    depth: Tensor
    median_depth: Tensor
    normals: Tensor
    distortion: Tensor

    def __init__(self, planes: Mapping[str, Tensor]) -> None:
        vars(self).update({name: x for name, x in planes.items() if name in PLANES})
        self.attributes = {name: x for name, x in planes.items() if name not in PLANES}

    def __getattr__(self, name: str) -> NoReturn:
        hint = "; name it in `planes`" if name in PLANES else ""
        raise AttributeError(f"this render has no {name}{hint}")
