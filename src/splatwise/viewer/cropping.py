"""The crop box and the crop sphere: their outlines, and the handles that move them."""

import math
from collections.abc import Callable, Coroutine
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from splatwise.editing.edits import Edits
from splatwise.editing.poses import Array
from splatwise.viewer.coordinates import DISTANCE, BrowserCoordinates
from splatwise.viewer.page import ACCENT

# Takes a gesture's name, and a function from the present edits to the settings that are to change.
Change = Callable[[str, Callable[[Edits], dict[str, object]]], None]

_FIRST_SIZE = 0.28 * DISTANCE  # a half side or a radius
_LEAST_SIZE = 0.002 * DISTANCE
_HANDLE, _GRIP = 0.12 * DISTANCE, 0.08 * DISTANCE

_CORNERS = np.array([*product((-1.0, 1.0), repeat=3)])
_EDGES = np.array(
    [(a, b) for a in _CORNERS for b in _CORNERS if (b - a).sum() == 2 == abs(b - a).sum()]
)
_ANGLES = np.linspace(0, math.tau, 65)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES])
_CIRCLES = np.concatenate(
    [np.stack([x[:-1], x[1:]], 1) for x in (np.roll(_CIRCLE, i, 1) for i in range(3))]
)


class _Crop:
    """A handle at its centre, and a grip on each side that can be pulled."""

    name: str
    sides: list[tuple[int, int]]  # an axis and a sign
    lines: Array  # [L, 2, 3], at a size of 1

    def __init__(
        self, scene: viser.SceneApi, coordinates: Callable[[], BrowserCoordinates], change: Change
    ) -> None:
        self._coordinates, self._change, self._dragged = coordinates, change, ""
        add = partial(scene.add_transform_controls, depth_test=False, disable_sliders=True)
        self._centre = add(f"/{self.name}_centre", _HANDLE, disable_rotations=self.name != "box")
        self._grips = [
            add(f"/{self.name}_{i}", _GRIP, active_axes=(True, False, False))
            for i in range(len(self.sides))
        ]
        self._outline = scene.add_line_segments(
            f"/{self.name}", self.lines, ACCENT, thickness=1.5, thickness_units="screen"
        )
        for side, handle in [(None, self._centre), *zip(self.sides, self._grips, strict=True)]:
            handle.on_update(self._follower(side))

    def first(self) -> dict[str, object]:
        """The settings that it starts with: upright, round the middle of the opening view."""
        return self._settings(np.zeros(3), np.full(3, _FIRST_SIZE), Rotation.identity())

    def show(self, edits: Edits) -> None:
        shape = self._shape(edits)
        for handle in (self._outline, self._centre, *self._grips):
            handle.visible = shape is not None
        if shape is None:
            return
        centre, half, turn = shape
        self._outline.points = (self.lines * half @ turn.as_matrix().T + centre).astype(np.float32)
        poses = [(self._centre, centre, turn)]
        for grip, (axis, sign) in zip(self._grips, self.sides, strict=True):
            outward = sign * turn.as_matrix()[:, axis]
            pointing = Rotation.align_vectors([outward], [[1, 0, 0]])[0]
            poses.append((grip, centre + half[axis] * outward, pointing))
        for handle, position, rotation in poses:
            if handle.name != self._dragged:  # which is ahead of us
                handle.position, handle.wxyz = position, np.roll(rotation.as_quat(), 1)

    def _follower(self, side: tuple[int, int] | None) -> Callable[..., Coroutine[Any, Any, None]]:
        async def follow(event: viser.TransformControlsEvent) -> None:  # so that they stay in order
            handle = event.target
            self._dragged = "" if event.phase == "end" else handle.name
            pose = np.array(handle.position), Rotation.from_quat(np.roll(handle.wxyz, -1))
            self._change(handle.name, partial(self._moved, side, *pose))

        return follow

    def _moved(
        self, side: tuple[int, int] | None, position: Array, rotation: Rotation, edits: Edits
    ) -> dict[str, object]:
        if (shape := self._shape(edits)) is None:
            return {}
        centre, half, turn = shape
        if side is None:
            return self._settings(position, half, rotation)
        outward = side[1] * turn.as_matrix()[:, side[0]]
        pull = (position - centre) @ outward - half[side[0]]
        return self._settings(*self._pulled(centre, half, side[0], outward, pull), turn)

    def _pulled(
        self, centre: Array, half: Array, axis: int, outward: Array, pull: float
    ) -> tuple[Array, Array]:
        raise NotImplementedError

    def _shape(self, edits: Edits) -> tuple[Array, Array, Rotation] | None:
        """Its centre, half sides and rotation in the browser's coordinates, if it is in use."""
        raise NotImplementedError

    def _settings(self, centre: Array, half: Array, turn: Rotation) -> dict[str, object]:
        raise NotImplementedError


class CropBox(_Crop):
    name, sides, lines = "box", [*product(range(3), (-1, 1))], _EDGES

    def _pulled(
        self, centre: Array, half: Array, axis: int, outward: Array, pull: float
    ) -> tuple[Array, Array]:
        """The opposite side stays where it is."""
        growth = max(pull / 2, _LEAST_SIZE - half[axis])
        return centre + growth * outward, half + growth * np.eye(3)[axis]

    def _shape(self, edits: Edits) -> tuple[Array, Array, Rotation] | None:
        if edits.box is None:
            return None
        coordinates, (low, high) = self._coordinates(), np.reshape(edits.box, (2, 3))
        turn = Rotation.from_euler("xyz", edits.box_turn or (0, 0, 0), degrees=True)
        centre, half = coordinates.from_world((low + high) / 2), (high - low) / 2 / coordinates.unit
        return centre, half, coordinates.rotation.inv() * turn

    def _settings(self, centre: Array, half: Array, turn: Rotation) -> dict[str, object]:
        coordinates = self._coordinates()
        corners = coordinates.to_world(centre) + np.outer([-1, 1], half * coordinates.unit)
        angles = (coordinates.rotation * turn).as_euler("xyz", True, suppress_warnings=True)
        box_turn = tuple((angles.round(2) + 0.0).tolist())
        return {
            "box": coordinates.rounded(corners),
            "box_turn": box_turn if any(box_turn) else None,
        }


class CropSphere(_Crop):
    name, sides, lines = "sphere", [(0, 1)], _CIRCLES

    def _pulled(
        self, centre: Array, half: Array, axis: int, outward: Array, pull: float
    ) -> tuple[Array, Array]:
        return centre, np.maximum(half + pull, _LEAST_SIZE)

    def _shape(self, edits: Edits) -> tuple[Array, Array, Rotation] | None:
        if edits.sphere is None:
            return None
        coordinates, (*centre, radius) = self._coordinates(), edits.sphere
        half = np.full(3, radius / coordinates.unit)
        return coordinates.from_world(np.array(centre)), half, Rotation.identity()

    def _settings(self, centre: Array, half: Array, turn: Rotation) -> dict[str, object]:
        coordinates = self._coordinates()
        numbers = np.append(coordinates.to_world(centre), half[0] * coordinates.unit)
        return {"sphere": coordinates.rounded(numbers)}
