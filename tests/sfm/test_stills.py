import numpy as np
import pytest
from PIL import ExifTags, Image

from splatwise.captures.photos import photo_tags, read_photo
from splatwise.sfm.stills import camera_of, copy_still, still_names
from tests.captures.builders import turned

RAMP = np.dstack([*np.mgrid[:60, :80] * 3, np.zeros((60, 80))]).astype(np.uint8)


def from_phone(path, orientation=1, focal=26):
    exif = turned(orientation)
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = focal
    Image.fromarray(RAMP).save(path, quality=98, exif=exif)
    return path


def test_an_upright_jpeg_is_copied_and_any_other_is_turned_and_shrunk(tmp_path):
    copy = tmp_path / "copies/a.jpg"
    copy_still(from_phone(tmp_path / "a.jpg"), copy, 80)
    assert copy.read_bytes() == (tmp_path / "a.jpg").read_bytes()
    copy_still(from_phone(tmp_path / "a.jpg", orientation=6), copy, 40)
    want = np.rot90(RAMP.reshape(30, 2, 40, 2, 3).mean(axis=(1, 3)), -1)
    assert np.abs(read_photo(copy) - want).mean() < 1.5
    assert ExifTags.Base.Orientation not in photo_tags(copy)
    assert photo_tags(copy).get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] == 26


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_other_formats_are_turned_once(tmp_path, suffix):
    Image.fromarray(RAMP).save(tmp_path / f"a{suffix}", exif=turned(6), lossless=True)
    copy_still(tmp_path / f"a{suffix}", tmp_path / "copy.png", 80)
    assert np.array_equal(read_photo(tmp_path / "copy.png"), np.rot90(RAMP, -1))


def test_damaged_tags_count_as_none(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.jpg", exif=b"Exif\0\0garbage, not TIFF")
    copy_still(tmp_path / "a.jpg", tmp_path / "copy.jpg", 40)
    assert read_photo(tmp_path / "copy.jpg").shape == (30, 40, 3)


def test_alpha_survives_a_copy(tmp_path):
    Image.new("RGBA", (8, 6), (200, 100, 50, 128)).save(tmp_path / "a.tif")
    copy_still(tmp_path / "a.tif", tmp_path / "a.png", 80)
    assert np.array_equal(read_photo(tmp_path / "a.png"), read_photo(tmp_path / "a.tif"))


def test_names_stay_apart(tmp_path):
    photos = [tmp_path / name for name in ("a.tif", "a.png", "left/é 1.JPG", "b.webp")]
    assert still_names(tmp_path, photos) == ["a.png.png", "a.png", "left/é 1.JPG", "b.png"]


def test_photos_share_a_camera_only_at_one_zoom(tmp_path):
    focals = {"a.jpg": 26, "b.jpg": 26, "c.jpg": 13}
    a, b, c = (camera_of(from_phone(tmp_path / name, focal=f)) for name, f in focals.items())
    assert a == b != c
