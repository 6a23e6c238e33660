"""`splatwise fit-image`."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from splatwise.training.image_fit import ImageFit
from tests.cli.running import contents, splatwise
from tests.scenes import Dice
from tests.support import require


@pytest.fixture
def picture(tmp_path):
    blobs = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(blobs).resize((40, 30)).save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


def psnr_of(result, picture):
    got, wanted = (np.asarray(Image.open(path), float) / 255 for path in (result, picture))
    return -10 * np.log10(np.square(got - wanted).mean())


def test_the_result_its_score_and_a_film_are_written_once(picture, tmp_path):
    folder = tmp_path / "fit"
    assert splatwise("fit-image", picture, "-o", folder, "--steps", 150) == 0
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics["psnr"] == pytest.approx(psnr_of(folder / "fit.png", picture), abs=0.01)
    assert metrics["psnr"] > 30
    with Image.open(folder / "fitting.webp") as film:
        assert film.n_frames > 10

    before = contents(folder)
    assert splatwise("fit-image", picture, "-o", folder) == 1
    assert contents(folder) == before


def test_every_parameter_is_free():
    fit = ImageFit(Dice(0).uniform(0, 256, 12, 16, 3).byte(), 30, 5, 0)
    before = fit.model.splats()
    for step in range(5):
        fit.step(step)
    for name in ("means", "quats", "log_scales", "opacity_logits", "sh0"):
        assert (getattr(fit.model.splats(), name) != getattr(before, name)).any(0).all()


@pytest.mark.parametrize(("max_size", "size"), [(20, (15, 20)), (1, (1, 1))])
def test_a_phone_photo_is_stood_upright_and_shrunk(tmp_path, max_size, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (40, 30), 90).save(tmp_path / "photo.jpg", exif=exif)
    flags = ["-o", tmp_path, "--steps", 2, "--max-size", max_size]
    assert splatwise("fit-image", tmp_path / "photo.jpg", *flags) == 0
    with Image.open(tmp_path / "fit.png") as result:
        assert result.size == size


@pytest.mark.slow
def test_the_astronaut_passes_35_db(tmp_path):
    Image.fromarray(require("skimage.data").astronaut()).save(tmp_path / "astronaut.png")
    flags = ["-o", tmp_path, "--gaussians", 50_000]
    assert splatwise("fit-image", tmp_path / "astronaut.png", *flags) == 0
    assert psnr_of(tmp_path / "fit.png", tmp_path / "astronaut.png") > 35
