"""Awkward captures all the way from the disk through training."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splatwise import TrainConfig, Trainer, load_capture, save
from splatwise.captures.colmap import ColmapCamera, read_model, write_model
from tests.captures.builders import save_capture, small_model
from tests.captures.test_lens import HEIGHT, LENSES, WIDE_LENSES, WIDTH
from tests.cli.running import splatwise
from tests.formats.models import SURVEY
from tests.training.captures import save_tiny_capture

CONFIG = TrainConfig(steps=40, eval=True)


def trained(folder):
    """The model and its held-out PSNR."""
    trainer = Trainer(load_capture(folder), CONFIG)
    return trainer.train(), trainer.evaluate()["psnr"]


@pytest.mark.filterwarnings("ignore:.*wide fisheye")
def test_every_lens_trains_in_one_capture(tmp_path):
    lenses = [ColmapCamera(name, WIDTH, HEIGHT, params) for name, params in LENSES + WIDE_LENSES]
    model = small_model([f"{index:02}.png" for index in range(len(lenses))])
    images = [replace(image, camera_id=index) for index, image in enumerate(model.images)]
    save_capture(tmp_path, replace(model, cameras=dict(enumerate(lenses)), images=images))
    capture, reports = load_capture(tmp_path, max_size=32), []
    Trainer(capture, TrainConfig(steps=2 * len(lenses))).train(reports.append)
    first, second = np.reshape([report.loss for report in reports], (2, -1)).mean(axis=1)
    assert second < 0.99 * first  # pass over the photos
    assert not any(report.not_finite for report in reports)


def resize_some(folder, model):
    for index, path in enumerate(sorted(folder.glob("images/*"))):
        with Image.open(path) as photo:
            photo.resize([(32, 24), (24, 18), (43, 32)][index % 3]).save(path)


def keep_points(rows):
    def keep(folder, model):
        model = replace(model, points=model.points[rows], colors=model.colors[rows])
        write_model(folder / "sparse/0", model)

    return keep


@pytest.mark.filterwarnings("ignore:.*(lacks 1 of|too few distinct)")
@pytest.mark.parametrize(
    "bend",
    [
        resize_some,
        lambda folder, model: (folder / "images" / model.images[3].name).unlink(),
        keep_points([]),
        keep_points([0] * 9),
    ],
    ids=["several sizes", "a missing photo", "no points", "coincident points"],
)
def test_the_held_out_photos_improve(tmp_path, bend):
    bend(save_tiny_capture(tmp_path), read_model(tmp_path))
    trainer = Trainer(load_capture(tmp_path), CONFIG)
    before = trainer.evaluate()["psnr"]
    trainer.train()
    assert trainer.evaluate()["psnr"] > before + 1


@pytest.fixture(scope="module")
def plain_psnr(tmp_path_factory):
    return trained(save_tiny_capture(tmp_path_factory.mktemp("plain")))[1]


@pytest.mark.parametrize(("unit", "shift"), [(1, SURVEY), (1e-3, (0, 0, 0)), (1e3, (0, 0, 0))])
def test_any_unit_and_place_gives_the_plain_scenes_quality(tmp_path, plain_psnr, unit, shift):
    model = read_model(save_tiny_capture(tmp_path))

    def placed(image):
        turned = Rotation.from_quat(np.roll(image.quat, -1)).apply(shift)
        return replace(image, translation=tuple(unit * np.array(image.translation) - turned))

    model = replace(model, images=[*map(placed, model.images)], points=unit * model.points + shift)
    write_model(tmp_path / "sparse/0", model)
    splats, psnr = trained(tmp_path)
    assert psnr == pytest.approx(plain_psnr, abs=0.1)
    for name in ("model.ply", "model.sog", "model.glb"):
        save(tmp_path / name, splats)
        output = tmp_path / f"{name} scores"
        assert splatwise("eval", tmp_path / name, tmp_path, "-o", output) == 0
        scores = json.loads((output / "metrics.json").read_text())
        assert scores["psnr"] == pytest.approx(plain_psnr, abs=0.1)
