"""Masks as evidence of where the subject is.

A place on a photo is (x, y) on its file's pixels, lens and all, from 0 to 1 on each axis.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from splatwise.captures import View

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

_DISSENT = 0.1  # the share of masks that may miss a point, as when something stands before it
_LEAST_FRAMED = 0.3  # the share of them that must have its place in their frames
_BEYOND = 0.25  # how far past the undistorted frame a lens is trusted not to fold back


@dataclass(frozen=True)
class Silhouette:
    view: View
    mask: Flags  # of any size, over the whole photo

    def test(self, points: Floats) -> tuple[Flags, Flags]:
        """Which of the points [N, 3] are in the frame, and which on the mask."""
        places, framed = project(self.view, points)
        framed_on = framed.copy()
        framed_on[framed] = self.mask[cells(places[framed], self.mask.shape)]
        return framed, framed_on


def project(view: View, points: Floats) -> tuple[Floats, Flags]:
    """The places [N, 2] of points [N, 3], and which of them are in the frame."""
    camera = view.camera
    pixels, framed = (x.numpy() for x in camera.project(torch.from_numpy(points)))
    places = pixels / np.array([camera.width, camera.height], np.float32)
    if view.lens is None:
        return places, framed
    viewmat = camera.viewmat.numpy()
    x, y, depth = viewmat[:3, :3] @ points.T + viewmat[:3, 3:]
    trusted = (depth > 0) & (np.abs(places - 0.5).max(axis=1) < 0.5 + _BEYOND)
    depth = np.where(trusted, depth, 1)
    places = np.stack(view.lens.project(x / depth, y / depth), axis=1)
    return places, trusted & (np.abs(places - 0.5).max(axis=1) < 0.5)


def places_in(view: View, points: Floats) -> Floats:
    """Of just those points that are in the frame."""
    places, framed = project(view, points)
    return places[framed]


def cells(places: Floats, shape: tuple[int, ...]) -> tuple[NDArray[np.intp], ...]:
    """The rows and the columns of places [N, 2] in an image of this shape."""
    return tuple((places[:, ::-1] * shape).astype(np.intp).clip(0, np.subtract(shape, 1)).T)


def within(points: Floats, silhouettes: Iterable[Silhouette], dissent: float = _DISSENT) -> Flags:
    """Which of the points [N, 3] lie in the silhouettes' visual hull. Empty ones have no say."""
    votes, count = np.zeros((2, len(points)), np.int32), 0
    for silhouette in silhouettes:
        if silhouette.mask.any():
            votes += silhouette.test(points)
            count += 1
    framed, on = votes
    result: Flags = (framed - on <= dissent * framed) & (framed > _LEAST_FRAMED * count)
    return result
