"""Whatever is done to a splat file, it loads or is refused by name."""

import errno
import gzip
import io
import json
import os
import struct
from functools import partial
from random import Random
from unittest.mock import Mock
from zipfile import ZipFile

import numpy as np
import pytest
import torch

from splatwise import load
from splatwise.cli.info import info
from splatwise.formats.ply_table import read_table
from tests.formats.models import KINDS, assert_same, sample, zipped
from tests.fuzzing import ROUNDS, WARNINGS, fuzz, mangled, misshapen, refusal, reworded

pytestmark = WARNINGS


def use(path):
    splats = load(path)
    assert splats.means.isfinite().all()
    assert len({len(splats), len(splats.quats), len(splats.sh0), len(splats.shN)}) == 1
    info(path)


def share_refused(path, damage, files=None, rounds=ROUNDS):
    return fuzz(files or [path], damage, Random(0), partial(use, path), path.parent, rounds)


@pytest.mark.parametrize("name", KINDS)
def test_mangled_bytes(tmp_path, name):
    path = sample(tmp_path, name)
    files = sorted(file for file in tmp_path.rglob("*") if file.is_file())
    assert share_refused(path, mangled, files) > 0.1


def failing_with(monkeypatch, error):
    def fail(*_, **__):
        raise error

    for reader in ("ply", "compressed_ply", "npz", "gltf", "splat", "spz", "sog_reader"):
        monkeypatch.setattr(f"splatwise.formats.{reader}.from_arrays", fail)
    monkeypatch.setattr("splatwise.compression.codecs._restore", fail)


@pytest.mark.parametrize("name", KINDS)
def test_a_readers_own_bug_is_not_blamed_on_the_file(tmp_path, monkeypatch, name):
    path = sample(tmp_path, name)
    for kind in (ValueError, TypeError, KeyError, IndexError, AttributeError, RuntimeError):
        failing_with(monkeypatch, bug := kind("a bug"))
        with pytest.raises(kind) as caught:
            load(path)
        assert caught.value is bug


@pytest.mark.parametrize("name", KINDS)
def test_a_lack_of_memory_is_called_that(tmp_path, monkeypatch, name):
    path = sample(tmp_path, name)
    with pytest.raises(RuntimeError) as torchs:
        torch.empty(2**60, dtype=torch.uint8)
    for error in (MemoryError(), OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)), torchs.value):
        failing_with(monkeypatch, error)
        with pytest.raises(MemoryError, match=f"{path.name}.*not enough memory"):
            load(path)


def test_nor_is_a_decoders_lack_of_memory_damage(tmp_path, monkeypatch):
    path = sample(tmp_path, "sog")
    monkeypatch.setattr("PIL.Image.open", Mock(side_effect=OSError("out of memory when reading")))
    with pytest.raises(MemoryError, match=r"model\.sog"):
        load(path)


def in_gzip(data, dice):
    return gzip.compress(mangled(gzip.decompress(data), dice))


def in_zip(data, dice):
    with ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = dice.choice([*members])
    return zipped(members | {name: mangled(members[name], dice)})


def in_glb(data, dice):
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    text = misshapen(data[20:end], dice)
    lengths = struct.pack("<II", 20 + len(text) + len(data) - end, len(text))
    return data[:8] + lengths + b"JSON" + text + data[end:]


def in_header(data, dice):
    header, end, body = data.partition(b"end_header\n")
    return reworded(header, dice) + end + body


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("spz3", in_gzip),
        ("sog", in_zip),
        ("npz", in_zip),
        ("glb", in_glb),
        ("ply", in_header),
        ("compressed", in_header),
    ],
)
def test_damage_that_no_checksum_or_length_gives_away(tmp_path, name, damage):
    assert share_refused(sample(tmp_path, name), damage) > 0.1


@pytest.mark.parametrize("damage", [mangled, reworded])
def test_ascii_ply(tmp_path, damage):
    header, end, _ = (path := sample(tmp_path, "ply")).read_bytes().partition(b"end_header\n")
    np.savetxt(rows := io.BytesIO(), read_table(path).vertices.tolist(), "%g")
    path.write_bytes(header.replace(b"binary_little_endian", b"ascii") + end + rows.getvalue())
    assert share_refused(path, damage) > 0.1


@pytest.mark.parametrize("name", ["gltf", "sog folder", "png"])
def test_misshapen_json(tmp_path, name):
    path = sample(tmp_path, name)
    file = path / "meta.json" if path.is_dir() else path
    assert share_refused(path, misshapen, [file], 2 * ROUNDS) > 0.25
    file.write_text("[" * 100_000)
    assert refusal(partial(load, path), tmp_path)


@pytest.mark.parametrize("name", ["gltf", "sog folder", "png"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(tmp_path, name, encoding):
    want = load(path := sample(tmp_path, name))
    file = path / "meta.json" if path.is_dir() else path
    text = json.dumps(json.loads(file.read_bytes(), parse_int=float), indent="\t") + " \n\n"
    file.write_text(text, encoding, newline="\r\n")
    assert_same(load(path), want)
