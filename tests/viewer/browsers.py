"""A stand-in for a browser, as viser presents one to the page."""

from types import SimpleNamespace

import numpy as np
from scipy.spatial.transform import Rotation

from splatwise.editing.poses import upright_axes


class Browser:
    """Looks at the origin, and keeps the frames that it is sent."""

    def __init__(self, position=(0, -3, 0), fov=0.7, size=(40, 30)):
        self.frames = []
        self.camera = SimpleNamespace(fov=fov, image_width=size[0], image_height=size[1])
        self.scene = SimpleNamespace(set_background_image=self._receive)
        self.move(position)

    def move(self, position):
        axes = upright_axes(-np.array(position, float), np.array([0, 0, 1.0]))
        self.camera.position = position
        self.camera.wxyz = np.roll(Rotation.from_matrix(axes).as_quat(), 1)

    def flush(self):
        pass

    def _receive(self, picture, *_, **__):
        self.frames.append(picture)
