"""The demo: ray-trace a capture, train on it by the ordinary path, and film the result."""

from pathlib import Path
from typing import Any

from PIL import Image

from splatwise.captures import load_capture
from splatwise.captures.demo import write_demo_capture
from splatwise.core.output import MODEL, check_output
from splatwise.editing.frame_files import write_webp
from splatwise.editing.orbit import orbit_among
from splatwise.editing.video import painted
from splatwise.formats import load
from splatwise.rendering.frames import FrameRenderer
from splatwise.training.config import TrainConfig
from splatwise.training.run.folder import RESULTS, train_to_folder

CAPTURE, TURNTABLE = "capture", "turntable.webp"

_FRAME_MILLISECONDS = 50


def run_demo(
    folder: Path,
    *,
    steps: int,
    overwrite: bool = False,
    views: int = 48,
    size: tuple[int, int] = (320, 240),
    frames: int = 90,
) -> dict[str, Any]:
    """Write the capture, a run's results and a turntable into `folder`; return the figures."""
    config = TrainConfig(steps=steps, eval=True)
    check_output(folder, [*RESULTS, TURNTABLE, CAPTURE], overwrite=overwrite)
    write_demo_capture(folder / CAPTURE, views=views, size=size)
    figures = train_to_folder(folder / CAPTURE, folder, config, overwrite=overwrite)
    assert figures is not None, "the demo runs in one process"

    orbit = orbit_among([view.camera for view in load_capture(folder / CAPTURE).views])
    renderer = FrameRenderer(load(folder / MODEL), orbit.distance)
    pictures = [Image.fromarray(x) for x in painted(renderer, orbit.cameras(frames, *size))]
    write_webp(folder / TURNTABLE, pictures, [_FRAME_MILLISECONDS] * frames)
    return figures
