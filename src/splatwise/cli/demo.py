"""`splatwise demo`."""

from pathlib import Path

from splatwise.cli.flags import Output, Switch
from splatwise.cli.render import with_progress
from splatwise.cli.train import print_summary, run_training
from splatwise.core.output import MODEL
from splatwise.training.config import TrainConfig

_CAPTURE, _TURNTABLE = "capture", "turntable.webp"

_VIEWS, _SIZE = 48, (320, 240)
_FRAMES, _FRAME_MILLISECONDS = 90, 50


def demo(output: Output = Path("demo"), steps: int = 2000, overwrite: Switch = False) -> None:
    """Ray-trace a small scene, train on it and film the result. Needs no data.

    Args:
        output: Where to write the capture, the model, its metrics and a turntable animation.
        steps: Optimisation steps.
        overwrite: Replace an earlier demo in the output folder.
    """
    from splatwise.captures.demo import write_demo_capture
    from splatwise.training.run.folder import check_run
    from splatwise.training.run.place import workplace

    config = TrainConfig(steps=steps, eval=True)
    with workplace(output, overwrite=overwrite, extra=[_TURNTABLE, _CAPTURE]) as work:
        check_run(work, config, resume=False)
        write_demo_capture(work / _CAPTURE, views=_VIEWS, size=_SIZE)
        metrics = run_training(work / _CAPTURE, work, config)
        _write_turntable(work)
    if metrics:
        print_summary(output, metrics)
    print(f"Open {output / _TURNTABLE} in a browser to see it turn.")


def _write_turntable(folder: Path) -> None:
    from PIL import Image

    from splatwise.captures import load_capture
    from splatwise.editing.frame_files import write_webp
    from splatwise.editing.orbit import orbit_among
    from splatwise.editing.video import Video
    from splatwise.formats import load
    from splatwise.rendering.frames import FrameRenderer

    orbit = orbit_among([view.camera for view in load_capture(folder / _CAPTURE).views])
    renderer = FrameRenderer(load(folder / MODEL), orbit.distance)
    video = Video(renderer, orbit.cameras(_FRAMES, *_SIZE))
    frames = [Image.fromarray(pixels) for pixels in with_progress(video)]
    write_webp(folder / _TURNTABLE, frames, [_FRAME_MILLISECONDS] * _FRAMES)
