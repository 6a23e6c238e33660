"""The demo's scene with each pixel's object in its lowest bits, and a network that reads those."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from splatwise.captures.demo import capture as demo
from splatwise.captures.demo.scene import PROPS
from splatwise.captures.demo.tracer import first_hit
from splatwise.priors.subject import finding, sam

VIEWS, SIZE = 12, (128, 96)
TABLE, GLOBE, BEACH_BALL = 1, 2, 3
# By shape, after one for empty space. The globe and its pedestal are four shapes.
_OBJECTS = np.array([0, TABLE, *[GLOBE] * 4, BEACH_BALL, *range(4, 20)], np.uint8)
_SHIFTS = np.uint8([0, 2, 4])


def objects_in(pixels):
    return ((pixels & 3) << _SHIFTS).sum(axis=-1)


def truth(view, which=GLOBE):
    return objects_in(np.array(Image.open(view.path))) == which


def hidden(view):
    """Where other things stand before the globe. A mask that the hull gives covers them."""
    rig = _rig(int(view.path.stem[-4:]))
    rays = rig.rays(np.arange(np.prod(SIZE)))
    with np.errstate(all="ignore"):
        hits = np.array([shape.hit(rig.eye - shape.centre, rays) for shape in PROPS[:4]])
    return ((hits > 0) & np.isfinite(hits)).any(axis=0).reshape(SIZE[::-1]) & ~truth(view)


def _rig(index):
    return demo._Rig(*demo._orbit(index, VIEWS), demo._focal(*SIZE), *SIZE)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@cache
def _traced():
    folder = tempfile.TemporaryDirectory()
    demo.write_demo_capture(folder.name, VIEWS, SIZE)
    for index, path in enumerate(sorted(Path(folder.name, "images").iterdir())):
        rig = _rig(index)
        shapes = first_hit(rig.eye, rig.rays(np.arange(np.prod(SIZE))))[1].reshape(SIZE[::-1])
        marks = _OBJECTS[shapes + 1][..., None] >> _SHIFTS & 3
        Image.fromarray(np.array(Image.open(path)) & 252 | marks).save(path)
    return folder


def save_scene(folder):
    return shutil.copytree(_traced().name, folder, dirs_exist_ok=True)


class StandIn:
    """Proposes the object that a prompt means best, and that with the table, as coarse masks."""

    def __init__(self):
        self.looks = 0

    def look(self, picture):
        self.looks += 1
        objects = np.array(Image.fromarray(objects_in(picture).astype("u1")).resize((64, 64), 0))

        def segment(prompt):
            meant = np.zeros_like(objects, bool)
            if prompt.box is None:
                meant[*(64 * prompt.clicks).astype(int).clip(0, 63).T[::-1]] = True
            else:
                (left, top), (right, bottom) = (64 * prompt.box).astype(int).clip(0, 63)
                meant[top : bottom + 1, left : right + 1] = True
            best = max(np.unique(objects[meant]), key=lambda x: iou(objects == x, meant))
            readings = {0.9: objects == best, 0.8: np.isin(objects, [best, TABLE])}
            return [sam.Proposal(np.float32(10 * x - 5), score) for score, x in readings.items()]

        return segment


def stand_in(monkeypatch, network=None):
    """It is shown 4 photos whole and 8 cropped, so that a third of them get the hull's masks."""
    network = network or StandIn()
    monkeypatch.setattr(sam, "Network", lambda source: network)
    monkeypatch.setattr("splatwise.core.extras.find_spec", lambda module: True)
    monkeypatch.setattr(finding, "_SCOUTS", 4)
    monkeypatch.setattr(finding, "_KEYS", 8)
    monkeypatch.setattr("splatwise.priors.subject.hull._FIRST_SIDE", 20)
    return network
