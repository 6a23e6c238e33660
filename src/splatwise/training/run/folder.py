"""A whole run, from a capture on disk to a folder of results."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from splatwise.backends import chosen_name, use_backend
from splatwise.captures import Camera, load_capture
from splatwise.core import ranks
from splatwise.core.errors import InputError
from splatwise.core.files import sweep
from splatwise.core.output import (
    METRICS,
    MODEL,
    check_output,
    make_writable,
    write_json,
    write_text,
)
from splatwise.core.pictures import write_png
from splatwise.core.progress import progress, say
from splatwise.core.splats import Splats
from splatwise.formats.ply import write_ply
from splatwise.training.checkpoint import CHECKPOINT, read_header
from splatwise.training.config import TrainConfig, check_together
from splatwise.training.provenance import check_settings
from splatwise.training.run.log import Log
from splatwise.training.run.plot import plot_run
from splatwise.training.run.preparing import posed_capture
from splatwise.training.settings import to_toml
from splatwise.training.trainer import StepReport, Trainer

SETTINGS, LOG, PLOT, PICTURES = "config.toml", "log.jsonl", "plot.png", "eval"
POSES, EXPOSURES = "poses.json", "exposures.json"
_ABOUT_THE_MODEL = (METRICS, PLOT, POSES, EXPOSURES, f"{PICTURES}/[0-9][0-9][0-9]*_*.png")
RESULTS = (MODEL, CHECKPOINT, SETTINGS, LOG, *_ABOUT_THE_MODEL)

Watch = Callable[[Trainer], AbstractContextManager[Callable[[StepReport], None]]]


def train_to_folder(
    capture: Path,
    folder: Path,
    config: TrainConfig,
    *,
    overwrite: bool = False,
    resume: bool = False,
    watch: Watch | None = None,
) -> dict[str, Any] | None:
    """Train, write the results into `folder`, and return the run's figures.

    Bare photos or a video are posed first, which makes `folder` a capture too.

    Under torchrun only the first rank prints and writes; the others return None. That rank enters
    `watch` around the training, and calls what it yields with every step's report.
    """
    checkpoint = folder / CHECKPOINT
    _check_early(config, checkpoint if resume else None)
    with ranks.joined():
        with ranks.together():
            if ranks.is_first():
                remedy = "--resume or --overwrite" if checkpoint.exists() else "--overwrite"
                check_output(folder, RESULTS, overwrite=overwrite or resume, remedy=remedy)
        posed = posed_capture(capture, folder, config, overwrite=overwrite)
        photos = load_capture(posed, max_size=config.max_size)
        trainer = Trainer(photos, config, resume=checkpoint if resume else None)
        with ranks.together():
            if ranks.is_first():
                sweep(folder)  # first, as a killed run's draft may be what fills the disk
                make_writable(folder)
        if not resume:
            trainer.save(checkpoint)  # tiny, and from now on the folder can be resumed

        try:
            if not ranks.is_first():
                trainer.train(checkpoint=checkpoint)
                return None
            write_text(folder / SETTINGS, to_toml(config, asdict(trainer.plan)))
            with closing(Log(folder / LOG, trainer.steps_done)) as log:
                return _finish(trainer, _train_aloud(trainer, log, checkpoint, watch), log, folder)
        except (KeyboardInterrupt, OSError) as error:
            error.add_note(f"(--resume goes on from {checkpoint})")
            raise
        except (MemoryError, torch.cuda.OutOfMemoryError) as error:
            raise MemoryError(
                f"out of memory at step {trainer.steps_done:,}, with {trainer.num_gaussians:,} "
                "Gaussians: free some and --resume, or lower --max-gaussians or --max-size"
            ) from error


def _check_early(config: TrainConfig, checkpoint: Path | None) -> None:
    """Refuse what can be refused before minutes are spent on poses."""
    if checkpoint:
        check_settings(config, read_header(checkpoint).config, checkpoint)
    check_together(config)
    for name, path in vars(config).items():
        if isinstance(path, Path) and not path.exists():
            raise InputError(f"{name} is {path}, which does not exist")
    with use_backend(chosen_name() if config.backend is None else config.backend):
        pass


def _train_aloud(trainer: Trainer, log: Log, checkpoint: Path, watch: Watch | None) -> Splats:
    say(trainer.describe())
    with (
        watch(trainer) if watch else nullcontext() as show,
        progress("Training", trainer.plan.steps, trainer.steps_done) as advance,
    ):

        def follow(report: StepReport) -> None:
            log.add_step(report)
            advance(f"loss {report.loss:.4f}, {report.gaussians:,} Gaussians")
            if report.scores:
                say(f"Step {report.step}: PSNR {report.scores['psnr']:.2f} dB")
            if show:
                show(report)

        return trainer.train(follow, checkpoint=checkpoint)


def _finish(trainer: Trainer, splats: Splats, log: Log, folder: Path) -> dict[str, Any]:
    config, steps = trainer.config, trainer.plan.steps
    figures = {"gaussians": len(splats), "steps": steps, "seconds": round(trainer.seconds, 1)}
    write_ply(folder / MODEL, splats)
    # An earlier run's scores go only now that its model has gone.
    for stale in [path for pattern in _ABOUT_THE_MODEL for path in folder.glob(pattern)]:
        stale.unlink()
    if config.refine_poses:
        write_json(folder / POSES, _poses(trainer.cameras(), splats.origin))
    if config.exposure:
        write_json(folder / EXPOSURES, trainer.gains())
    if config.eval:
        figures |= trainer.score(splats, folder / PICTURES)
        log.add_scores(steps, figures)
        write_json(folder / METRICS, figures)
    write_png(folder / PLOT, plot_run(log.series("loss"), log.series("psnr"), steps))
    return figures


def _poses(cameras: Mapping[str, Camera], origin: tuple[float, float, float]) -> dict[str, Any]:
    """Each photo's camera-to-world matrix, in the capture's own coordinates."""
    poses = np.linalg.inv([camera.viewmat.double().numpy() for camera in cameras.values()])
    poses[:, :3, 3] += origin
    return dict(zip(cameras, poses.tolist(), strict=True))
