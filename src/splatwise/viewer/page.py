"""A page that shows a model: the browser moves the camera, and our renderer draws each frame.

viser's threads only note what has changed. Frames are drawn by whoever calls `Page.refresh`, so the
kernels never run beside a training step or fight it for the cores.
"""

import asyncio
import html
import math
import threading
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import get_args

import numpy as np
import viser

from splatwise.core.splats import Vector, Viewpoint, vector
from splatwise.editing.orbit import Orbit
from splatwise.editing.poses import Array
from splatwise.rendering.frames import BLACK, FrameRenderer, Layer
from splatwise.viewer.coordinates import DISTANCE, BrowserCamera, BrowserCoordinates, stretched
from splatwise.viewer.server import Server

ACCENT = (0, 230, 140)  # a colour that few scenes have

_HOW_TO_MOVE = (
    "Drag to turn, scroll or pinch to zoom, and drag with the right button or two fingers to pan. "
    "W, A, S, D, Q and E move."
)
_MOST_PIXELS = 2560 * 1440
_FEWEST_PIXELS = 320 * 200
_FRAME_SECONDS = 1 / 25  # aimed at while the camera moves
_SETTLING_SECONDS = 0.2  # without a move, before the fine frame
_JPEG_QUALITY = 90


@dataclass
class _LastFrame:
    """What one browser was last sent."""

    viewpoint: BrowserCamera | None = None
    settings: object = None  # all else that the picture depends on
    moved: float = -math.inf  # when a frame last had to follow its camera
    fine: bool = False


class Page:
    def __init__(
        self,
        server: Server,
        title: str,
        orbit: Orbit,
        background: Vector = BLACK,
        origin: Vector = (0.0, 0.0, 0.0),
    ) -> None:
        self._server = server
        self._last_frames: dict[int, _LastFrame] = {}
        self._fovs: dict[int, float] = {}  # by browser, across its shorter side
        self._changed = threading.Event()
        self._model_version = 0
        self._moving_pixels = 4.0 * _FEWEST_PIXELS

        self._open_on(orbit, origin)
        server.initial_camera.near = DISTANCE / 6  # hides only the frusta nearest to the eye
        server.on_client_connect(self._on_connect)
        server.gui.set_panel_label(printable(title))
        server.gui.main_panel.dock_right()  # beside the picture, and not over it
        server.gui.add_html(caption(_HOW_TO_MOVE))
        self._layer = server.gui.add_dropdown("Show", get_args(Layer))
        red, green, blue = (round(255 * value) for value in background)
        self._background = server.gui.add_rgb("Background", (red, green, blue))
        self._layer.on_update(self.wake)
        self._background.on_update(self.wake)
        server.gui.add_button("Reset view").on_click(self._reset)

    @property
    def watched(self) -> bool:
        return bool(self._server.get_clients())

    @property
    def moving(self) -> bool:
        """Whether any browser's camera has yet to settle."""
        since = time.perf_counter() - _SETTLING_SECONDS
        return any(last.moved > since for last in self._last_frames.values())

    def wake(self, *_: object) -> None:
        """End a `wait`. Any thread may call this."""
        self._changed.set()

    def wait(self, seconds: float = _SETTLING_SECONDS / 2) -> None:
        """Sleep until there may be something to draw."""
        self._changed.wait(seconds)
        self._changed.clear()

    def invalidate(self) -> None:
        """Note that the model has changed."""
        self._model_version += 1

    def refresh(self, renderer: Callable[[], FrameRenderer]) -> None:
        """Send a frame to each browser that lacks one. Only then is `renderer` called."""
        clients = self._server.get_clients()
        self._last_frames = {key: self._last_frames.get(key, _LastFrame()) for key in clients}
        for key, client in clients.items():
            self._refresh(client, self._last_frames[key], renderer)

    def _refresh(
        self, client: viser.ClientHandle, last: _LastFrame, renderer: Callable[[], FrameRenderer]
    ) -> None:
        if (viewpoint := _browser_camera(client.camera)) is None:
            return
        layer, (red, green, blue) = self._layer.value, self._background.value
        settings, moved = (
            (self._model_version, layer, red, green, blue),
            viewpoint != last.viewpoint,
        )
        fine = not moved and time.perf_counter() > last.moved + _SETTLING_SECONDS
        if not moved and settings == last.settings and (last.fine or not fine):
            return

        pixels = _MOST_PIXELS if fine else self._moving_pixels
        scale = min(math.sqrt(pixels / (viewpoint.width * viewpoint.height)), 1)
        camera, draw = self.coordinates.camera(viewpoint, scale), renderer().draw
        start = time.perf_counter()
        picture = draw(camera, layer, (red / 255, green / 255, blue / 255))
        client.scene.set_background_image(picture, "jpeg", jpeg_quality=_JPEG_QUALITY)
        client.flush()
        end = time.perf_counter()

        last.viewpoint, last.settings, last.fine = viewpoint, settings, fine or scale == 1
        if moved:
            last.moved = end
            # Half of the way to the size that would have been on time, so as not to flicker.
            pixels = camera.width * camera.height * math.sqrt(_FRAME_SECONDS / (end - start))
            self._moving_pixels = min(max(pixels, _FEWEST_PIXELS), _MOST_PIXELS)

    def _on_connect(self, client: viser.ClientHandle) -> None:
        self._fovs.setdefault(client.client_id, self._orbit.fov)

        async def fit(_: object) -> None:
            """A browser keeps the vertical angle, which in a tall window cuts the sides.

            It is never worked out from the browser's own, whose reports may cross ours.
            """
            fov = stretched(self._fovs[client.client_id], 1 / _narrowing(client))
            if not math.isclose(client.camera.fov, fov, rel_tol=1e-4):
                client.camera.fov = fov
            self.wake()

        client.camera.on_update(fit)
        asyncio.run_coroutine_threadsafe(fit(None), self._server.get_event_loop())

    def _reset(self, event: viser.GuiEvent[viser.GuiButtonHandle]) -> None:
        if event.client:
            self.aim(event.client, self.coordinates.opening, np.zeros(3), self._orbit.fov)

    def aim(self, client: viser.ClientHandle, eye: Array, target: Array, fov: float) -> None:
        """Move one browser's camera. `fov` spans its shorter side."""
        self._fovs[client.client_id] = fov
        with client.atomic():
            camera = client.camera
            camera.position, camera.look_at, camera.up_direction = eye, target, (0, 0, 1)
            camera.fov = stretched(fov, 1 / _narrowing(client))
        self.wake()

    def viewpoint(self, client: viser.ClientHandle) -> Viewpoint:
        """Where a browser looks from, in the world."""
        camera, coordinates = client.camera, self.coordinates
        eye, target = (
            vector(coordinates.rounded(coordinates.to_world(x)))
            for x in (camera.position, camera.look_at)
        )
        return Viewpoint(eye, target, stretched(camera.fov, _narrowing(client)))

    def reorient(self, orbit: Orbit) -> None:
        """Take another up or opening view. Each browser stays where it is in the model."""
        if all(np.array_equal(*x) for x in zip(astuple(orbit), astuple(self._orbit), strict=True)):
            return
        views = [(x, self.viewpoint(x)) for x in self._server.get_clients().values()]
        self._open_on(orbit, vector(self.coordinates.origin))
        for client, view in views:
            eye, target = self.coordinates.from_world(np.array([view.eye, view.target]))
            self.aim(client, eye, target, view.fov)
        self.invalidate()

    def _open_on(self, orbit: Orbit, origin: Vector) -> None:
        self._orbit, self.coordinates = orbit, BrowserCoordinates(orbit, origin)
        self._server.initial_camera.position = self.coordinates.opening
        self._server.initial_camera.fov = orbit.fov


def caption(text: str, *, strong: bool = False) -> str:
    """The HTML of a line of text on the panel."""
    style = "margin: 0.2em 0.8em 0.6em; font-size: 0.8em; overflow-wrap: anywhere"
    return f'<p style="{style}{"; color: #ffd666" * strong}">{html.escape(text)}</p>'


def printable(name: str) -> str:
    """A file's name need not be valid Unicode, but what is sent to a browser must."""
    return name.encode(errors="replace").decode()


def _browser_camera(camera: viser.CameraHandle) -> BrowserCamera | None:
    """None if there is nothing to draw, as for a window of no size."""
    position, wxyz, fov = tuple(camera.position), tuple(camera.wxyz), camera.fov
    width, height = camera.image_width, camera.image_height
    sound = all(map(math.isfinite, position + wxyz)) and any(wxyz) and 0 < fov < math.pi
    return (
        BrowserCamera(position, wxyz, fov, width, height)
        if sound and min(width, height) > 0
        else None
    )


def _narrowing(client: viser.ClientHandle) -> float:
    """Its window's shorter side over its height."""
    width, height = client.camera.image_width, client.camera.image_height
    return width / height if 0 < width < height else 1.0
