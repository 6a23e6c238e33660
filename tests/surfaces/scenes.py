"""Models whose surfaces are known, with captures whose photos are their own renders."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import splatwise
from splatwise import Camera, Splats, Staging
from splatwise.captures.colmap import ColmapCamera, ColmapImage, Model, write_model
from splatwise.captures.staging import staging_of
from splatwise.core.output import GEOREFERENCE, write_json
from splatwise.core.pictures import to_picture, write_png
from tests.viewer.models import globe

CRS, ORIGIN = "EPSG:32633", (512_000.0, 5_400_000.0, 300.0)
MARKER = 3.3, -2.1  # east and north of the origin
BLOCK, BLOCK_SIDE, BLOCK_HEIGHT = (-4.0, 3.0), 3.0, 4.0


def photographed(splats, cameras, folder, georeference=None):
    images = []
    for index, camera in enumerate(cameras):
        picture = to_picture(splatwise.render(splats, camera, planes=["color"]).color)
        write_png(folder / "images" / (name := f"{index:02}.png"), picture)
        x, y, z, w = Rotation.from_matrix(camera.viewmat[:3, :3].numpy()).as_quat()
        images.append(ColmapImage(name, 1, (w, x, y, z), tuple(camera.viewmat[:3, 3].tolist())))
    (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
    lens = ColmapCamera("PINHOLE", camera.width, camera.height, (fx, fy, cx, cy))
    points = splats.means[::20].double().numpy()
    write_model(folder / "sparse/0", Model({1: lens}, images, points, np.zeros_like(points, "u1")))
    if georeference:
        write_json(folder / "sparse/0" / GEOREFERENCE, georeference)
    capture = splatwise.load_capture(folder)
    staging = replace(staging_of(capture), up=splats.staging.up)
    return replace(splats, origin=capture.origin, staging=staging), capture


def ball_scan(folder, flat=False):
    """A unit sphere with x up, seen only from above its equator."""
    eyes = [
        (4 * math.sin(up), 4 * math.cos(up) * math.cos(turn), 4 * math.cos(up) * math.sin(turn))
        for up, turn in zip(np.tile([0.3, 0.6, 1.1], 5), np.arange(15) * math.tau / 15, strict=True)
    ]
    cameras = [Camera.look_at(x, (0, 0, 0), (1, 0, 0), width=96, height=80, fov=0.7) for x in eyes]
    splats = replace(globe(flat=flat), staging=Staging(up=(1.0, 0.0, 0.0)))
    return photographed(splats, cameras, folder)


def ground(x, y):
    return 0.1 * x + 0.05 * y


def field_scan(folder):
    """A slope with a red marker and a floating blue roof, from a flight over its middle."""
    x, y = np.mgrid[-20:20:0.2, -16:16:0.2].reshape(2, -1)
    colors = 0.5 + 0.2 * np.column_stack([np.sin(x), np.sin(1.3 * y), np.sin(x + y)])
    colors += np.random.default_rng(0).uniform(-0.15, 0.15, (len(x), 1))
    means = np.column_stack([x, y, ground(x, y)])
    # Level, and just clear of the slope, whose higher Gaussians would else cover one side of it.
    marked = np.hypot(x - MARKER[0], y - MARKER[1]) < 0.75
    colors[marked], means[marked, 2] = (1, 0, 0), ground(*MARKER) + 0.13
    roofed = np.maximum(abs(x - BLOCK[0]), abs(y - BLOCK[1])) < BLOCK_SIDE / 2
    means = np.vstack([means, means[roofed] + [0, 0, BLOCK_HEIGHT]])
    colors = np.vstack([colors, np.tile([0, 0, 1], (roofed.sum(), 1))])
    tilt = Rotation.align_vectors([[-0.1, -0.05, 1]], [[0, 0, 1]])[0].as_quat()
    splats = Splats(
        means=torch.tensor(means).float(),
        quats=torch.tensor(np.roll(tilt, 1)).float().repeat(len(means), 1),
        log_scales=torch.tensor([0.12, 0.12, 0.005]).log().repeat(len(means), 1),
        opacity_logits=torch.full((len(means),), 3.0),
        sh0=splatwise.rgb_to_sh(torch.tensor(colors).float())[:, None],
        shN=torch.zeros(len(means), 0, 3),
        staging=Staging(up=(0.0, 0.0, 1.0)),
    )
    cameras = [
        Camera.look_at((x, y, 20), (x, y, 0), (0, 1, 0), width=320, height=240, fov=0.75)
        for x in (-6, -2, 2, 6)
        for y in (-4, 0, 4)
    ]
    return photographed(splats, cameras, folder, {"crs": CRS, "origin": ORIGIN})
