import struct

import numpy as np
import pytest
from PIL import Image

from splatwise.captures.footage import Footage
from splatwise.core.errors import InputError
from splatwise.sfm.spherical import check_stills, lens_of
from tests.sfm.footage import save_video

ATTRIBUTE = b'<rdf:Description GPano:ProjectionType="equirectangular"/>'
ELEMENT = b"<GPano:ProjectionType>equirectangular</GPano:ProjectionType>"


def photo(path, xmp, size=(64, 32)):
    Image.new("RGB", size).save(path, xmp=xmp)
    return path


def mark_as_spherical(path):
    """Add Google's spherical video box to the track of an MP4 file that ends with its `moov`."""
    tags = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "test"}
    tags["ProjectionType"] = "equirectangular"
    xml = "".join(f"<GSpherical:{key}>{value}</GSpherical:{key}>" for key, value in tags.items())
    body = b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    box, data = struct.pack(">I", len(body) + 4) + body, bytearray(path.read_bytes())
    for name in (b"moov", b"trak"):
        start = data.rindex(name) - 4
        (length,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, length + len(box))
    path.write_bytes(data[: start + length] + box + data[start + length :])


@pytest.mark.parametrize(
    ("xmp", "size", "lens"),
    [
        (ATTRIBUTE, (64, 32), "equirectangular"),
        (ELEMENT, (64, 32), "equirectangular"),
        (ATTRIBUTE, (96, 32), "perspective"),
        (ATTRIBUTE.replace(b"equirectangular", b"cylindrical"), (64, 32), "perspective"),
        (b"", (64, 32), "perspective"),
    ],
)
def test_photo_spheres_are_known_by_their_xmp(tmp_path, xmp, size, lens):
    photos = [photo(tmp_path / "a.jpg", ATTRIBUTE), photo(tmp_path / "b.jpg", xmp, size)]
    (damaged := tmp_path / "c.jpg").write_bytes(b"no photo")
    assert lens_of(Footage([damaged, *photos])) == lens


def test_a_360_video_is_known_by_its_metadata(tmp_path):
    video = save_video(tmp_path / "a.mp4", np.full((3, 32, 64, 3), 0.5))
    assert lens_of(Footage([], [video])) == "perspective"
    mark_as_spherical(video)
    assert lens_of(Footage([], [video])) == "equirectangular"


def test_a_still_that_is_no_whole_panorama_is_refused(tmp_path):
    photo(tmp_path / "a.jpg", b"")
    photo(tmp_path / "b.jpg", b"", (64, 48))
    check_stills("perspective", tmp_path, [["a.jpg"], ["b.jpg"]])
    with pytest.raises(InputError, match=r"^b\.jpg is 64x48, but an equirectangular panorama"):
        check_stills("equirectangular", tmp_path, [["a.jpg"], ["b.jpg"]])
