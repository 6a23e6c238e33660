"""`splatwise train`."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from splatwise.cli.flags import LOOPBACK, CapturePath, Output, Switch
from splatwise.cli.poses import solve_poses
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.output import MODEL
from splatwise.core.progress import progress, say
from splatwise.training.config import TrainConfig
from splatwise.training.settings import read_toml

if TYPE_CHECKING:
    from splatwise.training.run.folder import Watch
    from splatwise.training.trainer import StepReport, Trainer


def command_for(arguments: Sequence[str]) -> Callable[..., None]:
    """The command, whose defaults follow any `--resume` and `--config` on this command line."""
    defaults = _defaults(arguments) if arguments[:1] == ["train"] else TrainConfig()

    def train(
        capture: CapturePath,
        /,
        output: Output,
        config: Annotated[Path | None, tyro.conf.arg(metavar="FILE.toml")] = None,
        resume: Switch = False,
        overwrite: Switch = False,
        view: Switch = False,
        host: str | None = None,
        port: int | None = None,
        settings: Annotated[TrainConfig, tyro.conf.arg(name="")] = defaults,
    ) -> None:
        """Fit Gaussians to photos or a video.

        Args:
            capture: A video, a folder of photos, a COLMAP folder or a transforms.json.
            output: Where to write splats.ply, the checkpoint, the log and any scores.
            config: Settings by the names of these flags, such as a run's config.toml. Flags win.
            resume: Go on from the checkpoint in the output folder, with its settings.
            overwrite: Replace an earlier run in the output folder.
            view: Show the training live in a browser, where it can also be paused.
            host: With --view: the address to serve on, in place of 127.0.0.1.
            port: With --view: by default, the first that is free from 8080 on.
        """
        if resume and overwrite:
            raise InputError("--resume goes on with a run and --overwrite replaces it; pass one")
        if not view and (host, port) != (None, None):
            raise InputError(f"{'port' if host is None else 'host'} has no effect without view")

        viewer = None
        if view:
            extras.require("viewer", "--view")
            from splatwise.viewer.live import watch_at
            from splatwise.viewer.server import Address

            address = Address(LOOPBACK if host is None else host, port)
            viewer = watch_at(address, capture.absolute().name)
        run_training(capture, output, settings, overwrite=overwrite, resume=resume, viewer=viewer)

    return train


def run_training(
    source: Path,
    folder: Path,
    config: TrainConfig,
    *,
    overwrite: bool,
    resume: bool = False,
    viewer: "Watch | None" = None,
) -> None:
    """Solve the poses if there are none, train, and print a summary. Every rank calls this."""
    from splatwise.core.ranks import process_group
    from splatwise.training.run.folder import check_run, train_to_folder

    with process_group():
        check_run(folder, config, overwrite=overwrite, resume=resume)
        capture = _posed_capture(source, folder, config, overwrite)
        watch = partial(_showing_progress, viewer)
        metrics = train_to_folder(capture, folder, config, resume=resume, watch=watch)
    if metrics:
        summary = "{gaussians:,} Gaussians, trained in {seconds} s".format_map(metrics)
        print(f"Wrote {folder / MODEL}: {summary}")
        if config.eval:
            print("Held-out photos: PSNR {psnr:.2f} dB, SSIM {ssim:.3f}".format_map(metrics))


def _defaults(arguments: Sequence[str]) -> TrainConfig:
    """The settings of the run to resume, if any, overridden by those of the `--config` file."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    peek.add_argument("-o", "--output", type=Path)
    peek.add_argument("--config", type=Path)
    peek.add_argument("--resume", action="store_true")
    defaults = TrainConfig()
    with suppress(argparse.ArgumentError):  # the real parser explains these better
        flags, _ = peek.parse_known_args(arguments)
        if flags.resume and flags.output:
            from splatwise.training.checkpoint import CHECKPOINT, read_header

            defaults = read_header(flags.output / CHECKPOINT).config
        if flags.config:
            defaults = read_toml(flags.config, defaults)
    return defaults


def _posed_capture(source: Path, folder: Path, config: TrainConfig, overwrite: bool) -> Path:
    """`source` if it has poses; else `folder`, once the first rank has solved them there."""
    from splatwise.captures.kinds import identify
    from splatwise.core.ranks import Ranks
    from splatwise.sfm.folder import RECORD, SfmOptions

    kind, _ = identify(source)
    if not kind.posed:
        options = SfmOptions(lens=config.lens, frames=config.frames, max_size=config.max_size)
        ranks = Ranks.current()
        with ranks.together():
            if ranks.is_first:
                solve_poses(source, folder, options, overwrite=overwrite)
        return folder
    for name in ("lens", "frames"):
        # A run's settings may well be used again on the capture that it solved.
        if getattr(config, name) and not (source / RECORD).exists():
            raise InputError(f"{name} has no effect, as {source} has its poses already")
    return source


@contextmanager
def _showing_progress(
    viewer: "Watch | None", trainer: "Trainer"
) -> Iterator[Callable[["StepReport"], None]]:
    say(trainer.describe())
    with (
        viewer(trainer) if viewer else nullcontext() as show,
        progress("Training", trainer.plan.steps, trainer.steps_done) as advance,
    ):

        def after_step(report: "StepReport") -> None:
            advance(f"loss {report.loss:.4f}, {report.gaussians:,} Gaussians")
            if report.scores:
                say(f"Step {report.step}: PSNR {report.scores['psnr']:.2f} dB")
            if show:
                show(report)

        yield after_step
