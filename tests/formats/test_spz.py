import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import splatwise
from splatwise import InputError, load
from tests.formats.models import KINDS, STAGING, SURVEY, discs, picture, scene

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def by_hand(version=2, flags=0, records=b""):
    """One Gaussian of degree 1 at (1, -2, 3), with its own x axis along the file's y."""
    header = struct.pack("<4sIIBBBB", b"NGSP", version, 1, 1, 8, flags, 0)
    position = b"".join((256 * x).to_bytes(3, "little", signed=True) for x in (1, -2, 3))
    quarter_turn = bytes([128, 128, 218]) if version == 2 else struct.pack("<I", 3 << 30 | 511)
    body = position + bytes([51, 255, 0, 128, 160, 144, 128]) + quarter_turn + bytes([192] * 9)
    return gzip.compress(header + body + records)


@pytest.mark.parametrize("version", [2, 3])
def test_the_layout_and_axes_are_the_specifications(tmp_path, version):
    (path := tmp_path / "a.spz").write_bytes(by_hand(version, flags=1))
    splats = load(path)
    assert splats.staging.antialiased
    assert splats.means.tolist() == [[1, 2, -3]]
    assert splats.log_scales.tolist() == [[0, -1, -2]]
    assert splats.shN[0, :, 0].tolist() == [-0.5, -0.5, 0.5]  # y, z and x
    assert_close(splats.opacity_logits.sigmoid(), torch.tensor([0.2]))
    assert_close(splats.sh0[0, 0, :2], torch.tensor([0.5, -0.5]) / 0.15)
    covariance, _ = splatwise.quat_scale_to_covar_preci(splats.quats, splats.log_scales.exp())
    assert_close(covariance[0].diagonal().log(), torch.tensor([-2.0, 0, -4]), rtol=0, atol=0.01)


@pytest.mark.parametrize(
    ("number", "want"),
    [(0, [1, 2, -3]), (6, [1, -2, 3]), (7, [-1, 2, 3]), (8, [1, 2, 3]), (12, [1, -3, -2])],
    ids=["unspecified", "RDF", "LUF", "RUF", "RFU"],
)
def test_a_record_of_other_axes_is_honoured(tmp_path, number, want):
    records = struct.pack("<II3s", 0x1234_0001, 3, b"abc") + struct.pack(
        "<III", 0xADBE0003, 4, number
    )
    (path := tmp_path / "a.spz").write_bytes(by_hand(flags=2, records=records))
    assert load(path).means.tolist() == [want]


def test_our_record_is_written_only_where_it_is_needed(tmp_path):
    staged = replace(scene(degree=0), staging=STAGING)
    surveyed = replace(staged, origin=SURVEY)
    for splats, flags in ((staged, 1), (surveyed, 3), (discs(staged), 3)):
        assert KINDS["spz"].write(tmp_path, splats).read_bytes()[14] == flags
    with pytest.warns(UserWarning, match="origin"):
        data = gzip.decompress(KINDS["spz3"].write(tmp_path, surveyed).read_bytes())
    assert (data[14], len(data)) == (1, 16 + 20 * len(staged))


def test_our_record_after_the_streams_of_version_3_is_still_read(tmp_path):
    text = b'{"origin": [5e6, 1.5, 0], "up": [0, 0, 1], "discs": [1]}'
    record = struct.pack("<II", 0x5357_0001, len(text)) + text
    (path := tmp_path / "a.spz").write_bytes(by_hand(3, flags=2, records=record))
    splats = load(path)
    assert (splats.origin, splats.staging.up, splats.flat) == ((5e6, 1.5, 0), (0, 0, 1), True)


def test_sparks_levels_of_detail_are_warned_of(tmp_path):
    (path := tmp_path / "a.spz").write_bytes(by_hand(3, flags=128, records=bytes(6)))
    with pytest.warns(UserWarning, match="levels of detail"):
        load(path)


def test_the_versions_written(tmp_path):
    assert KINDS["spz"].write(tmp_path, scene()).read_bytes()[:8] == b"NGSP\4\0\0\0"
    assert (
        gzip.decompress(KINDS["spz3"].write(tmp_path, scene()).read_bytes())[:8] == b"NGSP\3\0\0\0"
    )


@pytest.mark.parametrize("factor", [0.005, 2500])
def test_the_fixed_point_follows_the_model(tmp_path, factor):
    splats = scene().transformed(factor * np.eye(3))
    got = load(KINDS["spz"].write(tmp_path, splats)).transformed(np.eye(3) / factor)
    assert splatwise.psnr(picture(got), picture(scene())) > 38


def test_what_is_out_of_range_is_said(tmp_path):
    with pytest.warns(UserWarning, match="change size"):
        KINDS["spz"].write(tmp_path, scene().transformed(1e-4 * np.eye(3)))
    with pytest.warns(UserWarning, match="rounds positions to 0.25"):
        KINDS["spz"].write(tmp_path, replace(scene(), means=scene().means + 2e6))
    with pytest.raises(InputError, match="coordinates up to 8,388,607"):
        KINDS["spz"].write(tmp_path, replace(scene(), means=scene().means + 1e7))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not an SPZ"),
        (by_hand(version=1), "SPZ version 1"),
        (gzip.decompress(by_hand())[:-1], "truncated"),
        (by_hand()[:-8] + bytes(8), "CRC"),
        (by_hand(flags=2, records=struct.pack("<III", 0xADBE0003, 4, 17)), "number 17"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_named(tmp_path, data, message):
    (path := tmp_path / "a.spz").write_bytes(data)
    with pytest.raises(InputError, match=rf"a\.spz: .*{message}"):
        load(path)
