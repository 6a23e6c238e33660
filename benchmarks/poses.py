"""Pose a video of a long walk down a mottled corridor, and compare the poses with the truth."""

import tempfile
import time
from pathlib import Path

import av
import numpy as np
import tyro
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from splatwise import cli, load_capture

Array = NDArray[np.float64]

SIZE, FOCAL = (320, 240), 260  # pixels
RATE, SPEED = 8, 0.8  # frames and metres a second
SHOT = 2  # frames of video for each that is posed
HALF_SIDES = np.array([[2.0], [1.3]])  # the corridor's width and height; it runs along z
OCTAVES = {2.1: 45, 5.3: 55, 11.7: 55}  # grey levels, by cells to the metre
HAZE = 9.0  # metres, beyond which the mottle would be finer than a pixel


def main(frames: tuple[int, ...] = (100, 1000)) -> None:
    """Print a Markdown table. Errors are medians, after the best similarity.

    Args:
        frames: How many to pose in each run. The walk is longer in proportion.
    """
    print("| Frames | Posed | Walk, m | Seconds | A frame, ms | Error, cm | Error, degrees |")
    print("|---" * 7 + "|")
    for count in frames:
        rotations, eyes = walk(SHOT * count)
        with tempfile.TemporaryDirectory() as folder:
            film(video := Path(folder, "walk.mp4"), rotations, eyes)
            out, start = Path(folder, "out"), time.perf_counter()
            if status := cli.main(["poses", str(video), "-o", str(out), "--frames", str(count)]):
                raise SystemExit(status)
            seconds, views = time.perf_counter() - start, load_capture(out).views
        shot = [int(Path(view.name).stem.removeprefix("frame_")) for view in views]
        poses = np.linalg.inv([view.camera.viewmat.double().numpy() for view in views])
        metres, degrees = errors(poses, rotations[shot], eyes[shot])
        print(
            f"| {count:,} | {len(views):,} | {eyes[-1, 2]:.0f} | {seconds:.1f} "
            f"| {1000 * seconds / count:.0f} | {100 * metres:.1f} | {degrees:.2f} |",
            flush=True,
        )


def walk(count: int) -> tuple[Rotation, Array]:
    """Camera-to-world rotations and positions: weaving, and looking about along one wall."""
    t = np.arange(count) / RATE
    angles = [50 + 20 * np.sin(0.5 * t), 8 * np.sin(0.8 * t), 3 * np.sin(1.9 * t)]
    eyes = [0.6 * np.sin(0.37 * t) - 0.8, 0.2 * np.sin(1.1 * t), SPEED * t]
    return Rotation.from_euler("YXZ", np.transpose(angles), degrees=True), np.transpose(eyes)


def film(path: Path, rotations: Rotation, eyes: Array) -> None:
    width, height = SIZE
    rows, columns = np.mgrid[:height, :width].reshape(2, -1) + 0.5
    rays = np.stack([columns - width / 2, rows - height / 2, np.full_like(rows, FOCAL)])
    rays /= np.linalg.norm(rays, axis=0)
    cells = round(max(OCTAVES) * (eyes[-1, 2] + 2 * HAZE))  # so that no wall looks like another
    noise = np.random.default_rng(0).uniform(-1, 1, (len(OCTAVES), 64, 32, cells))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"crf": "18", "preset": "ultrafast"})
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = SIZE
        for turn, eye in zip(rotations.as_matrix(), eyes, strict=True):
            grey = shade(noise, eye[:, None], turn @ rays).reshape(height, width)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, "gray")))
        container.mux(stream.encode())


def shade(noise: Array, eye: Array, rays: Array) -> NDArray[np.uint8]:
    """The grey level that each of the unit `rays` [3, N] meets."""
    with np.errstate(divide="ignore"):
        reach = ((np.copysign(HALF_SIDES, rays[:2]) - eye[:2]) / rays[:2]).min(axis=0)
    hits = eye + np.minimum(reach, HAZE) * rays
    mottle = sum(
        levels * map_coordinates(octave, cells * hits, order=1, mode="grid-wrap")
        for octave, (cells, levels) in zip(noise, OCTAVES.items(), strict=True)
    )
    clear = np.clip(2 - 2 * reach / HAZE, 0, 1)
    return np.asarray(np.clip(128 + clear * mottle, 0, 255), np.uint8)


def errors(poses: Array, rotations: Rotation, eyes: Array) -> tuple[float, float]:
    """In metres and degrees. The turn is found from rotations, as the path is nearly a line."""
    turns = rotations * Rotation.from_matrix(poses[:, :3, :3]).inv()
    found, true = (x - x.mean(axis=0) for x in (turns.mean().apply(poses[:, :3, 3]), eyes))
    misses = found * (found * true).sum() / np.square(found).sum() - true
    angles = np.degrees((turns * turns.mean().inv()).magnitude())
    return float(np.median(np.linalg.norm(misses, axis=1))), float(np.median(angles))


if __name__ == "__main__":
    tyro.cli(main)
