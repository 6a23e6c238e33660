import struct
import sys
import zlib
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image, ImageOps

from splatwise.captures import load_capture
from splatwise.captures.colmap import ColmapCamera
from splatwise.captures.photos import bounded, is_whole, photo_axes, photo_size, read_photo, resize
from splatwise.core.errors import InputError
from tests.captures.builders import jpeg_claiming, save_capture, small_model, turned
from tests.support import require

NOISE = np.random.default_rng(0).integers(0, 256, (30, 42, 3), np.uint8)


def loaded(root, image, kind="PNG", **options):
    image.save(save_capture(root) / "images/a.png", kind, **options)
    return load_capture(root).views[0].photo().numpy()


def test_a_pinhole_photo_is_untouched(tmp_path):
    assert np.array_equal(loaded(tmp_path, Image.fromarray(NOISE)), NOISE)


def test_a_photo_with_its_alpha_is_the_files_own(tmp_path):
    stored = np.dstack([NOISE, NOISE[::-1, :, 0]])
    loaded(tmp_path, Image.fromarray(stored))
    assert np.array_equal(load_capture(tmp_path).views[0].photo(alpha=True), stored)


@pytest.mark.parametrize("lens", [None, ColmapCamera("SIMPLE_RADIAL", 42, 30, (40, 21, 15, 0.1))])
def test_alpha_is_resampled_without_the_hidden_colour_bleeding_in(tmp_path, lens):
    model = small_model(["a.png", "b.png"])
    save_capture(
        tmp_path, replace(model, cameras=dict.fromkeys(model.cameras, lens)) if lens else model
    )
    stored = np.full((30, 42, 4), (200, 100, 0, 128), np.uint8)
    stored[:, 21:] = (0, 0, 255, 0)
    Image.fromarray(stored).save(tmp_path / "images/a.png")
    cut_out, opaque = load_capture(tmp_path, max_size=28).views
    assert (cut_out.lens is None) == (lens is None)

    photo = cut_out.photo(alpha=True).numpy()
    assert np.abs(photo[:, :8] - np.array([200, 100, 0, 128])).max() <= 1
    assert not photo[:, -8:, 3].any()
    assert not photo[..., 2].any()
    assert np.abs(photo[..., :3] * (photo[..., 3:] / 255) - cut_out.photo().numpy()).max() <= 1
    assert np.array_equal(opaque.photo(alpha=True)[..., :3], opaque.photo())
    assert (opaque.photo(alpha=True)[..., 3] == 255).all()


@pytest.mark.parametrize("orientation", [3, 6])
def test_exif_rotation_is_ignored(tmp_path, orientation):
    image = Image.fromarray(NOISE)
    assert np.array_equal(
        loaded(tmp_path, image, "JPEG", exif=turned(orientation)), loaded(tmp_path, image, "JPEG")
    )


@pytest.mark.parametrize("orientation", [6, 8])
def test_exif_rotation_is_followed_if_only_that_fits_the_camera(tmp_path, orientation):
    stored = Image.fromarray(np.rot90(NOISE, 1 if orientation == 6 else -1))
    assert np.array_equal(loaded(tmp_path, stored, exif=turned(orientation)), NOISE)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_has_its_axes_and_shrinks_upright(tmp_path, orientation):
    y, x = np.mgrid[:61, :85]  # odd, so that a JPEG's own halving does not divide them
    path = tmp_path / "a.jpg"
    ramps = Image.fromarray(np.dstack([3 * x, 3 * y, 0 * x]).astype(np.uint8))
    ramps.save(path, quality=100, subsampling=0, exif=turned(orientation))
    shown = np.array(ImageOps.exif_transpose(Image.open(path)))
    steps = (shown[[20, 30], [30, 20], :2].astype(int) - shown[20, 20, :2]) / 30
    assert np.array_equal(steps.round(), photo_axes(path))

    size = bounded(photo_size(path, upright=True), 20)
    small = read_photo(path, upright=True, size=size)
    assert np.abs(small.astype(int) - resize(shown, size)).mean() < 0.5


@pytest.mark.parametrize(
    ("mode", "stored", "rgb"),
    [
        ("RGBA", (200, 100, 50, 128), (100, 50, 25)),
        ("RGBA", (200, 100, 50, 0), (0, 0, 0)),
        ("LA", (200, 128), (100, 100, 100)),
        ("L", 77, (77, 77, 77)),
        ("1", 1, (255, 255, 255)),
        ("I;16", 77 * 257, (77, 77, 77)),
        ("P", (200, 100, 50), (200, 100, 50)),
    ],
)
def test_pixel_formats(tmp_path, mode, stored, rgb):
    assert (loaded(tmp_path, Image.new(mode, (42, 30), stored)) == rgb).all()


def png_of_16_bits(pixels):
    """Pillow does not write these in colour."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 16, {3: 2, 4: 6}[channels])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("levels", "rgb"), [((200, 100, 50), (200, 100, 50)), ((200, 100, 50, 128), (100, 50, 25))]
)
def test_16_bit_colour(tmp_path, levels, rgb):
    pixels = np.tile(257 * np.array(levels), (30, 42, 1))
    (save_capture(tmp_path) / "images/a.png").write_bytes(png_of_16_bits(pixels))
    assert (load_capture(tmp_path).views[0].photo().numpy() == rgb).all()


@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixels_are_within_the_limit(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(jpeg_claiming(16_320, 12_240) + bytes(20_000))
    assert photo_size(path) == (16_320, 12_240)
    path.write_bytes(jpeg_claiming(16_320, 16_320))
    with pytest.raises(InputError, match=r"a\.jpg.*limit of 250,000,000 pixels"):
        photo_size(path)


def test_postscript_is_no_photo(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(InputError, match="is not JPEG, PNG"):
        photo_size(tmp_path / "a.jpg")


def test_a_transparent_palette_entry_is_black(tmp_path):
    assert not loaded(tmp_path, Image.new("P", (42, 30), (200, 100, 50)), transparency=0).any()


def test_floating_point_pixels_are_refused(tmp_path):
    with pytest.raises(InputError, match="floating point"):
        loaded(tmp_path, Image.new("F", (42, 30), 0.5), "TIFF")


@pytest.mark.parametrize("length", [0, 2000])
def test_a_truncated_photo_is_named(tmp_path, length):
    loaded(tmp_path, Image.fromarray(NOISE))
    path = tmp_path / "images/a.png"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"a\.png: cannot read"):
        read_photo(path)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".jpg", {"progressive": True}), (".jpg", {"restart_marker_blocks": 1})]
    + [(suffix, {}) for suffix in (".jpg", ".png", ".tif", ".webp", ".bmp", ".avif")],
)
def test_a_photo_that_stops_short_is_not_whole(tmp_path, suffix, options):
    Image.fromarray(NOISE).save(path := tmp_path / f"a{suffix}", **options)
    assert is_whole(path)
    data = path.read_bytes()
    for length in (0, 20, len(data) * 3 // 4):
        path.write_bytes(data[:length])
        assert not is_whole(path)


def test_only_a_jpegs_own_end_counts(tmp_path, monkeypatch):
    thumbnail = b"Exif\0\0" + jpeg_claiming(8, 8)
    Image.fromarray(NOISE).save(path := tmp_path / "a.jpg", exif=thumbnail, progressive=True)
    data = path.read_bytes()
    for rest in (b"", bytes(9000)):  # a copy that stopped may have its full length
        path.write_bytes(data[:-200] + rest)
        assert not is_whole(path)

    monkeypatch.delattr("PIL.ImageFile.ImageFile.load")  # a sound photo is not decoded
    for rest in (b"", bytes(9000), b"\0\0\0\x18ftypmp42" + NOISE.tobytes()):  # a motion photo
        path.write_bytes(data + rest)
        assert is_whole(path)


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_heic_is_read_upright_by_any_name(tmp_path, name, monkeypatch):
    heif, path = require("pillow_heif"), tmp_path / name
    ramp = np.dstack([*np.mgrid[:64, :80] * 3, np.zeros((64, 80))]).astype(np.uint8)
    heif.from_pillow(Image.fromarray(ramp)).save(path, quality=95, exif=turned(6).tobytes())
    assert is_whole(path)
    assert photo_size(path, upright=True) == (64, 80)
    assert np.abs(read_photo(path, upright=True) - np.rot90(ramp, -1).astype(int)).mean() < 2

    (cut := tmp_path / "cut.heic").write_bytes(path.read_bytes()[:-100])
    assert not is_whole(cut)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"pip install 'splatwise\[heic\]'"):
        read_photo(path)


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ("PIL.ImageFile.ImageFile.load", MemoryError),
        ("splatwise.captures.photos._turned", KeyError),
    ],
)
def test_a_lack_of_memory_or_a_bug_is_not_called_damage(tmp_path, monkeypatch, where, error):
    Image.fromarray(NOISE).save(tmp_path / "a.png")
    monkeypatch.setattr(where, Mock(side_effect=error))
    with pytest.raises(error):
        read_photo(tmp_path / "a.png", size=(8, 8))
