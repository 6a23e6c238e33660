from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from splatwise.core.errors import InputError
from splatwise.core.splats import (
    Splats,
    Staging,
    as_ellipsoids,
    rgb_to_sh,
    sh_to_rgb,
    splats_from_points,
    with_sh_degree,
)
from splatwise.formats.rows import FIELDS
from tests.formats.models import STAGING, SURVEY, assert_same, discs, random_splats, scene

POINTS, COLORS = torch.rand(2, 40, 3, generator=torch.Generator().manual_seed(0))


def test_colours_convert_by_the_constant_harmonic():
    assert_close(rgb_to_sh(torch.tensor([0.0, 0.5, 1.0])), torch.tensor([-1.772454, 0, 1.772454]))
    assert_close(sh_to_rgb(rgb_to_sh(COLORS)), COLORS)


@pytest.mark.parametrize("degree", [0, 3, 4])
def test_scales_are_the_rms_distance_to_three_neighbours(degree):
    splats = splats_from_points(POINTS, COLORS, sh_degree=degree, opacity=0.25)
    nearest = (POINTS[:, None] - POINTS).norm(dim=2).sort().values[:, 1:4]
    assert_close(splats.log_scales.exp(), nearest.square().mean(1, True).sqrt().expand(-1, 3))
    assert_close(splats.opacity_logits.sigmoid(), torch.full((40,), 0.25))
    assert_close(sh_to_rgb(splats.sh0[:, 0]), COLORS)
    assert splats.sh_degree == degree
    assert not splats.shN.any()
    assert torch.equal(splats.means, POINTS)
    assert splats.means.data_ptr() != POINTS.data_ptr()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("rows", [[], [0], [0, 1], [0] * 6, [0] * 6 + [1, 2, 3], range(40)])
def test_scales_are_finite_and_follow_the_unit(rows, unit):
    points, colors = POINTS[list(rows)], COLORS[list(rows)]
    plain, scaled = splats_from_points(points, colors), splats_from_points(points * unit, colors)
    assert plain.log_scales.isfinite().all()
    assert_close(scaled.log_scales.exp() / unit, plain.log_scales.exp())


def test_the_seed_alone_decides_the_rotations():
    first, again, other = (splats_from_points(POINTS, COLORS, seed=s).quats for s in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colors": COLORS[:3]}, r"\[3, 3\]"),
        ({"points": POINTS / 0}, "finite"),
        ({"sh_degree": 5}, "sh_degree"),
        ({"opacity": 1.0}, "opacity"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        splats_from_points(**{"points": POINTS, "colors": COLORS} | change)


def labelled(count=6, degree=1):
    attributes = {"labels": torch.arange(count), "features": torch.arange(3.0 * count).view(-1, 3)}
    return replace(random_splats(count, degree), attributes=attributes, staging=STAGING)


@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (slice(1, None, 2), [1, 3, 5]),
        (slice(None, None, -2), [5, 3, 1]),
        (torch.tensor([True, False, False, True, False, False]), [0, 3]),
        (np.arange(6) > 3, [4, 5]),
        (torch.tensor([4, 4, -1]), [4, 4, 5]),
        ([2, 0], [2, 0]),
        (-2, [4]),
        ([], []),
    ],
)
def test_indexing_takes_every_tensor_along(index, ids):
    splats = replace(labelled(), origin=SURVEY)
    got = splats[index]
    assert got.attributes["labels"].tolist() == ids
    assert torch.equal(got.attributes["features"], splats.attributes["features"][ids])
    assert all(torch.equal(getattr(got, name), getattr(splats, name)[ids]) for name in FIELDS)
    assert (got.origin, got.staging) == (SURVEY, STAGING)


@pytest.mark.parametrize(
    ("index", "error"),
    [
        ([6], IndexError),
        (torch.ones(5, dtype=torch.bool), IndexError),
        (torch.zeros(2, 2, dtype=torch.int64), IndexError),
        (torch.tensor([0.5]), IndexError),
        ("means", TypeError),
        ((0, 1), TypeError),
    ],
)
def test_a_bad_index_is_refused(index, error):
    with pytest.raises(error):
        labelled()[index]


def test_gradients_pass_through_indexing_and_joining():
    splats = labelled()
    leaves = splats.means.requires_grad_(), splats.attributes["features"].requires_grad_()
    joined = Splats.join([splats[[0, 0, 2]], replace(splats[2:4], origin=(1.0, 0.0, 0.0))])
    (joined.means.sum() + joined.attributes["features"].sum()).backward()
    assert [leaf.grad[:, 0].tolist() for leaf in leaves] == [[2, 0, 2, 1, 0, 0]] * 2


def test_the_parts_of_a_model_join_to_the_whole():
    splats = replace(labelled(), origin=SURVEY)
    assert_same(Splats.join([splats[:2], splats[2:2], splats[2:]]), splats)
    assert Splats.join([discs(splats)] * 2).flat


def test_joining_reconciles_degrees_discs_and_origins():
    first = replace(discs(labelled(4, degree=1)), origin=SURVEY)
    second = replace(labelled(3, degree=3), origin=tuple(np.add(SURVEY, [8, 0, 0])))
    joined = Splats.join([first, second])
    assert (joined.sh_degree, joined.flat, joined.origin) == (3, False, SURVEY)
    assert_same(joined[:4], with_sh_degree(as_ellipsoids(first), 3))
    assert_close(joined.means[4:], second.means + torch.tensor([8, 0, 0]))
    assert joined.attributes["labels"].tolist() == [0, 1, 2, 3, 0, 1, 2]


def test_joining_says_what_it_cannot_reconcile():
    splats = labelled()
    with pytest.raises(InputError, match="no models"):
        Splats.join([])
    with pytest.raises(InputError, match=r"1 has none and the first has features \(3 float32\)"):
        Splats.join([splats, replace(splats, attributes={})])
    with pytest.raises(InputError, match="model 1 is on meta"):
        Splats.join([splats, splats.to("meta")])
    with pytest.warns(UserWarning, match="model 1 is so far"):
        Splats.join([scene(), replace(scene(), origin=SURVEY)])
    with pytest.warns(UserWarning, match="antialiased"):
        Splats.join([splats, replace(splats, staging=Staging())])


def test_attributes_change_device_with_the_model():
    assert all(values.is_meta for values in labelled().to("meta").attributes.values())


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        *[({x.name: torch.zeros(5)}, "a field of Splats") for x in fields(Splats)],
        ({"opacities": torch.zeros(5)}, "gsplat's"),
        ({"normals": torch.zeros(5, 3)}, "a plane"),
        ({"two words": torch.zeros(5)}, "ASCII letters"),
        ({3: torch.zeros(5)}, "ASCII letters"),
        ({"a": np.zeros(5)}, "ndarray; expected a tensor"),
        ({"a": torch.zeros(4)}, r"shape \[4\]; expected \[5\] or \[5, F\]"),
        ({"a": torch.zeros(())}, "shape"),
        ({"a": torch.zeros(5, 0)}, "shape"),
        ({"a": torch.zeros(5, 2, 2)}, "shape"),
        ({"a": torch.zeros(5, dtype=torch.complex64)}, "complex64"),
        ([torch.zeros(5)], "by name"),
    ],
)
def test_bad_attributes_are_refused(attributes, message):
    with pytest.raises(InputError, match=message):
        replace(random_splats(5), attributes=attributes)
