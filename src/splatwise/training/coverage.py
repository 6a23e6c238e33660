"""How a capture's photos cover its scene, which decides how many Gaussians they can fix."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from torch import Tensor

from splatwise.captures import View
from splatwise.training.appearance.matting import Matting
from splatwise.training.viewpoints import Viewpoints

_POINTS, _CAMERAS, _PHOTOS = 2000, 48, 3  # about so many of each are looked at
_MOST_OF_A_CUT_OUT = 0.6


@dataclass(frozen=True)
class Coverage:
    seen: float = 1.0  # the share of the scene that lies in one photo
    filled: float = 1.0  # the share of a photo that is not transparent

    @property
    def is_cut_out(self) -> bool:
        """Whether the photos show a subject alone, rather than a scene with a part removed."""
        return self.filled < _MOST_OF_A_CUT_OUT

    @classmethod
    def of(cls, views: Sequence[View], points: Tensor, matting: Matting) -> Self:
        cameras = [view.camera for view in views[:: max(len(views) // _CAMERAS, 1)]]
        sightings = Viewpoints(cameras).sightings(points[:: max(len(points) // _POINTS, 1)])
        seen = sightings.numpy().mean() / len(cameras)
        filled = fmean(_filled(view, matting) for view in views[:: -(-len(views) // _PHOTOS)])
        return cls(max(float(seen), 1 / len(views)), filled or 1.0)


def _filled(view: View, matting: Matting) -> float:
    if matting.ignores_masked or (photo := matting.decode(view)).shape[2] == 3:
        return 1.0
    return float((photo[..., 3] > 0).mean())
