import struct

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base, Interop
from PIL.PngImagePlugin import PngInfo

from splatwise import load_capture
from splatwise.captures.photos import read_mask, read_photo
from tests.captures.builders import save_capture
from tests.captures.profiles import (
    ADOBE_RED,
    ADOBE_RGB,
    CMYK,
    DISPLAY_P3,
    LINEAR_GREY,
    P3_RED,
    RED,
    SRGB,
)
from tests.support import require

pytestmark = pytest.mark.filterwarnings("error")


def shown(path, stored, mode="RGB", **options):
    Image.new(mode, (42, 30), stored).save(path, **options)
    return read_photo(path, premultiplied=False)[15, 21].tolist()


def chunks(**contents):
    info = PngInfo()
    for name, data in contents.items():
        info.add(name.encode(), data)
    return info


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
@pytest.mark.parametrize(
    ("profile", "stored"), [(DISPLAY_P3, P3_RED), (ADOBE_RGB, ADOBE_RED)], ids=["P3", "Adobe"]
)
def test_a_profile_is_followed(tmp_path, suffix, profile, stored):
    options = {} if suffix == ".tif" else {"quality": 100}
    color = shown(tmp_path / f"a{suffix}", stored, icc_profile=profile, **options)
    assert color == pytest.approx(RED, abs=3)


def test_a_posed_photo_is_converted_unless_that_is_declined(tmp_path):
    path = save_capture(tmp_path) / "images/a.png"
    shown(path, P3_RED, icc_profile=DISPLAY_P3)
    photo = load_capture(tmp_path, max_size=21).views[0].photo()
    assert photo[5, 5].tolist() == pytest.approx(RED, abs=1)
    assert (read_photo(path, to_srgb=False) == P3_RED).all()


def test_an_srgb_profile_changes_no_pixel(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png", icc_profile=SRGB)
    assert np.array_equal(read_photo(tmp_path / "a.png"), noise)


@pytest.mark.parametrize(
    ("mode", "stored", "profile", "color"),
    [
        ("RGBA", (*P3_RED, 77), DISPLAY_P3, (*RED, 77)),
        ("P", P3_RED, DISPLAY_P3, RED),
        ("L", 128, LINEAR_GREY, (188, 188, 188)),
        ("L", 2, LINEAR_GREY, (22, 22, 22)),
        ("LA", (128, 77), LINEAR_GREY, (188, 188, 188, 77)),
        ("I;16", 128 * 257, LINEAR_GREY, (188, 188, 188)),
        ("CMYK", (255, 0, 0, 0), CMYK, None),
        ("RGB", RED, LINEAR_GREY, RED),  # of other pixels than these
        ("RGB", RED, CMYK, RED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pixel_formats(tmp_path, mode, stored, profile, color):
    found = shown(tmp_path / "a.tif", stored, mode, icc_profile=profile)
    if color is None:  # this press prints cyan as grey
        color = [found[0]] * 3
        assert 100 < found[0] < 130
    assert found == pytest.approx(color, abs=1)


@pytest.mark.parametrize(
    ("contents", "stored", "color"),
    [
        ({"cICP": bytes([12, 13, 0, 1])}, P3_RED, RED),
        ({"cICP": bytes([1, 8, 0, 1])}, (128, 128, 128), (188, 188, 188)),
        ({"cICP": bytes([9, 16, 0, 1])}, (97, 97, 97), (100, 100, 100)),  # a grey card in PQ
        ({"gAMA": struct.pack(">I", 100_000)}, (128, 128, 128), (188, 188, 188)),
        ({"gAMA": struct.pack(">I", 45_455)}, (10, 20, 30), (10, 20, 30)),
        (
            {"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)},
            P3_RED,
            RED,
        ),
        ({"cHRM": bytes(32)}, RED, RED),
    ],
)
def test_a_pngs_chunks_are_followed(tmp_path, contents, stored, color):
    found = shown(tmp_path / "a.png", stored, pnginfo=chunks(**contents))
    assert found == pytest.approx(color, abs=1)


def test_a_pngs_code_points_come_before_its_profile(tmp_path):
    srgb = chunks(cICP=bytes([1, 13, 0, 1]))
    assert shown(tmp_path / "a.png", RED, pnginfo=srgb, icc_profile=DISPLAY_P3) == list(RED)


def test_an_avifs_code_points_are_followed(tmp_path):
    shown(path := tmp_path / "a.avif", P3_RED, quality=100)
    path.write_bytes(path.read_bytes().replace(b"nclx\0\1", b"nclx\0\x0c"))
    assert read_photo(path)[15, 21].tolist() == pytest.approx(RED, abs=3)


@pytest.mark.parametrize(
    "tags", [{"icc_profile": DISPLAY_P3}, {"color_primaries": 12}], ids=["ICC", "nclx"]
)
def test_a_heics_colours_are_followed(tmp_path, tags):
    heif = require("pillow_heif").from_pillow(Image.new("RGB", (64, 64), P3_RED))
    heif.save(tmp_path / "a.heic", quality=95, **tags)
    assert read_photo(tmp_path / "a.heic")[15, 21].tolist() == pytest.approx(RED, abs=3)


def test_a_camera_says_adobe_rgb_in_exif(tmp_path):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ColorSpace: 0xFFFF, IFD.Interop: {Interop.InteropIndex: "R03"}}
    assert shown(tmp_path / "a.jpg", ADOBE_RED, exif=exif) == pytest.approx(RED, abs=3)


def test_a_damaged_profile_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="profile is unusable"):
        assert shown(tmp_path / "a.png", RED, icc_profile=DISPLAY_P3[:150]) == list(RED)


def test_a_mask_is_no_colour(tmp_path):
    levels = np.uint8([[0, 128, 255]])
    Image.fromarray(levels).save(tmp_path / "a.png", icc_profile=LINEAR_GREY)
    assert np.array_equal(read_mask(tmp_path / "a.png")[..., 0], levels)
