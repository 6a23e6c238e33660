"""cameras.bin, images.bin and points3D.bin."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from struct import Struct
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from splatwise.captures.colmap.model import CAMERA_MODELS, ColmapCamera, ColmapImage, Model
from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write

_COUNT = Struct("<Q")
_CAMERA = Struct("<IiQQ")  # id, model id, width, height; then the model's parameters
_IMAGE = Struct("<I7dI")  # id, quaternion, translation, camera id; then a name and 2D features
_POINT = np.dtype(
    [("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track", "<u8")]
)
_FEATURE_BYTES = 24
_TRACK_ENTRY_BYTES = 8
_MODEL_NAMES = dict(enumerate(CAMERA_MODELS))


def read_cameras(path: Path) -> dict[int, ColmapCamera]:
    cameras = {}
    with _reading(path) as cursor:
        for _ in range(cursor.count(_CAMERA.size)):
            camera_id, model_id, width, height = cursor.unpack(_CAMERA)
            if model_id not in _MODEL_NAMES:
                raise ValueError(f"unknown camera model {model_id}")
            model = _MODEL_NAMES[model_id]
            params = cursor.unpack(_params_layout(model))
            cameras[camera_id] = ColmapCamera(model, width, height, params)
    return cameras


def read_images(path: Path) -> list[ColmapImage]:
    images = []
    with _reading(path) as cursor:
        for _ in range(cursor.count(_IMAGE.size)):
            _, *pose, camera_id = cursor.unpack(_IMAGE)
            images.append(ColmapImage(cursor.string(), camera_id, tuple(pose[:4]), tuple(pose[4:])))
            cursor.advance(cursor.count(_FEATURE_BYTES) * _FEATURE_BYTES)
    return images


def read_points(path: Path) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """Positions and colours, each [P, 3]."""
    with _reading(path) as cursor:
        # Tracks make the records uneven, so walk to where each starts and gather them at once.
        starts = []
        for _ in range(cursor.count(_POINT.itemsize)):
            starts.append(cursor.advance(_POINT.itemsize))
            (track,) = _COUNT.unpack_from(cursor.data, cursor.offset - _COUNT.size)
            cursor.advance(track * _TRACK_ENTRY_BYTES)
    points = np.empty(0, _POINT)
    if starts:
        windows = sliding_window_view(np.frombuffer(cursor.data, np.uint8), _POINT.itemsize)
        points = windows[starts].view(_POINT)[:, 0]
    return points["xyz"].copy(), points["rgb"].copy()


def write_model(folder: Path, model: Model) -> None:
    """Save a model in `folder`, with no 2D features or tracks."""
    with atomic_write(folder / "cameras.bin") as file:
        file.write(_COUNT.pack(len(model.cameras)))
        for camera_id, camera in model.cameras.items():
            model_id = list(CAMERA_MODELS).index(camera.model)
            file.write(_CAMERA.pack(camera_id, model_id, camera.width, camera.height))
            file.write(_params_layout(camera.model).pack(*camera.params))
    with atomic_write(folder / "points3D.bin") as file:
        points = np.zeros(len(model.points), _POINT)
        points["id"] = np.arange(len(points)) + 1
        points["xyz"], points["rgb"] = model.points, model.colors
        file.write(_COUNT.pack(len(points)) + points.tobytes())
    with atomic_write(folder / "images.bin") as file:  # last, as it is what marks a model
        file.write(_COUNT.pack(len(model.images)))
        for image_id, image in enumerate(model.images, 1):
            file.write(_IMAGE.pack(image_id, *image.quat, *image.translation, image.camera_id))
            file.write(image.name.encode() + b"\0" + _COUNT.pack(0))


def _params_layout(model: str) -> Struct:
    return Struct(f"<{len(CAMERA_MODELS[model].split())}d")


class _Cursor:
    """Reads through a file's bytes, and refuses to pass their end."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.offset = 0

    def advance(self, size: int) -> int:
        """Step over `size` bytes, and return where they start."""
        start = self.offset
        self.offset += size
        if self.offset > len(self.data):
            raise ValueError("it ends in the middle of a record")
        return start

    def unpack(self, layout: Struct) -> tuple[Any, ...]:
        return layout.unpack_from(self.data, self.advance(layout.size))

    def count(self, least_bytes_each: int) -> int:
        count: int = self.unpack(_COUNT)[0]
        if count * least_bytes_each > len(self.data) - self.offset:
            raise ValueError(f"it lists {count:,} records, more than it has room for")
        return count

    def string(self) -> str:
        end = self.data.find(b"\0", self.offset)
        if end < 0:
            raise ValueError("it ends in the middle of a name")
        return self.data[self.advance(end + 1 - self.offset) : end].decode(errors="replace")


@contextmanager
def _reading(path: Path) -> Iterator[_Cursor]:
    try:
        # Mapped, as nearly all of images.bin is 2D features, which are stepped over.
        with path.open("rb") as file:
            cursor = _Cursor(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        yield cursor
        if any(memoryview(cursor.data)[cursor.offset :]):
            raise ValueError("there is data after its last record")
    except ValueError as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
