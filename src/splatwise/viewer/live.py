"""`train --view`: the page of a model that is being trained.

All is done between steps and on a copy of the model, so watching changes nothing that is learnt.
"""

import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import viser

from splatwise.backends import use_backend
from splatwise.core.errors import InputError
from splatwise.core.names import natural_key
from splatwise.core.progress import say
from splatwise.core.signals import TERMINATING
from splatwise.editing.framing import orbit_around
from splatwise.editing.poses import Array, field_of_view
from splatwise.rendering.frames import BLACK, FrameRenderer
from splatwise.training.run.folder import Watch
from splatwise.training.run.log import Log
from splatwise.training.trainer import StepReport, Trainer
from splatwise.viewer.coordinates import DISTANCE
from splatwise.viewer.page import ACCENT, Page, caption, printable
from splatwise.viewer.server import Address, Server, serving

_SHARE = 0.1  # of the time, for showing progress to a camera that stands still
_SHORTEST_GAP = 0.25  # seconds between two such frames
_CURVE_POINTS = 120
_STILL = 1e-3 * DISTANCE  # a camera that has moved less is still at its photo


def watch_at(address: Address, title: str, model: Path) -> Watch:
    """What `train_to_folder` takes as `watch`. `model` is where the result will be."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("--view shows a run in one process; it cannot be shared by ranks")
    return partial(_watching, address, title, model)


@contextmanager
def _watching(
    address: Address, title: str, model: Path, trainer: Trainer, log: Log
) -> Iterator[Callable[[StepReport], None]]:
    with serving(address, title) as server, _noticing_signals() as signalled:
        live = _Live(server, title, trainer, log.series("loss"), signalled)
        say(f"Open {server.url} to watch.")
        try:
            yield live.after_step
        except BaseException as error:
            server.announce(printable(_failure(trainer, error)))
            raise
        server.announce(printable(f"Training has finished. The model is {model.absolute()}."))


def _failure(trainer: Trainer, error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        what = f"Training was interrupted after step {trainer.steps_done:,}."
    elif trainer.steps_done == trainer.plan.steps:
        what = f"Training has finished, but saving its results failed: {error}."
    else:
        what = f"Training failed after step {trainer.steps_done:,}: {error}."
    return " ".join([what, *getattr(error, "__notes__", ())])


class _Live:
    def __init__(
        self,
        server: Server,
        title: str,
        trainer: Trainer,
        losses: list[tuple[int, float]],  # by step, from before a resumption
        signalled: Callable[[], bool],
    ) -> None:
        self._trainer, self._signalled = trainer, signalled
        self._renderer: FrameRenderer | None = None
        self._paused = False
        self._due = -math.inf  # when to show the model anew
        self._resumed = time.perf_counter()  # when training last had the cores back

        background = trainer.config.background
        orbit = orbit_around(trainer.splats())
        self._page = Page(server, title, orbit, BLACK if background == "random" else background)
        self._add_cameras(server)
        self._button = server.gui.add_button("Pause")
        self._button.on_click(self._toggle)
        self._progress = _Progress(server.gui, trainer.plan.steps, losses)

    def after_step(self, report: StepReport) -> None:
        self._progress.losses.append((report.step, report.loss))
        if not (self._page.watched or self._paused):
            self._renderer = None
            return

        with use_backend(self._trainer.backend):
            start = time.perf_counter()
            if start >= self._due or report.step == self._trainer.plan.steps:
                self._show(report)
                self._due = start + max((time.perf_counter() - start) / _SHARE, _SHORTEST_GAP)
            # However long a step is, a moving camera gets as much time.
            deadline = start + (start - self._resumed)
            self._page.refresh(self._snapshot)
            while self._page.moving and (left := deadline - time.perf_counter()) > 0:
                self._page.wait(min(left, 0.02))
                self._page.refresh(self._snapshot)
            if self._paused:
                self._pause(report)
        self._resumed = time.perf_counter()

    def _show(self, report: StepReport) -> None:
        self._renderer = None
        self._progress.show(report)
        self._page.invalidate()
        self._page.refresh(self._snapshot)

    def _snapshot(self) -> FrameRenderer:
        if self._renderer is None:
            self._renderer = FrameRenderer(self._trainer.splats(), self._trainer.plan.scene_scale)
        return self._renderer

    def _pause(self, report: StepReport) -> None:
        """A signal ends the pause, so that the trainer, which is holding it, can save and stop."""
        say(f"Paused after step {self._trainer.steps_done:,}; resume on the page.")
        self._show(report)
        while self._paused and not self._signalled():
            self._page.wait()
            self._page.refresh(self._snapshot)
        self._paused = False  # on a GPU, more reports may come before the trainer can stop

    def _toggle(self, _: object) -> None:
        self._paused = not self._paused
        self._button.label = "Resume" if self._paused else "Pause"
        self._page.wake()

    def _add_cameras(self, server: Server) -> None:
        page = self._page
        cameras = {printable(name): camera for name, camera in self._trainer.cameras().items()}
        outlines = server.scene.add_line_segments(
            "/cameras",
            page.coordinates.frusta(list(cameras.values())),
            ACCENT,
            thickness=1.5,
            thickness_units="screen",
        )
        shown = server.gui.add_checkbox("Cameras", True)
        shown.on_update(lambda _: setattr(outlines, "visible", shown.value))
        photo = server.gui.add_dropdown("Go to photo", ["", *sorted(cameras, key=natural_key)])

        visits: dict[int, Array] = {}  # by browser, the eye of the photo that it went to

        @photo.on_update
        async def _(event: viser.GuiEvent[viser.GuiDropdownHandle[str]]) -> None:
            if event.client and (camera := cameras.get(photo.value)):
                eye, target = page.coordinates.eye_and_target(camera)
                page.aim(event.client, eye, target, field_of_view(camera))
                visits[event.client.client_id] = eye

        @server.on_client_connect
        def _(client: viser.ClientHandle) -> None:
            @client.camera.on_update
            async def _(camera: viser.CameraHandle) -> None:
                eye = visits.get(client.client_id)
                if eye is not None and math.dist(eye, camera.position) > _STILL:
                    del visits[client.client_id]
                    photo.value = ""  # type: ignore[misc]  # so that it can be chosen again


class _Progress:
    """The figures of a run, and its loss curve."""

    def __init__(self, gui: viser.GuiApi, steps: int, losses: list[tuple[int, float]]) -> None:
        self._steps, self.losses = steps, losses
        self._status = gui.add_html("")
        self._curve = gui.add_uplot(
            (np.zeros(0), np.zeros(0)),
            ({"label": "step"}, {"label": "loss", "stroke": f"rgb{ACCENT}", "width": 2}),
            title="Loss",
            scales={"x": {"time": False, "range": (0, self._steps)}},
            legend={"show": False},
            aspect=1.5,
            padding=(10, 16, 0, 0),
        )

    def show(self, report: StepReport) -> None:
        self._status.content = caption(
            f"Step {report.step:,} of {self._steps:,}, with {report.gaussians:,} Gaussians"
        )
        # Each photo has its own loss, so single steps would show little but noise.
        points = np.array(self.losses)
        if len(points := points[np.isfinite(points[:, 1])]):
            chunks = np.array_split(points, min(_CURVE_POINTS, len(points)))
            self._curve.data = tuple(np.array([chunk.mean(axis=0) for chunk in chunks]).T.copy())


@contextmanager
def _noticing_signals() -> Iterator[Callable[[], bool]]:
    """Yield a test of whether Ctrl-C, SIGTERM or SIGHUP has come, whoever is handling them."""
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)

    def signalled() -> bool:
        with suppress(BlockingIOError):
            return not {signal.SIGINT, *TERMINATING}.isdisjoint(reader.recv(4096))
        return False

    with reader, writer:
        usual = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield signalled
        finally:
            signal.set_wakeup_fd(usual)
