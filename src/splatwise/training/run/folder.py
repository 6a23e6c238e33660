"""A whole run, from a posed capture on disk to a folder of results."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from splatwise.backends import chosen_name, use_backend
from splatwise.captures import Camera, load_capture
from splatwise.core.errors import InputError
from splatwise.core.files import sweep
from splatwise.core.output import (
    METRICS,
    MODEL,
    PICTURE_FILES,
    PICTURES,
    check_output,
    make_writable,
    write_json,
    write_text,
)
from splatwise.core.ranks import Ranks
from splatwise.core.splats import Splats
from splatwise.formats.ply import write_ply
from splatwise.training.checkpoint import CHECKPOINT, read_header
from splatwise.training.config import TrainConfig, check_together
from splatwise.training.provenance import check_settings
from splatwise.training.run.log import Log
from splatwise.training.run.plot import write_plot
from splatwise.training.settings import to_toml
from splatwise.training.trainer import StepReport, Trainer

SETTINGS, LOG, PLOT = "config.toml", "log.jsonl", "plot.png"
POSES, EXPOSURES = "poses.json", "exposures.json"
_ABOUT_THE_MODEL = (METRICS, PLOT, POSES, EXPOSURES, PICTURE_FILES)
RESULTS = (MODEL, CHECKPOINT, SETTINGS, LOG, *_ABOUT_THE_MODEL)

# Entered around the training loop. What it yields is called after every step.
Watch = Callable[[Trainer], AbstractContextManager[Callable[[StepReport], None]]]


def check_run(folder: Path, config: TrainConfig, *, overwrite: bool, resume: bool) -> None:
    """Refuse what can be refused before minutes are spent on poses. Every rank calls this."""
    checkpoint = folder / CHECKPOINT
    if resume:
        check_settings(config, read_header(checkpoint).config, checkpoint)
    check_together(config)
    for name, path in vars(config).items():
        if isinstance(path, Path) and not path.exists():
            raise InputError(f"{name} is {path}, which does not exist")
    with use_backend(chosen_name() if config.backend is None else config.backend):
        pass
    ranks = Ranks.current()
    with ranks.together():
        if ranks.is_first:
            remedy = "--resume or --overwrite" if checkpoint.exists() else "--overwrite"
            check_output(folder, RESULTS, overwrite=overwrite or resume, remedy=remedy)


def train_to_folder(
    capture: Path, folder: Path, config: TrainConfig, *, resume: bool = False, watch: Watch
) -> dict[str, Any] | None:
    """Train, replace any results in `folder` (see `check_run`), and return the run's metrics.

    Under torchrun only the first rank writes and enters `watch`; the others return None.
    """
    checkpoint = folder / CHECKPOINT
    photos = load_capture(capture, max_size=config.max_size)
    trainer = Trainer(photos, config, resume=checkpoint if resume else None)
    ranks = Ranks.current()
    with ranks.together():
        if ranks.is_first:
            sweep(folder)  # first, as a killed run's draft may be what fills the disk
            make_writable(folder)
    if not resume:
        trainer.save(checkpoint)  # tiny, and from now on the folder can be resumed

    try:
        if not ranks.is_first:
            trainer.train(checkpoint=checkpoint)
            return None
        write_text(folder / SETTINGS, to_toml(config, asdict(trainer.plan)))
        with closing(Log(folder / LOG, trainer.steps_done)) as log:
            return _write_results(trainer, _train(trainer, log, checkpoint, watch), log, folder)
    except (KeyboardInterrupt, OSError) as error:
        error.add_note(f"(--resume goes on from {checkpoint})")
        raise
    except (MemoryError, torch.cuda.OutOfMemoryError) as error:
        raise MemoryError(
            f"out of memory at step {trainer.steps_done:,}, with {trainer.num_gaussians:,} "
            "Gaussians: free some and --resume, or lower --max-gaussians or --max-size"
        ) from error


def _train(trainer: Trainer, log: Log, checkpoint: Path, watch: Watch) -> Splats:
    with watch(trainer) as show:

        def after_step(report: StepReport) -> None:
            log.add_step(report)
            show(report)

        return trainer.train(after_step, checkpoint=checkpoint)


def _write_results(trainer: Trainer, splats: Splats, log: Log, folder: Path) -> dict[str, Any]:
    config, steps = trainer.config, trainer.plan.steps
    metrics = {"gaussians": len(splats), "steps": steps, "seconds": round(trainer.seconds, 1)}
    write_ply(folder / MODEL, splats)
    # An earlier run's scores go only now that its model has gone.
    for stale in [path for pattern in _ABOUT_THE_MODEL for path in folder.glob(pattern)]:
        stale.unlink()
    if config.refine_poses:
        write_json(folder / POSES, _poses(trainer.cameras(), splats.origin))
    if config.exposure:
        write_json(folder / EXPOSURES, trainer.gains())
    if config.eval:
        metrics |= trainer.score(splats, folder / PICTURES)
        log.add_scores(steps, metrics)
        write_json(folder / METRICS, metrics)
    write_plot(folder / PLOT, log.series("loss"), log.series("psnr"), steps)
    return metrics


def _poses(cameras: Mapping[str, Camera], origin: tuple[float, float, float]) -> dict[str, Any]:
    """Each photo's camera-to-world matrix, in the capture's own coordinates."""
    poses = np.linalg.inv([camera.viewmat.double().numpy() for camera in cameras.values()])
    poses[:, :3, 3] += origin
    return dict(zip(cameras, poses.tolist(), strict=True))
