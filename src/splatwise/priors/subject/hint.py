"""The user's own choice of subject: a click or a box in one photo."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatwise.captures import View
from splatwise.captures.folders import examples
from splatwise.captures.mask_names import folded
from splatwise.captures.photos import AS_STORED, photo_axes, photo_size
from splatwise.core.errors import InputError
from splatwise.priors.subject.sam import Prompt


@dataclass(frozen=True)
class Hint:
    """In the pixels of the photo's file, as a picture viewer shows it."""

    photo: str
    click: tuple[float, float] | None = None
    box: tuple[float, float, float, float] | None = None

    def view_among(self, views: Sequence[View]) -> View:
        name = folded(self.photo.replace("\\", "/"))
        named = [view for view in views if folded(view.name) == name]
        named = named or [x for x in views if folded(f"/{x.path.as_posix()}").endswith(f"/{name}")]
        if len(named) != 1:
            names = examples([view.name for view in named or views])
            raise InputError(f"photo is {self.photo}; expected one of the posed photos: {names}")
        return named[0]

    def prompt(self, view: View) -> Prompt:
        """On the photo as it was posed."""
        size = photo_size(view.path, upright=True)
        axes = np.array(AS_STORED if view.upright else photo_axes(view.path))
        places = {}
        for name, given in {"click": self.click, "box": self.box}.items():
            if given is not None:
                shown = np.reshape(given, (-1, 2)) / size
                if not ((shown >= 0) & (shown <= 1)).all():
                    raise InputError(f"{name} lies outside {view.name}, of {size[0]}x{size[1]}")
                places[name] = np.sort((shown - 0.5) @ axes + 0.5, axis=0).astype(np.float32)
        if self.box and not np.ptp(places["box"], axis=0).all():
            raise InputError("box is empty; expected its left, top, right and bottom")
        return Prompt(places.get("click"), places.get("box"))
