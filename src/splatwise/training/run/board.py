"""A run's curves and pictures, for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from splatwise.backends import use_backend
from splatwise.captures import View
from splatwise.core.ranks import Ranks
from splatwise.rendering.frames import BLACK, FrameRenderer
from splatwise.training.trainer import StepReport, Trainer

BOARD = "tensorboard"  # a folder
BOARD_FILES = f"{BOARD}/events.out.tfevents.*"

_CURVE_EVERY = 10  # steps
_PICTURES = 10  # in a run


class Board:
    """Shows `view` as it is learnt. Whatever an earlier try logged past this step is dropped."""

    def __init__(self, folder: Path, trainer: Trainer, view: View) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._trainer, self._view = trainer, view
        place, resumed = folder / BOARD, trainer.steps_done
        self._writer: Any = SummaryWriter(place, purge_step=resumed + 1 if resumed else None)
        self._writer.add_image("photo", view.photo(), 0, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()

    def add_step(self, report: StepReport) -> None:
        trainer, step = self._trainer, report.step
        if step % _CURVE_EVERY == 0:
            self._writer.add_scalar("train/loss", report.loss, step)
            self._writer.add_scalar("train/gaussians", report.gaussians, step)
        if report.scores:
            self.add_scores(step, report.scores)
        # One rank alone cannot ask for the whole model.
        due = _PICTURES * step // trainer.plan.steps > _PICTURES * (step - 1) // trainer.plan.steps
        if due and Ranks.current().count == 1:
            behind = BLACK if trainer.config.background == "random" else trainer.config.background
            with use_backend(trainer.backend):
                renderer = FrameRenderer(trainer.splats(), trainer.plan.scene_scale)
                picture = renderer.draw(self._view.camera, background=behind)
            self._writer.add_image("render", picture, step, dataformats="HWC")

    def add_scores(self, step: int, scores: Mapping[str, Any]) -> None:
        for name in scores.keys() & {"psnr", "ssim", "lpips"}:
            self._writer.add_scalar(f"held_out/{name}", scores[name], step)
