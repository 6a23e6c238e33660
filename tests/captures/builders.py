"""Small COLMAP captures for the tests to bend."""

import io
import json
import struct

import numpy as np
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from splatwise.captures.colmap import ColmapCamera, ColmapImage, Model, write_model

PINHOLE = ColmapCamera("PINHOLE", 42, 30, (50.0, 52.0, 20.0, 16.0))
NAMES = ("a.png", "b.png", "c.png")


def small_model(names=NAMES, camera=PINHOLE, points=20, unit=1.0, shift=(0, 0, 0)):
    """Cameras 4 units from `shift` and facing it, with points within 1 unit of it."""
    rng = np.random.default_rng(0)
    images = []
    for name in names:
        rotation = Rotation.from_rotvec(rng.normal(size=3))
        translation = np.array([0, 0, 4 * unit]) - rotation.apply(shift)
        images.append(
            ColmapImage(name, 7, tuple(np.roll(rotation.as_quat(), 1)), tuple(translation))
        )
    positions = rng.uniform(-0.5, 0.5, (points, 3)) * unit + shift
    return Model({7: camera}, images, positions, rng.integers(0, 256, (points, 3), np.uint8))


def save_photo(path, size=(42, 30), color=(10, 20, 30)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, color).save(path, "PNG")


def jpeg_claiming(width, height):
    """A few hundred bytes, whose header gives this size."""
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG")
    frame = struct.Struct(">BHHB").pack  # bits, height, width, channels
    return file.getvalue().replace(frame(8, 8, 8, 3), frame(8, height, width, 3))


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def save_capture(root, model=None, sparse="sparse/0", write=write_model):
    """Each photo's red level is its index among the model's images."""
    model = model or small_model()
    write(root / sparse, model)
    for index, image in enumerate(model.images):
        camera = model.cameras[image.camera_id]
        path = root / "images" / image.name.replace("\\", "/")
        save_photo(path, (camera.width, camera.height), (index, 20, 30))
    return root


def write_text(folder, model):
    def line(*fields):
        return " ".join(map(str, fields)) + "\n"

    points = enumerate(zip(model.points, model.colors, strict=True), 1)
    files = {
        "cameras": [
            line(i, c.model, c.width, c.height, *c.params) for i, c in model.cameras.items()
        ],
        "images": [
            line(i, *s.quat, *s.translation, s.camera_id, s.name)
            + line(*[1.5, 2.5, -1] * 4 * (i % 2))
            for i, s in enumerate(model.images, 1)
        ],
        "points3D": [line(i, *xyz, *rgb, 0.5) for i, (xyz, rgb) in points],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in files.items():
        header = f"# Number of {name}: {len(records)}\n"
        (folder / f"{name}.txt").write_text(header + "".join(records), encoding="utf-8")


def save_transforms(root, model=None):
    """The COLMAP capture, and beside it the same as nerfstudio would write it."""
    model = model or small_model()
    save_capture(root, model)
    frames = []
    for image in model.images:
        to_world, pose = Rotation.from_quat(np.roll(image.quat, -1)).inv(), np.eye(4)
        pose[:3, :3] = to_world.as_matrix() @ np.diag([1, -1, -1])
        pose[:3, 3] = -to_world.apply(image.translation)
        frames.append({"file_path": f"images/{image.name}", "transform_matrix": pose.tolist()})
    (camera,) = model.cameras.values()
    table = dict(zip(["fl_x", "fl_y", "cx", "cy"], camera.params, strict=True))
    table |= {"w": camera.width, "h": camera.height, "ply_file_path": "points.ply"}
    (root / "transforms.json").write_text(json.dumps(table | {"frames": frames}, indent=1))

    header = ["ply", "format ascii 1.0", f"element vertex {len(model.points)}"]
    header += [f"property double {axis}" for axis in "xyz"]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    points = zip(model.points.tolist(), model.colors.tolist(), strict=True)
    rows = [" ".join(map(str, xyz + rgb)) for xyz, rgb in points]
    (root / "points.ply").write_text("\n".join([*header, "end_header", *rows, ""]))
    return root / "transforms.json"
