"""A whole run, from a posed capture on disk to a folder of results."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from splatwise.backends.interface import Feature
from splatwise.captures import Camera, load_capture
from splatwise.core import extras
from splatwise.core.files import sweep
from splatwise.core.output import (
    METRICS,
    MODEL,
    PICTURE_FILES,
    PICTURES,
    staged,
    write_json,
    write_text,
)
from splatwise.core.ranks import Ranks
from splatwise.core.signals import HeldSignals
from splatwise.core.splats import Splats
from splatwise.evaluation.inria_results import FILES as INRIA_FILES
from splatwise.evaluation.inria_results import write_inria_results
from splatwise.formats.ply import write_ply
from splatwise.training.checkpoint import CHECKPOINT, read_header
from splatwise.training.config import TrainConfig
from splatwise.training.conflicts import check_together
from splatwise.training.held_out import Metric
from splatwise.training.isolation import subject_files, with_subject
from splatwise.training.provenance import check_settings
from splatwise.training.run.board import BOARD_FILES, Board
from splatwise.training.run.log import Log
from splatwise.training.run.plot import write_plot
from splatwise.training.settings import to_toml
from splatwise.training.step.backend_selection import Workload, check_backend
from splatwise.training.trainer import StepReport, Trainer

SETTINGS, LOG, PLOT = "config.toml", "log.jsonl", "plot.png"
POSES, EXPOSURES = "poses.json", "exposures.json"
_ABOUT_THE_MODEL = (METRICS, PLOT, POSES, EXPOSURES, *INRIA_FILES, PICTURE_FILES)
RESULTS = (MODEL, CHECKPOINT, SETTINGS, LOG, BOARD_FILES, *_ABOUT_THE_MODEL)

# Entered around training and saving. What it yields is called after every step.
Watch = Callable[[Trainer, Log], AbstractContextManager[Callable[[StepReport], None]]]


class Reports(NamedTuple):
    """Further reports of a run. They change nothing that is learnt, so no checkpoint has them."""

    lpips: Metric | None = None
    tensorboard: bool = False


def check_run(folder: Path, config: TrainConfig, *, resume: bool) -> None:
    """Refuse what can be refused before minutes are spent on poses. Every rank calls this."""
    checkpoint = folder / CHECKPOINT
    if resume:
        check_settings(config, read_header(checkpoint).config, checkpoint)
    check_together(config)
    if subject_files(config) and not resume:
        extras.require("masks", "--isolate")
    features = [Feature.SURFELS] * (config.model == "2dgs")
    features += [Feature.RANKS] * (Ranks.current().count > 1)
    check_backend(config.backend, Workload(features), deterministic=config.deterministic)


def train_to_folder(
    capture: Path,
    folder: Path,
    config: TrainConfig,
    *,
    resume: bool = False,
    watch: Watch,
    downscale: int = 1,
    reports: Reports | None = None,
) -> dict[str, Any] | None:
    """Train, replace any results in `folder` (see `workplace`), and return the run's metrics.

    Under torchrun only the first rank writes and enters `watch`; the others return None.
    """
    checkpoint, reports = folder / CHECKPOINT, reports or Reports()
    photos = load_capture(capture, downscale, max_size=config.max_size)
    photos = with_subject(photos, folder, config, resume=resume)
    trainer = Trainer(photos, config, resume=checkpoint if resume else None)
    ranks = Ranks.current()
    if ranks.is_first:
        sweep(folder)  # first, as a killed run's draft may be what fills the disk
    if not resume:
        trainer.save(checkpoint)  # tiny, and from now on the folder can be resumed

    if not ranks.is_first:
        with _explaining(trainer, checkpoint):
            trainer.train(checkpoint=checkpoint)
            with _keeping_the_end(trainer, checkpoint):
                return None
    with _explaining(trainer, checkpoint), ExitStack() as stack:
        write_text(folder / SETTINGS, to_toml(config, asdict(trainer.plan)))
        log = stack.enter_context(closing(Log(folder / LOG, trainer.steps_done)))
        boards = []
        if reports.tensorboard:
            view = (photos.test_views or photos.views)[0]  # held out, if any is
            boards.append(stack.enter_context(closing(Board(folder, trainer, view))))
        show = stack.enter_context(watch(trainer, log))

        def after_step(report: StepReport) -> None:
            log.add_step(report)
            for board in boards:
                board.add_step(report)
            show(report)

        splats = trainer.train(after_step, checkpoint=checkpoint, late=True)
        with _keeping_the_end(trainer, checkpoint, splats):
            metrics = _write_results(trainer, splats, log, folder, reports.lpips)
        for board in boards:
            board.add_scores(trainer.steps_done, metrics)
        return metrics


@contextmanager
def _explaining(trainer: Trainer, checkpoint: Path) -> Iterator[None]:
    """Say with an error how the run can go on."""
    try:
        yield
    except (KeyboardInterrupt, OSError) as error:
        error.add_note(f"(--resume goes on from {checkpoint})")
        raise
    except (MemoryError, torch.cuda.OutOfMemoryError) as error:
        raise MemoryError(
            f"out of memory at step {trainer.steps_done:,}, with {trainer.num_gaussians:,} "
            "Gaussians: free some and --resume, or lower --max-gaussians or --max-size"
        ) from error


@contextmanager
def _keeping_the_end(
    trainer: Trainer, checkpoint: Path, splats: Splats | None = None
) -> Iterator[None]:
    """Save the final state if the block fails or a signal comes, so that no step is taken twice."""
    ranks = Ranks.current()
    with HeldSignals() as signals:
        try:
            yield
        except Exception as error:
            ranks.largest(1)
            try:
                trainer.save(checkpoint)
            except OSError:
                if splats is not None:
                    _rescue(splats, error)
            raise
        if ranks.largest(0) or signals.came():
            trainer.save(checkpoint)


def _rescue(splats: Splats, error: Exception) -> None:
    """The output's disk is full or gone, but the one for temporary files may not be."""
    with suppress(OSError):
        path = Path(tempfile.mkdtemp(prefix="splatwise-"), MODEL)
        write_ply(path, splats)
        error.add_note(f"(the finished model is kept in {path})")


def _write_results(
    trainer: Trainer, splats: Splats, log: Log, folder: Path, lpips: Metric | None
) -> dict[str, Any]:
    config, steps = trainer.config, trainer.plan.steps
    metrics = {"gaussians": len(splats), "steps": steps, "seconds": round(trainer.seconds, 1)}
    write_ply(folder / MODEL, splats)
    with staged(folder, _ABOUT_THE_MODEL) as draft:
        if config.refine_poses:
            write_json(draft / POSES, _poses(trainer.cameras(), splats.origin))
        if trainer.corrects_colors:
            write_json(draft / EXPOSURES, trainer.gains())
        if config.eval:
            metrics |= trainer.score(splats, draft / PICTURES, lpips=lpips)
            log.add_scores(steps, metrics)
            write_json(draft / METRICS, metrics)
            write_inria_results(draft, metrics, f"ours_{steps}")
        write_plot(draft / PLOT, log.series("loss"), log.series("psnr"), steps)
    return metrics


def _poses(cameras: Mapping[str, Camera], origin: tuple[float, float, float]) -> dict[str, Any]:
    """Each photo's camera-to-world matrix, in the capture's own coordinates."""
    poses = np.linalg.inv([camera.viewmat.double().numpy() for camera in cameras.values()])
    poses[:, :3, 3] += origin
    return dict(zip(cameras, poses.tolist(), strict=True))
