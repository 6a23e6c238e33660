"""A model being finished by eye: its edits so far, their undoing, and saving the result.

It knows nothing of the browser. Places are in the model's own world, as `convert` takes them.
"""

import os
import shlex
import subprocess
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from splatwise.captures import Capture
from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write
from splatwise.core.output import locked_file
from splatwise.core.splats import Splats, Viewpoint, vector
from splatwise.editing.edits import Edits, edit, matrix_of
from splatwise.editing.filters import Trimmer
from splatwise.editing.keyframes import encode_keyframes
from splatwise.formats.catalog import check_free, find_model
from splatwise.sharing.page import is_page
from splatwise.sharing.saving import check_target, save_as

_ONE_GESTURE = 1.0  # seconds; changes to one setting that come sooner are undone together


@dataclass(frozen=True)
class State:
    edits: Edits = field(default_factory=Edits)
    keyframes: tuple[Viewpoint, ...] = ()


class Session:
    def __init__(
        self,
        model: Path,
        splats: Splats,
        edits: Edits,
        capture: tuple[Path, Capture] | None = None,
    ) -> None:
        self._model, self.splats = model.absolute(), splats
        self._capture_path = capture[0] if capture else None
        self.capture = capture[1] if capture else None
        self.trimmer = Trimmer(splats, self.capture)
        self.folder = (find_model(self._model) or self._model).parent
        self.history, self._last = [State(edits)], ("", 0.0)

    @property
    def state(self) -> State:
        return self.history[-1]

    def change(self, gesture: str = "", **edits: object) -> None:
        """A run of changes with the same `gesture`, such as a drag, is one step to undo."""
        self._push(replace(self.state, edits=replace(self.state.edits, **edits)), gesture)  # type: ignore[arg-type]

    def set_keyframes(self, keyframes: tuple[Viewpoint, ...]) -> None:
        self._push(replace(self.state, keyframes=keyframes), "")

    def undo(self) -> None:
        self._last = "", 0.0
        if len(self.history) > 1:
            self.history.pop()

    def commands(self, name: str, overwrite: bool) -> list[str]:
        """Those that write what `save` does, and that film it if there are key frames."""
        if not _is_plain(name):
            return []
        edits, target = self.state.edits, self.folder / name
        convert = ["convert", self._model, target, *edits.flags()]
        if self._capture_path and edits.uses_capture:
            convert += ["--capture", self._capture_path.absolute()]
        commands = [convert + ["--overwrite"] * overwrite]
        if self._has_film(target):
            film = ["--keyframes", _keyframes_of(target), "-o", target.with_suffix(".mp4")]
            commands.append(["render", target, *film])
        quoted = subprocess.list2cmdline if os.name == "nt" else shlex.join
        return [quoted(["splatwise", *map(str, words)]) for words in commands]

    def save(self, name: str, overwrite: bool) -> Path:
        """Write a file of that name beside the model, and return it."""
        if not _is_plain(name):
            raise InputError("give a plain file name, such as clean.ply; it goes beside the model")
        state, target = self.state, self.folder / name
        film = [_keyframes_of(target)] * self._has_film(target)
        for path in (target, target.with_suffix(""), *film):
            if path.is_symlink():
                raise InputError(
                    f"{path} is a link, which could lead anywhere; choose another name"
                )
        matrix = matrix_of(self.splats, state.edits)
        keyframes = encode_keyframes([_carried(x, matrix) for x in state.keyframes])
        for path in film:  # which another format of the same model may have written
            check_free(path, overwrite or (path.is_file() and path.read_bytes() == keyframes))
        with locked_file(check_target(target, None, overwrite)):
            capture = self.capture if state.edits.uses_capture else None
            edited, _ = edit(self.splats, state.edits, capture)
            written, _ = save_as(target, edited, None, overwrite)
            for path in film:
                with atomic_write(path) as file:
                    file.write(keyframes)
        return written

    def _has_film(self, target: Path) -> bool:
        return bool(self.state.keyframes) and not is_page(target)

    def _push(self, state: State, gesture: str) -> None:
        if state == self.state:
            return
        now, (last, then) = time.monotonic(), self._last
        if gesture and gesture == last and now - then < _ONE_GESTURE:
            self.history.pop()
        self.history.append(state)
        self._last = gesture, now


def _is_plain(name: str) -> bool:
    return name.isprintable() and name == Path(name).name and name[:1] not in ("", ".")


def _keyframes_of(model: Path) -> Path:
    return model.with_suffix(".keyframes.json")


def _carried(view: Viewpoint, matrix: np.ndarray) -> Viewpoint:
    return replace(view, eye=vector(matrix @ view.eye), target=vector(matrix @ view.target))
