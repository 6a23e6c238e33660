"""Other tools' files, and PlayCanvas's splat-transform as a second reader and writer."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree
from torch.testing import assert_close

from splatwise import load, save
from tests.formats.models import (
    KINDS,
    STAGING,
    SURVEY,
    Kind,
    assert_near,
    axes_of,
    discs,
    labelled,
    scene,
)
from tests.formats.test_ply import encode, properties
from tests.support import program, shared

FILES = {
    "adobe_SanitySplats_v2.spz": (10, 3),
    "angel.compressed.ply": (71_377, 0),
    "angel.sog": (71_359, 0),
    "bevy_khr_conformance_matrix.glb": (15, 3),
    "bevy_khr_conformance_matrix.gltf": (15, 3),
    "engine_test_sh.ply": (64, 3),
    "epfl_pc_short_trailing_bytes.ply": (100, 3),
    "inria_train_1000.ply": (1000, 3),
    "jsplat_unitCube_ascii.ply": (20, 0),
    "minimal-raw.spz": (4, 0),
    "minimal-v2.spz": (4, 0),
    "minimal-v3.spz": (4, 0),
    "minimal-v4.spz": (4, 0),
    "minimal.splat": (4, 0),
    "plant.splat": (113_648, 0),
    "playbot": (31_000, 2),
    "train3.ply": (3, 3),
    "train3.splat": (3, 0),
    "train3.spz": (3, 3),
}


def splat_transform(*arguments):
    command = [program("splat-transform"), "-g", "cpu", "--max-workers", "0", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    assert not re.search(r"warn|^\s*!", done.stderr, re.IGNORECASE | re.MULTILINE)


def as_it_takes(splats, name):
    """It takes SPZ's axes for PLY's, which is half a turn from the specification."""
    return splats.transformed(np.diag([1.0, -1, -1])) if "spz" in name else splats


@pytest.mark.filterwarnings("ignore:.*from linear to sRGB")
@pytest.mark.parametrize("name", FILES)
def test_every_sample_loads(name):
    splats = load(shared(f"data/formats/{name}"))
    assert (len(splats), splats.sh_degree) == FILES[name]


def test_one_statue_in_two_formats_agrees():
    ply, sog = (load(shared(f"data/formats/angel.{end}")) for end in ("compressed.ply", "sog"))
    # The PLY was published with y up, half a turn from the usual way.
    distances, nearest = KDTree(ply.means.numpy() * [-1, -1, 1]).query(sog.means[::50])
    assert distances.max() < 3.8 / 1023  # the PLY's step, for a chunk as tall as the statue
    assert (ply.sh0[nearest] - sog.sh0[::50]).abs().median() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in KINDS if name not in ("npz", "png", "gltf")])
def test_splat_transform_reads_what_we_write(tmp_path, name):
    kind = KINDS[name]
    splats = scene(degree=min(kind.degree, 3))
    if name not in ("splat", "spz3"):  # nor does our metadata get in its way
        splats = replace(splats, origin=SURVEY, staging=STAGING)
    written = labelled(splats) if name == "ply" else splats
    splat_transform(kind.write(tmp_path, written), tmp_path / "theirs.ply")
    assert_near(as_it_takes(load(tmp_path / "theirs.ply"), name), splats, kind)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["compressed", "spz", "spz3", "sog", "sog folder", "glb"])
def test_we_read_what_splat_transform_writes(tmp_path, name):
    kind, splats = KINDS[name], scene(256)
    save(tmp_path / "ours.ply", splats)
    (path := tmp_path / kind.name).parent.mkdir(exist_ok=True)
    splat_transform(*["--spz-version", 3] * (name == "spz3"), tmp_path / "ours.ply", path)
    if "spz" in name:
        kind = replace(kind, shN=1 / 16 + 1 / 256)  # it keeps four bits
    if "sog" in name:
        kind = replace(kind, opacities=1 / 408)  # version 3 has 204 steps of the square root
    # Its SOG cuts where we round.
    assert_near(as_it_takes(load(path), name), splats, kind, steps=2 if "sog" in name else 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["theirs.ply", "theirs.compressed.ply", "theirs.sog"])
def test_discs_and_antialiasing_survive_splat_transform(tmp_path, name):
    save(tmp_path / "discs.compressed.ply", discs(scene(256, 0)))
    save(tmp_path / "mip.ply", replace(scene(256, 0), staging=STAGING))
    splat_transform(tmp_path / "discs.compressed.ply", tmp_path / name)
    assert load(tmp_path / name).flat
    splat_transform("-w", tmp_path / "mip.ply", tmp_path / name)
    assert load(tmp_path / name).staging.antialiased


@pytest.mark.slow
def test_we_read_version_3_of_sog_as_splat_transform_does(tmp_path):
    columns = properties(scene(256, 1))
    del columns["opacity"]
    (tmp_path / "a.ply").write_bytes(encode(columns | {"opacity_linear": np.linspace(0, 1.5, 256)}))
    splat_transform(tmp_path / "a.ply", tmp_path / "a.sog")
    splat_transform(tmp_path / "a.sog", tmp_path / "b.ply")
    with pytest.warns(UserWarning, match="opacity above 1"):
        ours, theirs = load(tmp_path / "a.sog"), load(tmp_path / "b.ply")
    assert_near(ours, theirs, Kind("", None, *[1e-6] * 6))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "adobe_SanitySplats_v2.spz",
        "angel.compressed.ply",
        "engine_test_sh.ply",
        "playbot/meta.json",
    ],
)
def test_we_read_a_sample_as_splat_transform_does(tmp_path, name):
    splat_transform(path := shared(f"data/formats/{name}"), tmp_path / "theirs.ply")
    ours, theirs = load(path), as_it_takes(load(tmp_path / "theirs.ply"), name)
    assert_close(ours.opacity_logits.sigmoid(), theirs.opacity_logits.sigmoid())
    for field in ("means", "log_scales", "sh0"):
        assert_close(getattr(ours, field), getattr(theirs, field))
    assert_close(*axes_of(ours, theirs))
    assert_close(ours.shN, theirs.shN, rtol=0, atol=1 / 64)  # it puts bytes 0 and 255 at the ends


@pytest.mark.slow
def test_splat_transform_sees_our_discs(tmp_path):
    splat_transform(KINDS["sog"].write(tmp_path, discs(scene())), tmp_path / "theirs.ply")
    assert_near(load(tmp_path / "theirs.ply"), discs(scene()), KINDS["sog"], steps=2)
