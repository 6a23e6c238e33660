"""The transforms.json of nerfstudio and instant-ngp, and the Blender scenes that they grew from."""

import json
import math
import posixpath
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from splatwise.captures.clouds import Cloud, cloud_among, read_cloud
from splatwise.captures.colmap import ColmapCamera, ColmapImage, Model
from splatwise.captures.colmap.model import PARAMETERS
from splatwise.captures.folders import find_photos, is_inside, local_name, photo_folder
from splatwise.captures.panoramas import EQUIRECTANGULAR
from splatwise.captures.photos import photo_size
from splatwise.core.errors import InputError

_MOST_BYTES = 1 << 29  # a frame takes about 1 kB
_USUAL_SEEDS = ("sparse_pc.ply", "init.ply")  # nerfstudio's and Brush's
_PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_FISHEYE = ("FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "OPENCV_FISHEYE")
_DISTORTION_PARAMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # the order of nerfstudio's list
_FROM_OPENGL = np.array([1, -1, -1])  # those cameras look along -z, with y up


def read_table(path: Path) -> dict[str, Any]:
    with _blaming(f"{path}"):
        return _parsed(path)


def read_frames(
    path: Path, table: dict[str, Any], downscale: int
) -> tuple[Model, dict[str, Path], int]:
    """The frames as a model with no points, each photo that exists, and the N of their `images_N`.

    Coordinates stay the file's own. Names are relative to the folder that holds all the photos.
    """
    frames = {}
    for number, frame in enumerate(table["frames"], 1):
        with _blaming(f"{path}, frame {number}"):
            name = local_name(path.parent, _text(frame, "file_path"))
        frames[name] = number, ChainMap(frame, table)
    if len(frames) < len(table["frames"]):
        warnings.warn(f"{path} poses some photos twice; using the last", stacklevel=3)

    inner = posixpath.commonpath([posixpath.dirname(n) for n in frames if is_inside(n)] or [""])
    folder, factor = path.parent / inner, 1
    if inner == "images":
        folder, factor = photo_folder(path.parent, downscale)
    frames = {name.removeprefix(inner and inner + "/"): frame for name, frame in frames.items()}
    found = find_photos(folder, list(frames), path.parent)

    cameras: dict[ColmapCamera, int] = {}
    images, files = [], {}
    for name, file in found.items():
        number, frame = frames[name]
        if file.name.startswith(posixpath.basename(name) + "."):  # Blender leaves off the suffix
            name += file.suffix
        width = height = 1
        with suppress(InputError):  # the loader leaves that photo out, and says why
            width, height = photo_size(file)
        with _blaming(f"{path}, frame {number}"):
            intrinsics = _intrinsics(frame, width * factor, height * factor)
            images.append(
                ColmapImage(name, cameras.setdefault(intrinsics, len(cameras)), *_pose(frame))
            )
        files[name] = file
    no_points = np.empty((0, 3)), np.empty((0, 3), np.uint8)
    return Model(dict(enumerate(cameras)), images, *no_points), files, factor


def read_seeds(path: Path, table: dict[str, Any]) -> Cloud:
    """The cloud that the file names, or else one that lies beside it."""
    if named := table.get("ply_file_path"):
        with _blaming(f"{path}"):
            name = local_name(path.parent, _text(table, "ply_file_path"))
            found = is_inside(name) and (path.parent / name).is_file()
        if found:
            return read_cloud(path.parent / name)
        warnings.warn(f"{path} names the points {named}, which are not in its folder", stacklevel=3)
    return cloud_among([path.parent], first=_USUAL_SEEDS)


def frame_values(table: Mapping[str, Any], key: str) -> dict[str, str]:
    """By `file_path`, the text that a frame, or else the whole file, has under `key`."""
    frames = (ChainMap(frame, {**table}) for frame in table["frames"] if isinstance(frame, dict))
    pairs = ((frame.get("file_path"), frame.get(key)) for frame in frames)
    return {a: b for a, b in pairs if isinstance(a, str) and isinstance(b, str) and b}


def _parsed(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {_MOST_BYTES >> 20} MiB")
    try:
        table = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from error
    if not (isinstance(table, dict) and isinstance(table.get("frames"), list) and table["frames"]):
        raise ValueError("it has no list of frames")
    return table


def _pose(frame: Mapping[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """World to camera, as a quaternion (wxyz) and a translation."""
    try:
        matrix = np.array(frame.get("transform_matrix"), np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape not in ((4, 4), (3, 4)):
        raise ValueError("transform_matrix must be 3 or 4 rows of 4 numbers")
    if not np.isfinite(matrix).all():
        return (math.nan,) * 4, (math.nan,) * 3
    if matrix[3:, :3].any():
        raise ValueError("the last row of transform_matrix is not 0 0 0 1; is it transposed?")
    axes = matrix[:3, :3] * _FROM_OPENGL
    with np.errstate(all="ignore"):
        axes /= np.linalg.norm(axes, axis=0)  # Blender passes on the scale of the camera's parent
    if not np.allclose(axes.T @ axes, np.eye(3), atol=0.01) or np.linalg.det(axes) < 0:
        raise ValueError("transform_matrix mirrors or shears, and so is not a camera's pose")
    rotation = Rotation.from_matrix(axes.T)
    return tuple(np.roll(rotation.as_quat(), 1)), tuple(-rotation.apply(matrix[:3, 3]))


def _intrinsics(frame: ChainMap[str, Any], width: int, height: int) -> ColmapCamera:
    """`width` and `height` stand in for a size that the file does not give."""
    width, height = round(_number(frame, "w", width)), round(_number(frame, "h", height))
    kind = _camera_model(frame)
    if kind == EQUIRECTANGULAR:
        return ColmapCamera(kind, width, height, (width, height))
    for level in frame.maps:  # a frame's own angle wins over the whole file's focal length
        given = _focal(level, "x", width), _focal(level, "y", height)
        if focals := [focal for focal in given if focal is not None]:
            break
    else:
        raise ValueError("there is no focal length: give fl_x or camera_angle_x")
    params = {"fx": focals[0], "fy": focals[-1]}
    params |= {"cx": _number(frame, "cx", width / 2), "cy": _number(frame, "cy", height / 2)}

    listed = frame.get("distortion_params") or [0] * len(_DISTORTION_PARAMS)
    if not isinstance(listed, list) or len(listed) != len(_DISTORTION_PARAMS):
        raise ValueError(f"distortion_params must be a list of {', '.join(_DISTORTION_PARAMS)}")
    terms = ChainMap(frame, dict(zip(_DISTORTION_PARAMS, listed, strict=True)))
    if kind in _FISHEYE or frame.get("is_fisheye"):
        model = "THIN_PRISM_FISHEYE"  # OpenCV's fisheye, with room for p1 and p2
    elif kind == "FULL_OPENCV" or "k5" in frame:
        model = "FULL_OPENCV"
    else:
        model, params["r8"] = "NERFSTUDIO", _number(terms, "k4", 0)
    names = PARAMETERS[model].split()
    values = tuple(params[name] if name in params else _number(terms, name, 0) for name in names)
    return ColmapCamera(model, width, height, values)


def _camera_model(frame: Mapping[str, Any]) -> str:
    kind = "OPENCV" if frame.get("camera_model") is None else _text(frame, "camera_model")
    kind = kind.strip().upper().replace("PERSPECTIVE", "OPENCV")  # as in nerfstudio's camera paths
    if frame.get("latlong"):
        kind = EQUIRECTANGULAR
    elif frame.get("equirectangular") and kind != EQUIRECTANGULAR:
        kind = "equal-area cylindrical (instant-ngp's `equirectangular`; `latlong` is the usual)"
    elif "ftheta_p0" in frame:
        kind = "f-theta"
    if kind not in (*_PERSPECTIVE, *_FISHEYE, EQUIRECTANGULAR):
        raise ValueError(
            f"the camera model {kind} is not supported, only perspective, fisheye and "
            f"{EQUIRECTANGULAR}"
        )
    return kind


def _focal(table: Mapping[str, Any], axis: str, side: int) -> float | None:
    if table.get(f"fl_{axis}") is not None:
        return _number(table, f"fl_{axis}", 0)
    if table.get(key := f"camera_angle_{axis}") is None:
        return None
    if (angle := _number(table, key, 0)) <= 0 or angle >= math.pi:
        raise ValueError(f"{key} must be in radians, between 0 and pi, not {angle}")
    return side / 2 / math.tan(angle / 2)


def _number(table: Mapping[str, Any], key: str, default: float) -> float:
    value = default if table.get(key) is None else table[key]
    try:
        if not isinstance(value, bool):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{key} must be a finite number, not {value!r:.40}")


def _text(table: Any, key: str) -> str:
    if not (isinstance(table, Mapping) and isinstance(value := table.get(key), str) and value):
        raise ValueError(f"{key} is missing, or is not text")
    return value


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{place}: {error.strerror}") from error
    except (ValueError, ArithmeticError) as error:
        raise InputError(f"{place}: {error}") from error
