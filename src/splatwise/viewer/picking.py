"""Clicks on a model's surface, for a tool that needs a few points of it."""

from collections.abc import Callable

import numpy as np
import viser

from splatwise.core.errors import InputError
from splatwise.editing.poses import Array, pinhole, unit, upright_axes
from splatwise.rendering.hits import RayCaster
from splatwise.viewer.coordinates import DISTANCE, BrowserCoordinates
from splatwise.viewer.page import ACCENT

_PATCH = 3  # pixels along each side, whose median depth is taken


class Picker:
    """Its points are in the world."""

    def __init__(self, scene: viser.SceneApi, later: Callable[[Callable[[], None]], None]) -> None:
        self._scene, self._later = scene, later
        self.points: list[Array] = []

    def start(self, on_click: Callable[[viser.SceneClickEvent], None]) -> None:
        self.stop()
        self.points = []
        self._scene.on_click()(lambda event: self._later(lambda: on_click(event)))

    def stop(self) -> None:
        self._scene.remove_click_callback()

    def add(
        self, event: viser.SceneClickEvent, caster: RayCaster, coordinates: BrowserCoordinates
    ) -> None:
        eye = coordinates.to_world(np.array(event.ray_origin))
        ray = unit(coordinates.rotation.apply(event.ray_direction))
        fov = _PATCH * event.client.camera.fov / max(event.client.camera.image_height, 1)
        axes = upright_axes(ray, coordinates.up)
        camera = pinhole(axes, eye - coordinates.origin, fov, _PATCH, _PATCH)
        if not np.isfinite(depth := caster.depths(camera).median().item()):
            raise InputError("there is no surface there; click on the model")
        self.points.append(eye + depth * ray)

    def show(self, coordinates: BrowserCoordinates) -> None:
        places = coordinates.from_world(np.reshape(self.points, (-1, 3)))
        crosses = places[:, None, None] + 0.008 * DISTANCE * np.stack([-np.eye(3), np.eye(3)], 1)
        lines = np.concatenate([crosses.reshape(-1, 2, 3), np.stack([places[:-1], places[1:]], 1)])
        self._scene.add_line_segments(
            "/picks", lines, ACCENT, thickness=2.5, thickness_units="screen", visible=len(lines) > 0
        )
