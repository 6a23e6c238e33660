"""What every dataset reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.captures.lens import Lens
from splatwise.captures.photos import Pixels, read_photo, resize, unpremultiplied
from splatwise.captures.strays import eyes_of, remote
from splatwise.core.camera import Camera


@dataclass(frozen=True, eq=False)
class View:
    """A photo on disk, and the ideal camera that sees what `photo()` returns.

    Args:
        name: Relative to the images' folder, with forward slashes. Masks and depth maps go by it.
        path: The photo's file, which is resized to the camera's width and height when it is read.
        camera: Posed relative to the capture's `origin`.

    Example:
        >>> view = splatwise.load_capture("garden").views[0].resized(320, 240)  # doctest: +SKIP
        >>> view.photo().shape  # doctest: +SKIP
        torch.Size([240, 320, 3])
    """

    name: str  # relative to the images folder, with forward slashes
    path: Path
    camera: Camera
    lens: Lens | None = None  # what the photo was taken through, if it needs undistorting
    upright: bool = False  # whether the pose is of the photo as its EXIF tag turns it
    mask: Path | None = None  # as a transforms.json names it
    to_srgb: bool = True  # whether the file's colour profile is followed

    def photo(self, *, alpha: bool = False) -> Tensor:
        """uint8 [camera.height, camera.width, 3], decoded on each call. Alpha goes over black.

        With `alpha` there are 4 channels: straight (not premultiplied) colour, and an alpha that
        is 255 all over if the file has none.
        """
        if not alpha:
            return torch.from_numpy(np.ascontiguousarray(self.pixels()[..., :3]))
        if self.lens is None:  # premultiplying would round the colours of faint pixels
            pixels = self._read(premultiplied=False)
        else:
            pixels = unpremultiplied(self.pixels())
        return pad(torch.from_numpy(pixels), (0, 4 - pixels.shape[-1]), value=255)

    def pixels(self) -> Pixels:
        """The photo on the camera's grid: RGB, or premultiplied RGBA if it is see-through."""
        return self.rectify(self._read(premultiplied=True))

    def rectify(self, pixels: Pixels) -> Pixels:
        """Bring pixels that line up with the file's, such as a mask's, onto the camera's grid."""
        pixels = resize(pixels, (self.camera.width, self.camera.height))
        return pixels if self.lens is None else self.lens.undistort(pixels, self.camera)

    def resized(self, width: int, height: int) -> "View":
        """The same view, with its camera and its photo at another size."""
        return replace(self, camera=self.camera.resized(width, height))

    def _read(self, *, premultiplied: bool) -> Pixels:
        return read_photo(
            self.path,
            upright=self.upright,
            size=(self.camera.width, self.camera.height),
            premultiplied=premultiplied,
            to_srgb=self.to_srgb,
        )


@dataclass(frozen=True, eq=False)
class Capture:
    """Posed photos of one scene, and the points to start a model from.

    `load_capture` reads one. One that you build yourself serves `Trainer` as well.

    Args:
        views: A `View` for each photo, sorted by name.
        points: [P, 3] float32 seed points, such as structure from motion (SfM) finds.
        colors: [P, 3] float32, the points' RGB from 0 to 1.
        origin: What cameras and points are relative to. It is zero unless float32 cannot hold
            the coordinates, as in a survey.
        guessed: Whether the points were found by comparing the photos, for want of any others.
        test_views: The capture's own test split, which `Trainer` never trains on. Where a list
            names them they are among `views`; those of a `transforms_test.json` are not.
        crs: The map's coordinate system, such as "EPSG:32615", if poses were solved in one.
        up: A unit vector, if that is known for sure. Otherwise the photos tell it.

    Example:
        >>> capture = splatwise.load_capture("garden")  # doctest: +SKIP
        >>> fewer = dataclasses.replace(capture, views=capture.views[::2])  # doctest: +SKIP
        >>> splats = splatwise.Trainer(fewer).train()  # doctest: +SKIP
    """

    views: tuple[View, ...]  # sorted by name
    points: Tensor  # [P, 3] float32
    colors: Tensor  # [P, 3] float32 in 0..1
    # Cameras and points are relative to this. Zero unless float32 cannot hold the coordinates.
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    guessed: bool = False  # the points are good enough to start from, but not to measure by
    test_views: tuple[View, ...] = ()
    # Photos that are listed but not used, by name, with their views if any could be made.
    left_out: Mapping[str, View | None] = field(default_factory=dict)
    folder: Path | None = None  # where to look for masks
    crs: str | None = None
    up: tuple[float, float, float] | None = None

    @property
    def train_views(self) -> tuple[View, ...]:
        """`views`, less the capture's own test photos."""
        tested = {view.path for view in self.test_views}
        return tuple(view for view in self.views if view.path not in tested)

    @property
    def scale(self) -> float:
        """The scene's size in its own units: a little over the radius that holds the cameras.

        A few cameras that lie far from all the others do not count.
        """
        eyes = eyes_of([view.camera for view in self.views])
        eyes = eyes[~remote(eyes, self.points)]
        middle = eyes.mean(axis=0)
        scale = 1.1 * np.linalg.norm(eyes - middle, axis=1).max()
        if len(self.points):
            # Cameras that hardly move, as in a panorama, say nothing of the scene's size.
            distance = np.median(np.linalg.norm(self.points.double().numpy() - middle, axis=1))
            scale = max(scale, distance / 4)
        return float(scale) or 1.0
