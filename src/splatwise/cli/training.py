"""The commands that fit Gaussians."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import tyro

from splatwise.cli.flags import LOOPBACK, Output, Switch
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.output import MODEL
from splatwise.training.config import TrainConfig


def train_over(defaults: TrainConfig) -> Callable[..., None]:
    """The `train` command, with these settings wherever no flag is given."""

    def train(
        capture: Annotated[Path, tyro.conf.arg(metavar="CAPTURE")],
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

        watch = None
        if view:
            extras.require("viewer", "--view")
            from splatwise.viewer.live import watch_at
            from splatwise.viewer.server import Address

            address = Address(LOOPBACK if host is None else host, port)
            watch = watch_at(address, capture.absolute().name)

        from splatwise.training.run.folder import train_to_folder

        if figures := train_to_folder(
            capture, output, settings, overwrite=overwrite, resume=resume, watch=watch
        ):
            _summarise(output / MODEL, figures)

    return train


def fit_image(
    picture: Annotated[Path, tyro.conf.arg(metavar="PICTURE")],
    /,
    output: Output = Path("fit"),
    gaussians: int | None = None,
    steps: int = 500,
    max_size: int = 1024,
    seed: int = 0,
    overwrite: Switch = False,
) -> None:
    """Fit Gaussians to one picture, and film the fitting.

    Args:
        picture: An image file.
        output: Where to write fit.png, fitting.webp, splats.ply and metrics.json.
        gaussians: How many. By default, one for every 8 pixels.
        steps: Optimisation steps.
        max_size: A picture with a longer side than this, in pixels, is shrunk first.
        seed: Seeds the Gaussians' first places.
        overwrite: Replace an earlier fit in the output folder.
    """
    from splatwise.cli.image_fitting import FILM, RESULT, fit_to_folder

    figures = fit_to_folder(
        picture,
        output,
        gaussians=gaussians,
        steps=steps,
        max_size=max_size,
        seed=seed,
        overwrite=overwrite,
    )
    summary = "{width}x{height}, {gaussians:,} Gaussians, PSNR {psnr:.2f} dB in {seconds} s"
    print(f"Wrote {output / RESULT}: {summary.format_map(figures)}")
    print(f"Open {output / FILM} in a browser to see it form.")


def demo(output: Output = Path("demo"), steps: int = 2000, overwrite: Switch = False) -> None:
    """Ray-trace a small scene, train on it and film the result. Needs no data.

    Args:
        output: Where to write the capture, the model, its metrics and a turntable animation.
        steps: Optimisation steps.
        overwrite: Replace an earlier demo in the output folder.
    """
    from splatwise.cli.showcase import TURNTABLE, run_demo

    _summarise(output / MODEL, run_demo(output, steps=steps, overwrite=overwrite))
    print(f"Open {output / TURNTABLE} in a browser to see it turn.")


def _summarise(model: Path, figures: dict[str, Any]) -> None:
    print(f"Wrote {model}: {figures['gaussians']:,} Gaussians, trained in {figures['seconds']} s")
    if "psnr" in figures:
        print(f"Held-out photos: PSNR {figures['psnr']:.2f} dB, SSIM {figures['ssim']:.3f}")


COMMANDS: dict[str, Callable[..., None]] = {"fit-image": fit_image, "demo": demo}
