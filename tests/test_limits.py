"""Small files that ask for much are refused under a cap on memory and time.

Each generator yields a file's name, its bytes, and what the command has to say of it.
"""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
from zipfile import ZIP_BZIP2, ZipFile

import numpy as np
import pytest
from PIL import Image

from splatwise.formats.spz_container import zstd
from tests.captures.builders import jpeg_claiming, save_capture, save_transforms
from tests.formats.models import KINDS, sample, scene, zipped


def npy_header(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def splat_files(folder):
    zeros = bytes(256 << 20)
    spz = struct.Struct("<4sIIBBBB").pack
    yield "count.spz", gzip.compress(spz(b"NGSP", 3, 2**32 - 1, 3, 12, 0, 0)), "would unpack"
    tail = gzip.compress(bytes(1 << 20)) * 1000
    yield "true.spz", gzip.compress(spz(b"NGSP", 3, 5 * 10**7, 0, 12, 0, 0)) + tail, "would unpack"
    yield "tail.spz", gzip.compress(spz(b"NGSP", 3, 7, 0, 12, 0, 0)) + tail, "Gaussians 7"
    frame = zstd.compress(zeros, 1)
    start = spz(b"NGSP", 4, 1, 0, 12, 0, 1) + struct.pack("<I12xQQ", 32, len(frame), 9)
    yield "frame.spz", start + frame, "table of contents"

    yield "shape.npz", zipped({"means.npy": npy_header((10**9, 3))}), "truncated"
    yield "bzip.npz", zipped({"means.npy": b""}, ZIP_BZIP2), "other than deflate"
    liar = bytearray(zipped({"meta.json": zeros}))
    yield "text.sog", bytes(liar), "would unpack"
    struct.pack_into("<I", liar, liar.rindex(b"PK\1\2") + 24, 100)
    yield "liar.sog", bytes(liar), "CRC"

    with ZipFile(sample(folder, "sog")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    Image.new("1", (9000, 9000)).save(picture := io.BytesIO(), "PNG")
    yield "image.sog", zipped(members | {"quats.webp": picture.getvalue()}), "would unpack"

    document = json.loads(KINDS["gltf"].write(folder, scene(5000)).read_bytes())
    for count, cause in ((4000, "would unpack"), (5000, "over 4,096 primitives")):
        document |= {"nodes": [{"mesh": 0}] * count, "scenes": [{"nodes": [*range(count)]}]}
        yield f"{count}.gltf", json.dumps(document).encode(), cause

    meta = json.loads((sample(folder, "png") / "meta.json").read_bytes())
    meta["shN"]["shape"] = [10**9, 15, 3]
    yield "folder/meta.json", json.dumps(meta).encode(), "would unpack"
    plane = (sample(folder / "x", "png").rename(folder / "long") / "quats.png").read_bytes()
    at = plane.index(b"IDAT") - 4
    yield "long/quats.png", plane[:at] + b"\x7f\xff\xff\xff" + plane[at + 4 :], "Gaussians 16"
    ply = sample(folder, "compressed").read_bytes()
    yield "count.ply", ply.replace(b"vertex 16", b"vertex 4000000000"), "truncated"
    header, end, rows = ply.partition(b"end_header\n")
    header = header.replace(b"chunk 1\n", b"chunk 100000\n")
    yield "chunks.ply", header + end + rows[:72] * 100_000 + rows[72:], "Gaussians 16"


def captures(folder):
    for stem in ("cameras", "images", "points3D"):
        whole = (save_capture(folder / stem) / f"sparse/0/{stem}.bin").read_bytes()
        yield f"{stem}/sparse/0/{stem}.bin", struct.pack("<Q", 10**9) + whole[8:], "room for"
    save_capture(folder / "photo")
    yield "photo/images/a.png", jpeg_claiming(60_000, 60_000), "limit of 250,000,000 pixels"
    save_capture(folder / "short")
    yield "short/images/a.png", jpeg_claiming(14_000, 10_000), "too short for its 140,000,000"
    text = save_transforms(folder / "path").read_bytes()
    yield "path/transforms.json", text.replace(b"images/", b"../" * 50_000), "outside the capture"
    save_transforms(folder / "huge")
    os.truncate(folder / "huge/transforms.json", 1 << 30)  # which takes no room on disk
    yield "huge/transforms.json", None, "limit of 512 MiB"


def settings(folder):
    yield "dots.toml", b"a." * 100_000 + b"a = 1", "not valid TOML"
    (folder / "huge.toml").touch()
    os.truncate(folder / "huge.toml", 1 << 30)
    yield "huge.toml", None, "too long"


def command_for(name):
    first = name.split("/")[0]
    if name.endswith(".toml"):
        return ["train", "photo", "-o", "out", "--config", name]
    return ["info", name if name.endswith(".json") else first]


CAPPED = """
import contextlib, io, json, resource, sys, time
import splatwise.captures.staging, splatwise.formats  # before the cap
from splatwise.cli import main
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        main(command)
    print(*said.getvalue().split())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory in Linux's way")
def test_nothing_takes_more_than_its_size_justifies(tmp_path):
    causes = {}
    for kind in (splat_files, captures, settings):
        for name, data, cause in kind(tmp_path):
            causes[name] = cause
            if data:
                (tmp_path / name).write_bytes(data)
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, json.dumps([*map(command_for, causes)])],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        check=False,
    )
    assert result.returncode == 0, result.stderr
    for (name, cause), said in zip(causes.items(), result.stdout.splitlines(), strict=True):
        assert cause in said
        assert name.split("/")[0] in said
