"""How long and how large a run is. It is worked out once and saved, so that resuming repeats it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from splatwise.captures import Capture, View
from splatwise.core.errors import InputError
from splatwise.core.memory import BYTES_PER_GAUSSIAN, total_memory
from splatwise.training.config import TrainConfig

_SHARE_OF_MEMORY = 0.4  # for the Gaussians; the photos and the system need the rest
_GSPLAT_STEPS = 7000

# Steps and Gaussians for ten million pixels of photos.
_QUALITIES = {"fast": (900, 40_000), "standard": (1700, 85_000), "best": (4500, 220_000)}


@dataclass(frozen=True)
class Plan:
    steps: int
    max_gaussians: int
    scene_scale: float  # every length in training is a multiple of this
    views: int  # that are trained on
    photo_side: int  # the longest, in pixels

    @classmethod
    def of(
        cls, capture: Capture, views: Sequence[View], config: TrainConfig, given: int = 0
    ) -> Self:
        """More pixels show more detail, but photos overlap, so both grow more slowly than they.

        There is always room for the Gaussians `given` to start from, unless the config has a cap.
        """
        side = max(max(view.camera.width, view.camera.height) for view in views)
        if side > (config.max_size or side):
            raise InputError(f"max_size is under the photos' {side}; give it to load_capture too")
        size = sum(view.camera.width * view.camera.height for view in views) / 1e7
        steps, gaussians = _QUALITIES[config.quality]
        steps = round(steps * max(size, 0.25) ** 0.5)
        memory = total_memory()
        room = int(_SHARE_OF_MEMORY * memory / BYTES_PER_GAUSSIAN)
        gaussians = max(round(gaussians * size**0.85), 2 * len(capture.points))
        if config.strategy != "budget":
            steps = _GSPLAT_STEPS
        if config.strategy == "default":
            gaussians = room
        gaussians = config.max_gaussians or max(min(gaussians, room), given)
        if config.strategy == "budget" and gaussians * BYTES_PER_GAUSSIAN > memory:
            warnings.warn(
                f"growing to {gaussians:,} Gaussians takes about "
                f"{gaussians * BYTES_PER_GAUSSIAN / 1e9:,.0f} GB, and this machine has "
                f"{memory / 1e9:,.0f}; lower max_gaussians",
                stacklevel=1,
            )
        return cls(config.steps or steps, gaussians, capture.scale, len(views), side)
