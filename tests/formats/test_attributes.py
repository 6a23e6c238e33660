"""Per-Gaussian attributes in files."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from splatwise import InputError, load, save
from splatwise.core.attributes import TYPES
from splatwise.formats import ply, read_ply, write_ply
from splatwise.formats.ply_table import read_table
from splatwise.formats.rows import FIELDS
from tests.formats.models import KINDS, STAGING, SURVEY, assert_same, discs, labelled, scene

EXACT = ["model.ply", "model.npz"]


def extremes(dtype):
    """Six values that a narrower type would lose."""
    if dtype == torch.bool:
        return torch.tensor([1, 0, 0, 1, 1, 0], dtype=dtype)
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        values = [limits.max, limits.tiny / 2, 1 + limits.eps, -0.0, -torch.inf, torch.nan]
    else:
        limits = torch.iinfo(dtype)
        values = [
            limits.min,
            limits.max,
            limits.max - 1,
            limits.min // 3,
            1,
            min(limits.max, 2**31),
        ]
    return torch.tensor(values, dtype=dtype)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("count", [0, 1, 6])
def test_every_type_and_shape_comes_back_exactly(tmp_path, monkeypatch, name, count):
    monkeypatch.setattr(ply, "_ROWS_AT_ONCE", 4)
    attributes = {}
    for kind, dtype in TYPES.items():
        values = extremes(dtype)
        strided = torch.stack([values, values.flip(0), values.roll(1)]).T
        attributes |= {kind: values, f"{kind}_0": values[:, None], f"{kind}_wide": strided}
    want = replace(discs(scene(6)), origin=SURVEY, staging=STAGING, attributes=attributes)[:count]
    save(tmp_path / name, want)
    got = load(tmp_path / name)
    assert [*got.attributes] == [*attributes]
    assert_close(got.attributes, want.attributes, rtol=0, atol=0, equal_nan=True)
    assert_same(replace(got, attributes={}), replace(want, attributes={}))


@pytest.mark.parametrize("name", EXACT)
def test_names_that_the_file_uses_too_are_kept_apart(tmp_path, name):
    names = ["x", "opacity", "f_rest", "scale", "rot_0", "red", "up", "view", "discs", "file"]
    want = replace(scene(5), attributes={name: torch.rand(5, 3) for name in names})
    save(tmp_path / name, want)
    assert_same(load(tmp_path / name), want)


def test_a_ply_has_inrias_properties_first_and_only_classic_types(tmp_path):
    features = torch.rand(9, 2, dtype=torch.float16, requires_grad=True)
    attributes = {"features": features, "label": torch.arange(9) - 4, "sky": torch.arange(9) > 4}
    write_ply(tmp_path / "plain.ply", scene(9))
    write_ply(tmp_path / "a.ply", replace(scene(9), attributes=attributes))
    plain, full = read_table(tmp_path / "plain.ply"), read_table(tmp_path / "a.ply")
    assert full.comments == [
        "splatwise attribute features float16 2",
        "splatwise attribute label int64",
        "splatwise attribute sky bool",
    ]
    assert full.vertices.dtype.descr == [
        *plain.vertices.dtype.descr,
        *[("attr_features_0", "<f4"), ("attr_features_1", "<f4")],
        *[("attr_label_0", "<i4"), ("attr_sky_0", "|u1")],
    ]
    assert full.vertices[[*plain.names]].tolist() == plain.vertices.tolist()
    assert full.vertices["attr_label_0"].tolist() == [*range(-4, 5)]
    assert_close(read_ply(tmp_path / "a.ply").attributes, attributes, rtol=0, atol=0)


@pytest.mark.parametrize("encoding", ["ascii", "binary_big_endian"])
def test_a_ply_that_another_tool_saved_again_as_doubles(tmp_path, encoding):
    save(path := tmp_path / "a.ply", want := labelled(scene(9)))
    rows = np.array(read_table(path).vertices.tolist())
    header = path.read_bytes().partition(b"end_header")[0].decode()
    header = re.sub(r"property \w+", "property double", header)
    with (tmp_path / "b.ply").open("wb") as file:
        file.write(f"{header.replace('binary_little_endian', encoding)}end_header\n".encode())
        np.savetxt(file, rows) if encoding == "ascii" else file.write(rows.astype(">f8").data)
    assert_same(load(tmp_path / "b.ply"), want)


@pytest.mark.parametrize("name", EXACT)
def test_a_broken_gaussian_takes_its_row_with_it(tmp_path, name):
    splats = labelled(scene(4))
    splats.means[1, 0] = torch.nan
    with pytest.warns(UserWarning, match="left out 1 of 4"):
        save(tmp_path / name, splats)
    assert load(tmp_path / name).attributes["label"].tolist() == [0, 2, 3]


@pytest.mark.parametrize("name", sorted(KINDS.keys() - {"ply", "npz"}))
def test_other_formats_warn_once_and_name_them(tmp_path, name):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        path = KINDS[name].write(tmp_path, labelled(scene(16, 0)))
    (warning,) = said
    assert "lacks features, label, sky" in str(warning.message)
    assert not load(path).attributes


@pytest.mark.parametrize(
    "attributes", [{"wide": torch.zeros(2, 4090)}, {"n" * 1000: torch.zeros(2, 1100)}]
)
def test_a_ply_that_could_not_be_read_back_is_not_written(tmp_path, attributes):
    splats = replace(scene(2), attributes=attributes)
    for write in (save, write_ply):
        with pytest.raises(InputError, match="NPZ has no such limit"):
            write(tmp_path / "a.ply", splats)
    assert not [*tmp_path.iterdir()]
    save(tmp_path / "a.npz", splats)
    assert_same(load(tmp_path / "a.npz"), splats)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("", "damaged at the comment"),
        ("features", "damaged at the comment"),
        ("features complex64 3", "damaged at the comment"),
        ("features float16 0", "width from 1 to 4096"),
        ("features float16 -3", "width from 1 to 4096"),
        ("features float16 3 3", "damaged at the comment"),
        (f"features float16 {'9' * 5000}", "width from 1 to 4096"),
        ("features float16 4", "lacks the property attr_features_3"),
        ("features float16 2", "attr_features_2, past the width"),
        ("feature float16 3", "lacks the property attr_feature_0"),
        ("features int32 3", "values that are no int32"),
        ("label int64", "'label' twice"),
    ],
    ids=lambda text: text[:24],
)
def test_a_damaged_description_is_named(tmp_path, description, message):
    save(path := tmp_path / "a.ply", labelled(scene(9)))
    damaged = path.read_bytes().replace(b"features float16 3", description.encode())
    path.write_bytes(damaged)
    with pytest.raises(InputError, match=rf"a\.ply: .*{message}"):
        load(path)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"attributes.label": np.zeros(8)}, r"'label' has shape \[8\]"),
        ({"attributes.label": np.zeros(())}, r"'label' has shape \[\]"),
        ({"attributes.label": np.zeros((9, 2, 2))}, r"'label' has shape \[9, 2, 2\]"),
        ({"attributes.label": np.array(["sky"] * 9)}, "attributes.label is of type <U3"),
        ({"attributes.means": np.zeros(9)}, "cannot be named 'means'"),
        ({"attributes.a": np.zeros(9), "attributes.a.bfloat16": np.zeros(9)}, "'a' twice"),
    ],
)
def test_a_misshapen_array_is_named(tmp_path, extra, message):
    np.savez(tmp_path / "a.npz", **{name: getattr(scene(9), name) for name in FIELDS}, **extra)
    with pytest.raises(InputError, match=rf"a\.npz: .*{message}"):
        load(tmp_path / "a.npz")
