"""The PNG folder, written and read by us and by gsplat."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize
from torch.testing import assert_close

from splatwise import InputError, PngCompression
from splatwise.utils import log_transform
from tests.support import require
from tests.training_parts import parameters

QUIET = PngCompression(verbose=False)


def model(count=400, rest=15):
    return parameters(count, rest) | {"ids": torch.arange(count)}


def assert_within_half_a_step(got, original):
    want = {name: table[got["ids"]] for name, table in original.items()}
    want |= {"quats": normalize(want["quats"]), "means": log_transform(want["means"])}
    got = got | {"means": log_transform(got["means"])}
    assert got.keys() == want.keys()
    for name, table in want.items():
        span = float(table.max() - table.min()) if table.numel() else 0
        step = span / {"means": 65535, "shN": 63}.get(name, 255) * (name != "ids")
        assert_close(got[name], table, atol=step / 2 + 1e-6, rtol=0)


@pytest.mark.parametrize(("count", "rest"), [(400, 15), (400, 0), (1, 3), (0, 3)])
def test_a_round_trip_leaves_the_input_alone(count, rest, tmp_path):
    splats = model(count, rest)
    QUIET.compress(tmp_path / "new", splats)
    assert_close(splats, model(count, rest), rtol=0, atol=0)
    restored = QUIET.decompress(tmp_path / "new")
    assert sorted(restored["ids"].tolist()) == list(range(count))
    assert_within_half_a_step(restored, splats)


def test_gsplat_reads_ours(tmp_path):
    require("imageio")
    QUIET.compress(tmp_path, torch.nn.ParameterDict(parameters(400) | {"extra": torch.rand(400)}))
    assert_close(
        require("gsplat").PngCompression().decompress(tmp_path), QUIET.decompress(tmp_path)
    )


def test_we_read_gsplats(tmp_path, monkeypatch):
    class EveryPointACentre:
        """Stands in for TorchPQ, which needs a GPU."""

        def __init__(self, **options):
            self.centroids = None

        def fit(self, columns):
            self.centroids = columns.flip(1)
            return torch.arange(columns.shape[1]).flip(0)

    require("imageio")
    monkeypatch.setitem(
        sys.modules, "torchpq.clustering", SimpleNamespace(KMeans=EveryPointACentre)
    )
    theirs = require("gsplat").PngCompression(use_sort=False)
    theirs.compress(tmp_path, model())
    assert_close(QUIET.decompress(tmp_path), theirs.decompress(tmp_path))
    assert_within_half_a_step(QUIET.decompress(tmp_path), model())
    QUIET.compress(tmp_path / "ours", model())
    assert {p.name for p in (tmp_path / "ours").iterdir()} == {p.name for p in tmp_path.glob("*.*")}


def test_broken_and_faintest_rows_are_counted_and_the_rest_keep_their_order(tmp_path):
    splats = model(19) | {"opacities": torch.arange(19.0).roll(5)}
    splats["shN"][0, 3, 1] = torch.nan
    splats["opacities"][1], splats["scales"][2, 0] = torch.inf, -torch.inf
    with pytest.warns(UserWarning, match="16 of 19 .* 1 with NaN .* 2 of the faintest"):
        PngCompression(use_sort=False, verbose=False).compress(tmp_path, splats)
    restored = QUIET.decompress(tmp_path)
    assert restored["ids"].tolist() == [1, 2, 3, 4, *range(7, 19)]
    assert (restored["opacities"][0], restored["scales"][1, 0]) == (20, -20)


def test_sorting_shrinks_the_positions(tmp_path):
    sizes = []
    for use_sort in (True, False):
        PngCompression(use_sort, verbose=False).compress(tmp_path, model(100**2, rest=0))
        sizes.append((tmp_path / "means_u.png").stat().st_size)
    assert sizes[0] < 0.8 * sizes[1]


def edit_meta(folder, change):
    meta = json.loads((folder / "meta.json").read_text())
    change(meta)
    (folder / "meta.json").write_text(json.dumps(meta))


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "meta.json").unlink(), "meta.json"),
        (lambda f: truncate(f / "meta.json"), "meta.json"),
        (lambda f: (f / "means_u.png").unlink(), "means_u.png"),
        (lambda f: truncate(f / "quats.png"), "'quats'.*truncated"),
        (lambda f: truncate(f / "shN.npz"), "'shN'"),
        (lambda f: Image.new("RGB", (3, 3)).save(f / "sh0.png"), "sh0.png is not the size"),
        (lambda f: np.savez(f / "ids.npz", arr=np.array([{}])), "'ids'.*pickle"),
        (lambda f: edit_meta(f, lambda m: m["scales"].pop("mins")), "'mins' is missing"),
        (lambda f: edit_meta(f, lambda m: m["ids"].update(dtype="load")), "not a type"),
        (lambda f: edit_meta(f, lambda m: m["means"].update(dtype="float8_e5m2")), "not a type"),
        (lambda f: edit_meta(f, lambda m: m["ids"].update(dtype="bits8")), "cannot be made"),
        (lambda f: edit_meta(f, lambda m: m.update({"../ids": m["ids"]})), "outside the folder"),
    ],
)
def test_damage_is_named(damage, cause, tmp_path):
    QUIET.compress(tmp_path, model(100))
    damage(tmp_path)
    with pytest.raises(InputError, match=cause):
        QUIET.decompress(tmp_path)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"quats": torch.ones(100, 3)}, InputError),
        ({"extra": torch.ones(7)}, InputError),
        ({"meta.json/extra": torch.ones(100)}, OSError),  # the last file cannot be written
    ],
)
def test_a_failed_write_keeps_the_earlier_folder(change, error, tmp_path):
    QUIET.compress(tmp_path, model())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(error):
        QUIET.compress(tmp_path, model(100) | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
