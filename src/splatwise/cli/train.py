"""`splatwise train`."""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from splatwise.cli.eval import lpips_metric, summary_of
from splatwise.cli.flags import LOOPBACK, CapturePath, Lpips, Output, Switch, Weights
from splatwise.cli.poses import solve_poses, warn_again
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists
from splatwise.core.output import MODEL
from splatwise.core.progress import progress, say
from splatwise.training.config import TrainConfig
from splatwise.training.settings import read_toml

if TYPE_CHECKING:
    from splatwise.sfm.folder import SfmResult
    from splatwise.training.run.folder import Reports, Watch
    from splatwise.training.run.log import Log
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
        lpips: Lpips = None,
        lpips_weights: Weights = None,
        tensorboard: Switch = False,
        settings: Annotated[TrainConfig, tyro.conf.arg(name="")] = defaults,
    ) -> None:
        """Fit Gaussians to photos or a video.

        Args:
            capture: A video, a folder of photos or videos, a COLMAP folder, a transforms.json, or a
                zip of any.
            output: Where to write splats.ply, the checkpoint, the log and any scores.
            config: Settings by the names of these flags, such as a run's config.toml. Flags win.
            resume: Go on from the checkpoint in the output folder, with its settings.
            overwrite: Replace an earlier run in the output folder, once this one has ended.
            view: Show the training live in a browser, where it can also be paused.
            host: With --view: the address to serve on, in place of 127.0.0.1.
            port: With --view: by default, the first that is free from 8080 on.
            lpips: With --eval: also score by LPIPS, as its authors or as Inria's code define it.
            lpips_weights: A folder with VGG16's weights, in place of downloading them.
            tensorboard: Log curves and pictures into the output's tensorboard folder.
        """
        if resume and overwrite:
            raise InputError("--resume goes on with a run and --overwrite replaces it; pass one")
        if not view and (host, port) != (None, None):
            raise InputError(f"{'port' if host is None else 'host'} has no effect without view")

        if view:
            extras.require("viewer", "--view")
        if tensorboard:
            extras.require("tensorboard", "--tensorboard")
        if lpips and not settings.eval:
            raise InputError("--lpips has no effect without --eval")
        check_exists(capture, lpips_weights)
        for name, path in vars(settings).items():
            if isinstance(path, Path) and not path.exists():
                raise InputError(f"{name} is {path}, which does not exist")

        from splatwise.core.ranks import process_group
        from splatwise.training.isolation import subject_files
        from splatwise.training.run.folder import Reports, check_run
        from splatwise.training.run.place import discard_poses, workplace

        viewer, reports = None, Reports(lpips_metric(lpips, lpips_weights), tensorboard)
        if view:
            from splatwise.viewer.live import watch_at
            from splatwise.viewer.server import Address

            address = Address(LOOPBACK if host is None else host, port)
            viewer = watch_at(address, capture.absolute().name, output / MODEL)
        place = workplace(output, overwrite=overwrite, resume=resume, extra=subject_files(settings))
        with process_group(), place as work:
            check_run(work, settings, resume=resume)
            posed, solved = _posed_capture(capture, output, work, settings, overwrite)
            metrics = run_training(
                posed, work, settings, resume=resume, viewer=viewer, reports=reports
            )
            if work != output and metrics and not posed.resolve().is_relative_to(work.resolve()):
                discard_poses(work)  # those of a run that was given up
        if metrics:
            print_summary(output, metrics)
        if solved:
            warn_again(solved, output)

    return train


def run_training(
    capture: Path,
    folder: Path,
    config: TrainConfig,
    *,
    resume: bool = False,
    viewer: "Watch | None" = None,
    downscale: int = 1,
    reports: "Reports | None" = None,
) -> dict[str, Any] | None:
    """Train with progress shown. Every rank calls this, and the first gets the metrics."""
    from splatwise.training.run.folder import train_to_folder

    watch = partial(_showing_progress, viewer)
    return train_to_folder(
        capture, folder, config, resume=resume, watch=watch, downscale=downscale, reports=reports
    )


def print_summary(folder: Path, metrics: Mapping[str, Any]) -> None:
    summary = "{gaussians:,} Gaussians, trained in {seconds} s".format_map(metrics)
    print(f"Wrote {folder / MODEL}: {summary}")
    if "psnr" in metrics:
        print(f"Held-out photos: {summary_of(metrics)}")
        print("After a colour fit: PSNR {fitted_psnr:.2f} dB".format_map(metrics))


def _defaults(arguments: Sequence[str]) -> TrainConfig:
    """The settings of the run to resume, if any, overridden by those of the `--config` file."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    peek.add_argument("-o", "--output", type=Path)
    peek.add_argument("--config", type=Path)
    peek.add_argument("--resume", action="store_true")
    defaults = TrainConfig()
    with suppress(argparse.ArgumentError):  # the real parser explains these better
        flags, (_, *rest) = peek.parse_known_args(arguments)
        check_exists(flags.config)
        if flags.resume and flags.output:
            check_exists(*(Path(word) for word in rest[:1] if not word.startswith("-")))
            if not flags.output.exists():
                raise InputError(
                    f"there is no checkpoint to resume from: {flags.output} is missing"
                )

            from splatwise.training.checkpoint import read_header
            from splatwise.training.run.place import latest_checkpoint

            defaults = read_header(latest_checkpoint(flags.output)).config
        if flags.config:
            defaults = read_toml(flags.config, defaults)
    return defaults


def _posed_capture(
    source: Path, folder: Path, work: Path, config: TrainConfig, overwrite: bool
) -> tuple[Path, "SfmResult | None"]:
    """`source` if it has poses; else `work`, once the first rank has solved them there."""
    from splatwise.captures.kinds import identify
    from splatwise.core.ranks import Ranks
    from splatwise.sfm.folder import SfmOptions, check_folder, check_unsolved_options
    from splatwise.training.run.place import lend_poses

    kind, inner = identify(source)
    options = SfmOptions(**{x.name: getattr(config, x.name) for x in fields(SfmOptions)})
    if kind.posed:
        check_unsolved_options(inner, options)
        return source, None
    ranks, solved = Ranks.current(), None
    with ranks.together():
        if ranks.is_first:
            check_folder(folder, inner)
            lend_poses(folder, work)
            solved = solve_poses(source, work, options, overwrite=overwrite)
    return work, solved


@contextmanager
def _showing_progress(
    viewer: "Watch | None", trainer: "Trainer", log: "Log"
) -> Iterator[Callable[["StepReport"], None]]:
    say(trainer.describe())
    with (
        viewer(trainer, log) if viewer else nullcontext() as show,
        progress(
            "Training", trainer.plan.steps, trainer.steps_done, lambda: trainer.seconds
        ) as advance,
    ):

        def after_step(report: "StepReport") -> None:
            advance(f"loss {report.loss:.4f}, {report.gaussians:,} Gaussians")
            if report.scores:
                say(f"Step {report.step}: PSNR {report.scores['psnr']:.2f} dB")
            if show:
                show(report)

        yield after_step
