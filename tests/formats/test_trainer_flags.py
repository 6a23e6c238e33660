"""PLY files as other trainers write them."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from splatwise import InputError, load
from splatwise.core.splats import sh_to_rgb
from tests.formats.models import assert_same, discs, scene
from tests.formats.test_ply import encode, properties

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

FVDB = "fvdb_ply_af_8198767135"
SPLATS = scene(20, 0)


@pytest.fixture
def loaded(tmp_path):
    def loaded(*comments, splats=SPLATS, without=(), **more):
        columns = {k: v for k, v in properties(splats).items() if not k.startswith(without)}
        lines = "".join(f"comment {comment}\n" for comment in comments).encode()
        data = encode(columns | more).replace(b"element vertex", lines + b"element vertex", 1)
        (tmp_path / "a.ply").write_bytes(data)
        return load(tmp_path / "a.ply")

    return loaded


@pytest.mark.parametrize(
    ("on", "off"),
    [
        ("SplatRenderMode: mip", "SplatRenderMode: default"),
        ("splatrendermode:MIP", "SplatRenderMode: Default"),
        ("postshot.anti_aliasing=1", "postshot.anti_aliasing = 0"),
        ("antialiased 1", "antialiased 0"),
        ("Antialiasing: true", "Antialiasing: false"),
        (f"{FVDB}antialias|int|1", f"{FVDB}antialias|int|0"),
    ],
)
def test_flags_of_antialiasing(loaded, on, off):
    assert loaded(off, on).staging.antialiased
    assert not loaded(on, off).staging.antialiased


def test_comments_that_change_nothing(loaded):
    comments = ["Postshot v1.1.69", "postshot.color.eotf=sRGB", "postshot.color.primaries=Rec709"]
    comments += ["Vertical Axis: z", "", "???", f"{FVDB}eps2d|flt|0.300000"]
    assert_same(loaded(*comments, confidence=np.ones(20)), SPLATS)


@pytest.mark.parametrize(
    "comment",
    [
        "SplatRenderMode: 3dgut",
        "postshot.anti_aliasing=2",
        "train_flags antialiasing",
        "postshot.color.primaries=ACEScg",
        f"{FVDB}eps2d|flt|0.1",
    ],
)
def test_a_flag_that_cannot_be_honoured_is_named(loaded, comment):
    with pytest.warns(UserWarning, match=r"a\.ply: the comment") as said:
        assert_same(loaded(comment), SPLATS)
    assert comment in str(said[0].message)


def test_columns_that_cannot_be_drawn_are_named(loaded):
    with pytest.warns(UserWarning, match="the data trbf_center, motion cannot"):
        loaded(**dict.fromkeys(["trbf_center", "motion_0", "motion_1"], np.ones(20)))


def test_three_scales_that_are_said_to_be_discs(loaded):
    assert_same(loaded("SplatRenderMode: 2dgs"), discs(SPLATS))


def test_linear_colours(loaded):
    grey = {f"f_dc_{i}": np.zeros(20) for i in range(3)}
    with pytest.warns(UserWarning, match="linear to sRGB"):
        got = loaded("postshot.color.eotf=Linear", **grey)
    assert_close(sh_to_rgb(got.sh0), torch.full((20, 1, 3), 0.735357))


@pytest.mark.parametrize("splats", [SPLATS, discs(SPLATS)], ids=["ellipsoids", "discs"])
def test_mip_splattings_filter_is_folded_in(loaded, splats):
    radii = torch.linspace(0, 0.1, 20)
    got = loaded(splats=splats, filter_3D=radii.numpy())
    scales = splats.log_scales.exp()
    widened = scales.hypot(radii[:, None])
    assert_close(got.log_scales.exp(), widened)
    fade = (scales / widened).prod(dim=1)
    assert_close(got.opacity_logits.sigmoid(), splats.opacity_logits.sigmoid() * fade)
    assert got.staging.antialiased


def test_the_filter_takes_infinite_scales_and_logits_as_limits(loaded):
    ends = np.repeat([np.inf, -np.inf], 10)
    got = loaded(scale_0=ends, opacity=np.full(20, np.inf), filter_3D=np.tile([0, 0.1], 10))
    assert got.opacity_logits[[0, 10, 11]].sigmoid().tolist() == [1, 1, 0]


@pytest.mark.parametrize("without", [(), ("opacity",)])
def test_linear_opacities(loaded, without):
    opacities = torch.linspace(0, 1, 20)
    got = loaded(without=without, opacity_linear=opacities.numpy())
    assert_close(got.opacity_logits.sigmoid(), opacities)
    with pytest.warns(UserWarning, match="7 of 20 Gaussians have an opacity above 1"):
        got = loaded(without=without, opacity_linear=1.5 * opacities.numpy())
    assert_close(got.opacity_logits.sigmoid(), (1.5 * opacities).clamp(max=1))


@pytest.mark.parametrize("top", [1, 255])
def test_colours_as_floats_of_red_green_and_blue(loaded, top):
    rgb = torch.linspace(0, 1.02, 60).view(20, 3)
    columns = dict(zip(["red", "green", "blue"], top * rgb.T.numpy(), strict=True))
    assert_close(sh_to_rgb(loaded(without=("f_dc",), **columns).sh0[:, 0]), rgb)
    assert_same(loaded(**columns), SPLATS)  # beside harmonics they are only a preview
    with pytest.raises(InputError, match="f_dc_0"):
        loaded(without=("f_dc",), red=columns["red"])


def test_colours_as_nerfstudios_bytes(tmp_path):
    columns = {k: v for k, v in properties(SPLATS).items() if not k.startswith("f_dc")}
    header, end, body = encode(columns).partition(b"end_header\n")
    header += b"property uchar red\nproperty uchar green\nproperty uchar blue\n"
    rows = np.hstack([np.frombuffer(body, np.uint8).reshape(20, -1), np.uint8([[200, 1, 0]] * 20)])
    (tmp_path / "a.ply").write_bytes(header + end + rows.tobytes())
    assert_close(sh_to_rgb(load(tmp_path / "a.ply").sh0[0, 0]), torch.tensor([200, 1, 0]) / 255)
