"""What a recipe decides. Each answer depends on the step alone, so a run can resume anywhere."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from splatwise.backends.state import COLUMNS, ROW, Skipped, Update
from splatwise.training.config import TrainConfig
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.model import Model
from splatwise.training.plan import Plan


@dataclass(frozen=True)
class Recipe(ABC):
    config: TrainConfig
    plan: Plan
    free_space: FreeSpace

    @abstractmethod
    def sh_degree(self, step: int) -> int: ...

    @abstractmethod
    def update(self, step: int, gaussians: int) -> Update: ...

    @abstractmethod
    def after_step(self, step: int, model: Model) -> None:
        """Grow and prune."""

    def resolution(self, step: int) -> float:
        """The factor on the photos' sides. It takes only a few values in a run."""
        return 1.0

    def absgrad(self, step: int) -> bool:
        """Whether `after_step` reads Statistic.ABSGRAD2D."""
        return False

    def _update(
        self,
        step: int,
        gaussians: int,
        rates: Mapping[str, tuple[float, float]],  # the default, and the factor that it is at
        skipped: Skipped,
        opacity_reg: float = 0.0,
        scale_reg: float = 0.0,
    ) -> Update:
        """From the recipe's defaults, with the user's settings in their place."""
        config, scale = self.config, self.plan.scene_scale
        now = {
            name: _given(getattr(config.lr, name), default) * factor * config.batch_size**0.5
            for name, (default, factor) in rates.items()
        }
        now["means"] *= scale
        row = [0.0] * ROW
        for name, columns in COLUMNS.items():
            row[columns] = [now[name]] * len(row[columns])
        return Update(
            step + 1,
            torch.tensor(row),
            now["shN"],
            Skipped.FORGOTTEN if config.selective_adam else skipped,
            _given(config.opacity_reg, opacity_reg) / gaussians,
            _given(config.scale_reg, scale_reg) / (3 * gaussians * scale),
        )


def _given(value: float | None, default: float) -> float:
    return default if value is None else value
