"""`splatwise view`: the page on which a scan is cropped, cleaned, stood up, scaled and saved.

Every control only changes the session's state, and `_show` brings the whole page into line with
that, so undo needs nothing of its own. viser's threads queue their work for the one that draws.
"""

import html
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any, NoReturn

import numpy as np
import viser

from splatwise.core.errors import InputError
from splatwise.core.splats import Splats, Viewpoint, vector
from splatwise.editing.edits import Edits, restaged
from splatwise.editing.framing import orbit_around
from splatwise.editing.keyframes import MOST_KEYFRAMES
from splatwise.editing.poses import unit
from splatwise.rendering.frames import FrameRenderer
from splatwise.rendering.hits import RayCaster
from splatwise.viewer.cropping import CropBox, CropSphere
from splatwise.viewer.page import Page, caption, printable
from splatwise.viewer.picking import Picker
from splatwise.viewer.server import Address, Server, serving
from splatwise.viewer.session import Session

# A slider from 1 to 100 spans these lengths, in distances of the opening view.
_RANGES = {"max_radius": (1.0, 0.002), "max_gap": (0.5, 0.005)}
_MOST_PHOTOS = 12
_COMMAND = "margin: 0.4em 0.8em; font-size: 0.75em; white-space: pre-wrap; overflow-wrap: anywhere"


def show_model(session: Session, title: str, address: Address) -> NoReturn:
    """Serve the model until interrupted."""
    with serving(address, title) as server:
        editor = Editor(server, title, session, may_save=address.is_local)
        print(f"Open {server.url} to see {printable(title)}. Ctrl-C stops.", flush=True)
        while True:
            editor.update()
            editor.page.wait()


class Editor:
    def __init__(self, server: Server, title: str, session: Session, *, may_save: bool) -> None:
        self._session, self._gui = session, server.gui
        self._tasks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._mirrors: list[Callable[[Edits], None]] = []  # each shows a setting on its control
        self._orbit = orbit_around(restaged(session.splats, self._edits))
        self._first_up, self._size = self._orbit.up, self._orbit.distance
        self.page = Page(server, title, self._orbit, origin=session.splats.origin)
        self._picker = Picker(server.scene, self._later)
        self._kept, self._model = session.trimmer.kept(Edits()), session.splats

        self._count, self._note = self._gui.add_html(""), self._gui.add_html("")
        self._undo = self._button("Undo", lambda _: session.undo())
        folders: list[tuple[str, Callable[[], None]]] = [
            ("Crop", partial(self._add_cropping, server.scene)),
            ("Clean", self._add_filters),
            ("Stand up", self._add_standing),
            ("Measure", self._add_measuring),
            ("Views", self._add_views),
            ("Save", partial(self._add_saving, may_save)),
        ]
        for name, add in folders:
            with self._gui.add_folder(name, expand_by_default=False):
                add()
        if session.splats.staging.up is None:
            self._say("The file does not say which way is up. If this is wrong, see Stand up.")
        self._show()

    def update(self) -> None:
        """Do what has been asked for, and send each browser its picture."""
        if not self._tasks.empty():
            while not self._tasks.empty():
                try:
                    self._tasks.get()()
                except (InputError, OSError) as error:
                    self._say(f"Not done: {error}")
            self._show()
        self.page.refresh(lambda: self._renderer)

    @property
    def _edits(self) -> Edits:
        return self._session.state.edits

    @cached_property
    def _renderer(self) -> FrameRenderer:
        return FrameRenderer(self._shown(), self._size / 10)  # a near plane that allows close-ups

    def _shown(self) -> Splats:
        return restaged(self._model, self._edits)

    def _show(self) -> None:
        session, edits = self._session, self._edits
        if not (kept := session.trimmer.kept(edits)).equal(self._kept):
            self._kept, self._model = kept, session.splats[kept]
            vars(self).pop("_renderer", None)
            self.page.invalidate()
        self._reorient(edits)
        whole = f" of {len(kept):,}" * (len(self._model) < len(kept))
        self._count.content = caption(f"{len(self._model):,}{whole} Gaussians")
        self._undo.disabled = len(session.history) == 1
        self._picker.show(self.page.coordinates)
        for mirror in self._mirrors:
            mirror(edits)

    def _reorient(self, edits: Edits) -> None:
        up = unit(np.array(edits.up)) if edits.up else self._first_up
        orbit = replace(self._orbit, up=up)
        if edits.view and (view := self._shown().staging.view):
            target = np.array(view.target)
            orbit = replace(orbit, target=target, offset=view.eye - target, fov=view.fov)
        self.page.reorient(orbit)

    def _add_cropping(self, scene: viser.SceneApi) -> None:
        def change(gesture: str, settings: Callable[[Edits], dict[str, object]]) -> None:
            self._later(lambda: self._session.change(gesture, **settings(self._edits)))

        for kind, off in [
            (CropBox, {"box": None, "box_turn": None}),
            (CropSphere, {"sphere": None}),
        ]:
            crop = kind(scene, lambda: self.page.coordinates, change)
            self._mirrors.append(crop.show)
            self._bind(
                self._gui.add_checkbox(f"{crop.name.title()}", False),
                lambda on, crop=crop, off=off: crop.first() if on else off,
                lambda edits, name=crop.name: getattr(edits, name) is not None,
            )
        self._gui.add_html(caption("Drag the middle to move it, and an outer arrow to resize it."))

    def _add_filters(self) -> None:
        for label, name, hint in [
            ("Background", "drop_background", "Drop the distant shell of sky or backdrop"),
            ("Strays", "drop_strays", "Drop Gaussians that float alone"),
        ]:
            self._bind(
                self._gui.add_checkbox(label, False, hint=hint),
                lambda on, name=name: {name: on},
                lambda edits, name=name: getattr(edits, name),
            )
        self._bind(
            self._gui.add_slider("Faint", 0, 100, 1, 0, hint="Drop those under this opacity, in %"),
            lambda value: {"min_opacity": value / 100 or None},
            lambda edits: round(100 * (edits.min_opacity or 0)),
        )
        self._add_length("Large", "max_radius", "Drop the largest Gaussians, which are often fog")
        self._add_length("Detached", "max_gap", "Drop what is not connected to the subject")
        known = self._session.capture is not None
        hint = "Drop those that fewer photos show" if known else "Needs --capture"
        self._bind(
            self._gui.add_slider("Unseen", 0, _MOST_PHOTOS, 1, 0, hint=hint, disabled=not known),
            lambda value: {"min_photos": int(value) or None},
            lambda edits: edits.min_photos or 0,
        )

    def _add_length(self, label: str, name: str, hint: str) -> None:
        lengths = [
            None,
            *(float(f"{x:.3g}") for x in self._size * np.geomspace(*_RANGES[name], 100)),
        ]
        self._bind(
            self._gui.add_slider(label, 0, 100, 1, 0, hint=hint),
            lambda value: {name: lengths[min(max(int(value), 0), 100)]},
            lambda edits: lengths.index(getattr(edits, name)),
        )

    def _add_standing(self) -> None:
        def stand(up: np.ndarray) -> None:
            self._session.change(up=vector(unit(up).round(5) + 0.0), upright=True)
            self._say("")

        def on_floor(event: viser.SceneClickEvent) -> None:
            a, b, c = self._picker.points
            self._picker.points = []
            if not (normal := np.cross(b - a, c - a)).any():
                raise InputError("the three points lie on one line")
            eye = self.page.coordinates.to_world(np.array(event.ray_origin))
            stand(normal * math.copysign(1, normal @ (eye - a)))  # a floor is seen from above

        floor = partial(self._pick, 3, "Click three points of the floor, far apart.", on_floor)
        self._button("Pick the floor", lambda _: floor())
        self._button("Turn over", lambda _: stand(-self.page.coordinates.up))

    def _add_measuring(self) -> None:
        def measured() -> float:
            """In the model's own units, or 0."""
            return math.dist(*self._picker.points) if len(self._picker.points) == 2 else 0.0

        def rescale(_: object) -> None:
            if not 0 < length.value < math.inf or not measured():
                raise InputError("measure something, and type its true length, above 0")
            self._session.change(scale=float(f"{length.value / measured():.6g}"))

        def mirror(edits: Edits) -> None:
            found = f"Distance: {measured() * (edits.scale or 1):.4g}. " * bool(measured())
            result.content = caption(found + (f"Scaled by {edits.scale:g}." if edits.scale else ""))
            length.disabled = apply.disabled = not measured()

        ask = partial(self._pick, 2, "Click two points of the model.", lambda _: self._say(""))
        self._button("Pick two points", lambda _: ask())
        result = self._gui.add_html("")
        length = self._gui.add_number("True length", 1.0, step=1e-4, hint="In metres")
        apply = self._button("Scale to it", rescale)
        self._mirrors.append(mirror)

    def _add_views(self) -> None:
        session = self._session

        def open_here(client: viser.ClientHandle) -> None:
            view = self.page.viewpoint(client)
            session.change(view=(*view.eye, *view.target, round(math.degrees(view.fov), 2)))
            self._say("The saved model will open on this view.")

        def add_keyframe(client: viser.ClientHandle) -> None:
            frames: tuple[Viewpoint, ...] = (*session.state.keyframes, self.page.viewpoint(client))
            session.set_keyframes(frames[:MOST_KEYFRAMES])

        def mirror(_: Edits) -> None:
            count.content = caption(f"Key frames: {len(session.state.keyframes)}")

        self._button("Open on this view", open_here)
        self._button("Add a key frame", add_keyframe)
        self._button("Clear key frames", lambda _: session.set_keyframes(()))
        count = self._gui.add_html("")
        self._mirrors.append(mirror)

    def _add_saving(self, may_save: bool) -> None:
        if not may_save:  # nor is there a control that a client could work by hand
            self._gui.add_html(caption("Saving is off, as other machines can reach this page."))
            return

        def save(_: object) -> None:
            self._say("Saving...")
            self._say(f"Wrote {self._session.save(name.value, overwrite.value)}")

        def mirror(_: Edits) -> None:
            lines = "\n\n".join(self._session.commands(name.value, overwrite.value))
            command.content = f'<pre style="{_COMMAND}">{html.escape(printable(lines))}</pre>'

        hint = "Ends in .html for a page to share, or in .ply, .sog, .spz, .glb and so on"
        name = self._gui.add_text("Name", "clean.ply", hint=hint)
        overwrite = self._gui.add_checkbox("Replace", False, hint="Write over a file of that name")
        for control in (name, overwrite):
            control.on_update(lambda _: self._later(lambda: None))
        self._button("Save the file", save)
        command = self._gui.add_html("")
        self._mirrors.append(mirror)

    def _pick(self, count: int, ask: str, then: Callable[[viser.SceneClickEvent], None]) -> None:
        def on_click(event: viser.SceneClickEvent) -> None:
            if len(self._picker.points) < count:
                caster = RayCaster(self._shown(), self._size / 10)
                self._picker.add(event, caster, self.page.coordinates)
                if len(self._picker.points) == count:
                    self._picker.stop()
                    then(event)

        self._say(ask)
        self._picker.start(on_click)

    def _bind(
        self, control: Any, settings: Callable[..., dict[str, Any]], value: Callable[..., object]
    ) -> None:
        """Tie a control to the edits, both ways."""

        async def changed(event: viser.GuiEvent[Any]) -> None:
            if event.client:  # rather than `mirror`
                given, gesture = control.value, control.label * (type(control.value) is not bool)
                self._later(lambda: self._session.change(gesture, **settings(given)))

        def mirror(edits: Edits) -> None:
            if self._tasks.empty() and control.value != (wanted := value(edits)):
                control.value = wanted

        control.on_update(changed)
        self._mirrors.append(mirror)

    def _button(
        self, label: str, action: Callable[[viser.ClientHandle], object]
    ) -> viser.GuiButtonHandle:
        async def clicked(event: viser.GuiEvent[viser.GuiButtonHandle]) -> None:
            if event.client:
                self._later(partial(action, event.client))

        button = self._gui.add_button(label)
        button.on_click(clicked)
        return button

    def _later(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)
        self.page.wake()

    def _say(self, text: str) -> None:
        self._note.content = caption(printable(text), strong=True) if text else ""
