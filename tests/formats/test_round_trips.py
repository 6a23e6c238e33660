"""What every format has to do."""

import math
from dataclasses import replace
from typing import get_args

import pytest
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import splatwise
from splatwise import InputError, load, save
from splatwise.cli.convert import _Format
from splatwise.core.splats import Staging, with_sh_degree
from splatwise.formats.catalog import FormatName
from splatwise.formats.ply_table import read_table
from tests.cli.running import contents
from tests.formats.models import (
    KINDS,
    STAGING,
    SURVEY,
    assert_near,
    assert_same,
    discs,
    matched,
    picture,
    scene,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def kinds(*, but=()):
    names = [name for name in KINDS if name not in but]
    return pytest.mark.parametrize("kind", [KINDS[name] for name in names], ids=names)


@kinds()
def test_every_degree_comes_back(tmp_path, kind):
    for degree in range(kind.degree + 1):
        splats = scene(degree=degree)
        got = load(kind.write(tmp_path, splats))
        assert_near(got, splats, kind)
        assert (got.origin, got.staging) == ((0, 0, 0), Staging())
        for table in (got.means, got.quats, got.log_scales, got.opacity_logits, got.sh0, got.shN):
            assert table.dtype == torch.float32
            assert table.is_contiguous()


@kinds()
def test_one_gaussian(tmp_path, kind):
    splats = scene(1, kind.degree)
    assert_near(load(kind.write(tmp_path, splats)), splats, kind)


@kinds()
def test_no_gaussians(tmp_path, kind):
    if kind.name in ("model.ply", "model.npz"):
        assert_same(load(kind.write(tmp_path, scene(0))), scene(0))
    else:
        with pytest.raises(InputError, match="no Gaussians"):
            kind.write(tmp_path, scene(0, 0))


@kinds(but=["splat", "spz3"])
def test_a_survey_keeps_its_origin_and_staging(tmp_path, kind):
    splats = replace(scene(), origin=SURVEY, staging=STAGING)
    got = load(kind.write(tmp_path, splats))
    assert (got.origin, got.staging) == (SURVEY, STAGING)
    assert_near(got, splats, kind)


@kinds(but=["splat", "spz3"])
def test_discs_come_back_as_discs(tmp_path, kind):
    got = load(kind.write(tmp_path, discs(scene())))
    assert got.flat
    assert_near(got, discs(scene()), kind, steps=2)  # their thickness may take half of a codebook


@pytest.mark.parametrize(
    ("splats", "loss"),
    [
        (replace(scene(degree=0), origin=SURVEY), r"origin: add \(512345.678, "),
        (discs(scene(degree=0)), "thin ellipsoids"),
        (replace(scene(degree=0), staging=STAGING), "antialiased"),
    ],
)
def test_splat_says_what_it_cannot_hold(tmp_path, splats, loss):
    with pytest.warns(UserWarning, match=loss):
        got = load(KINDS["splat"].write(tmp_path, splats))
    assert splatwise.psnr(picture(got), picture(splats)) > (20 if splats.flat else 40)


@pytest.mark.parametrize(
    ("splats", "loss"),
    [(replace(scene(), origin=SURVEY), r"origin: add \(512345.678, "), (discs(scene()), "thin")],
)
def test_spz3_says_what_it_cannot_hold(tmp_path, splats, loss):
    with pytest.warns(UserWarning, match=loss):
        got = load(KINDS["spz3"].write(tmp_path, replace(splats, staging=STAGING)))
    assert (got.origin, got.flat, got.staging) == ((0, 0, 0), False, Staging(antialiased=True))


def test_ply_3dgs_has_three_scales(tmp_path):
    rows = read_table(KINDS["ply_3dgs"].write(tmp_path, discs(scene()))).vertices
    assert (rows["scale_2"] < rows["scale_0"] - 9).all()


@kinds(but=[name for name, kind in KINDS.items() if kind.degree == 4])
def test_harmonics_that_do_not_fit_are_cut_with_a_warning(tmp_path, kind):
    with pytest.warns(UserWarning, match=f"up to degree {kind.degree}"):
        path = kind.write(tmp_path, scene(degree=4))
    assert_near(load(path), with_sh_degree(scene(degree=4), kind.degree), kind)


@kinds()
def test_a_nan_row_is_dropped_and_counted(tmp_path, kind):
    splats = scene(401, kind.degree)
    splats.sh0[0, 0, 1] = math.nan
    with pytest.warns(UserWarning, match="1 of 401"):
        path = kind.write(tmp_path, splats)
    assert_near(load(path), splats[torch.arange(1, 401)], kind)


@kinds()
def test_infinite_logits_and_log_scales_are_limits(tmp_path, kind):
    splats = scene(degree=kind.degree)
    splats.opacity_logits[:2] = splats.log_scales[2:4, 0] = torch.tensor([math.inf, -math.inf])
    got = matched(load(kind.write(tmp_path, splats)), splats)
    assert_close(got.opacity_logits[:2].sigmoid(), torch.tensor([1.0, 0]))
    assert got.log_scales[2, 0] > 5
    assert got.log_scales[3, 0] <= -10
    assert_close(got.log_scales[4:], splats.log_scales[4:], rtol=0, atol=40 / 510)


@kinds()
def test_a_zero_quaternion_stays_undrawn(tmp_path, kind):
    splats = scene(degree=kind.degree)
    splats.quats[0] = 0
    got = matched(load(kind.write(tmp_path, splats)), splats)
    assert not got.quats[0].any() or got.opacity_logits[0].sigmoid() < 1 / 255


@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("compressed", (0.3, 0.0006, 0.3)),  # 11, 10 and 11 bits over a chunk
        ("spz", (0.0003, 0.0003, 0.0003)),  # 24 bits over the widest axis
        ("sog", (0.3, 0.00001, 0.3)),  # 16 bits over each axis's logarithm
        ("png", (0.3, 0.00001, 0.3)),
    ],
)
def test_a_wide_flat_scene_has_a_bounded_error_on_each_axis(tmp_path, name, bounds):
    splats = scene(200**2, 0)
    splats = replace(splats, means=splats.means * torch.tensor([2100, 0.5, 2100]))
    if name == "compressed":
        splats.means[:, ::2] /= 4  # it has the fewest bits
    got = load(KINDS[name].write(tmp_path, splats))
    stretch = torch.tensor([1, 1000, 1])
    nearest = KDTree(got.means * stretch).query(splats.means * stretch)[1]
    assert len(got) == len(splats)
    assert ((got.means[nearest] - splats.means).abs() <= torch.tensor(bounds)).all()


@kinds(but=["spz", "spz3"])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_unit_of_length_does_not_matter(tmp_path, kind, factor):
    splats = scene(degree=kind.degree)
    scaled = splats.transformed(factor * torch.eye(3).double().numpy())
    got = load(kind.write(tmp_path, scaled)).transformed(torch.eye(3).double().numpy() / factor)
    assert splatwise.psnr(picture(got), picture(splats)) > 38


@kinds()
def test_one_model_gives_the_same_bytes(tmp_path, kind):
    splats = scene(49**2, kind.degree)
    kind.write(tmp_path / "a", splats)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1 if threads > 1 else 2)
        means = splats.means.double().T.contiguous().T.requires_grad_()
        kind.write(tmp_path / "b", replace(splats, means=means))
    finally:
        torch.set_num_threads(threads)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@kinds()
def test_nothing_is_overwritten_unasked(tmp_path, kind):
    path = kind.write(tmp_path, scene(4, 0))
    before = contents(tmp_path)
    with pytest.raises(InputError, match="exists"):
        save(path, scene(9, 0), format=kind.format)
    assert contents(tmp_path) == before


def test_names_and_folders(tmp_path):
    splats = scene(4, 0)
    save(str(tmp_path / "Café 1.SPZ"), splats)
    save(tmp_path / "run/splats.ply", splats)
    save(tmp_path / "web", splats, format="sog")
    size = save(tmp_path / "small.ply", splats, format="ply_compressed")
    assert size == len(data := (tmp_path / "small.ply").read_bytes())
    assert b"packed_position" in data
    for name in ("Café 1.SPZ", "run", "web", "web/meta.json", "small.ply"):
        assert len(load(str(tmp_path / name))) == 4
    assert get_args(_Format) == get_args(FormatName)


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("a.obj", None, r"wrong ending: it can be .*\.sog"),
        ("a.sog", "spz3", r"a name for spz3 ends in \.spz"),
        ("a.ply", "png", "a name for png"),
        ("a.ply", "obj", "format is 'obj'; expected one of"),
    ],
)
def test_a_name_that_would_not_load_is_refused(tmp_path, name, format, message):
    with pytest.raises(InputError, match=message):
        save(tmp_path / name, scene(4), format=format)
    assert not contents(tmp_path)


def test_what_is_no_model_is_named(tmp_path):
    (tmp_path / "a.obj").touch()
    cases = {"a.obj": "not a splat file", "": "is a folder", "b.sog": "No such", "c": "No such"}
    for name, message in cases.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


def test_a_misshapen_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"quats has shape \[3, 4\]; expected \[4, 4\]"):
        save(tmp_path / "a.sog", replace(scene(4), quats=torch.ones(3, 4)))
    with pytest.raises(InputError, match="up is no direction"):
        save(tmp_path / "a.sog", replace(scene(4), staging=Staging(up=(0, 0, 0))))
