"""Driving a `TrainState` on a tiny demo capture, with photos that a test may alter."""

from dataclasses import replace
from functools import cache

import torch
from PIL import Image

from splatwise.backends.state import State
from splatwise.captures import load_capture
from splatwise.captures.demo import write_demo_capture
from splatwise.core.ranks import Ranks
from splatwise.training.appearance.matting import Matting
from splatwise.training.config import TrainConfig
from splatwise.training.held_out import evaluate
from splatwise.training.trainer import Trainer


def tiny_capture(folder, views=10, size=(32, 24), points=100):
    write_demo_capture(folder, views=views, size=size)
    return thinned(load_capture(folder), points)


def thinned(capture, points):
    every = len(capture.points) // points
    return replace(capture, points=capture.points[::every], colors=capture.colors[::every])


def scaled(capture, factor):
    """The same capture in other units."""

    def moved(view):
        viewmat = view.camera.viewmat.clone()
        viewmat[:3, 3] *= factor
        return replace(view, camera=replace(view.camera, viewmat=viewmat))

    return replace(capture, views=tuple(map(moved, capture.views)), points=capture.points * factor)


def cut_out(index, photo):
    """The scene stands on black, so that is where its photos are transparent."""
    return torch.cat([photo, 255 * photo.any(-1, keepdim=True).byte()], -1)


def white_masks(capture):
    """A folder of masks that keep everything. A test then hands training its own fourth channel."""
    folder = capture.views[0].path.parents[1] / "white"
    folder.mkdir(exist_ok=True)
    for view in capture.views:
        Image.new("L", (view.camera.width, view.camera.height), 255).save(folder / view.name)
    return folder


class Course:
    """`alter(index, photo)` changes what training is shown of each view."""

    def __init__(self, capture, alter=lambda index, photo: photo, masked=False, **settings):
        masks = white_masks(capture) if masked else None
        trainer = Trainer(capture, TrainConfig(masks=masks, **settings))
        self.views, self.config, self.plan = capture.views, trainer.config, trainer.plan
        self.trainer, self.train_state = trainer, trainer._train_state
        self.photo = cache(lambda i, size: alter(i, self.views[i].resized(*size).photo()))
        self.sizes = []

    def photos(self, step):
        return [(wanted[0], self.photo(*wanted)) for wanted in self.train_state.wanted(step)]

    def run(self, start=0, end=None):
        for step in range(start, self.plan.steps if end is None else end):
            with self.trainer._backend():
                self.train_state.step(step, self.photos(step))
            self.sizes.append(len(self.train_state))
        return self

    def arrays(self):
        """On every rank, a copy of what the first would save."""
        arrays, join = dict(self.train_state.arrays()), Ranks.current().join
        arrays |= {name: join([arrays[name]])[0] for name in State._fields}
        return {name: x.cpu().clone() for name, x in arrays.items()}

    def restore(self, arrays):
        self.train_state.restore([*arrays], arrays.get)

    def psnr(self, views=None):
        """Against the unaltered photos."""
        splats, scale = self.train_state.splats(), self.plan.scene_scale
        return evaluate(splats, views or self.views, Matting(), scene_scale=scale)["psnr"]
