import numpy as np
import pytest
from PIL import ExifTags, Image

from splatwise.captures.photos import photo_tags, photo_xmp, read_photo
from splatwise.sfm.stills import camera_of, copy_still, still_names
from tests.captures.builders import turned
from tests.captures.profiles import DISPLAY_P3, P3_RED, RED
from tests.support import require, shared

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


@pytest.mark.parametrize("longest", [80, 40])
def test_a_copy_shows_the_photos_colours(tmp_path, longest):
    Image.new("RGB", (80, 60), P3_RED).save(tmp_path / "a.jpg", icc_profile=DISPLAY_P3)
    copy_still(tmp_path / "a.jpg", tmp_path / "copy.jpg", longest)
    assert np.abs(read_photo(tmp_path / "copy.jpg") - np.array(RED)).max() <= 3


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_xmp_is_kept_but_turns_nothing_again(tmp_path, suffix):
    xmp = b'<x tiff:Orientation="%d" drone-dji:GimbalPitchDegree="-90"/>'
    Image.fromarray(RAMP).save(tmp_path / "a.jpg", exif=turned(6), xmp=xmp % 6)
    copy_still(tmp_path / "a.jpg", tmp_path / f"copy{suffix}", 40)
    assert photo_xmp(tmp_path / f"copy{suffix}") == xmp % 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("pug", (400, 300)), ("arrow", (300, 400))])
def test_an_iphones_heic_keeps_its_lens_and_place(tmp_path, name, size):
    require("pillow_heif")
    photo, copy = shared(f"data/photos/{name}.heic"), tmp_path / "copy.jpg"
    copy_still(photo, copy, 400)
    assert camera_of(copy) == (size, *camera_of(photo)[1:])
    assert "None" not in camera_of(copy)
    place, kept = (photo_tags(path).get_ifd(ExifTags.IFD.GPSInfo) for path in (photo, copy))
    assert kept.get(ExifTags.GPS.GPSLatitude) == place.get(ExifTags.GPS.GPSLatitude)


def test_names_stay_apart(tmp_path):
    photos = [tmp_path / name for name in ("a.tif", "a.png", "left/é 1.JPG", "b.webp")]
    assert still_names(tmp_path, photos) == ["a.png.png", "a.png", "left/é 1.JPG", "b.png"]


def test_photos_share_a_camera_only_at_one_zoom(tmp_path):
    focals = {"a.jpg": 26, "b.jpg": 26, "c.jpg": 13}
    a, b, c = (camera_of(from_phone(tmp_path / name, focal=f)) for name, f in focals.items())
    assert a == b != c
