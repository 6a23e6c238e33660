"""gsplat's PyTorch twins and its exporter's helpers, beside the real ones."""

import math

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import splatwise
from splatwise import exporter
from splatwise.cuda import _torch_impl, _torch_impl_2dgs
from splatwise.rendering import _rasterization
from tests.scenes import Dice, cloud
from tests.support import relative_error, require
from tests.training_parts import parameters

SCENE = cloud(40, cameras=2)
MEANS, QUATS, SCALES, VIEWMATS, KS = map(SCENE.get, ["means", "quats", "scales", "viewmats", "Ks"])
COVARS = splatwise.quat_scale_to_covar_preci(QUATS, SCALES)[0]
SEEN = *splatwise.world_to_cam(MEANS, COVARS, VIEWMATS), KS, 45, 35  # some from behind
FRACTIONS = Dice(1).uniform(-0.1, 1.1, 4, 50)
CELLS = Dice(2).uniform(0, 1024, 3, 50).int()


def both(module, name):
    theirs = require(module.__name__.replace("splatwise", "gsplat"))
    return getattr(module, name), getattr(theirs, name)


TWINS = [
    ("_quat_to_rotmat", [QUATS]),
    ("_quat_scale_to_matrix", [QUATS, SCALES]),
    ("_quat_scale_to_covar_preci", [QUATS, SCALES]),
    ("_world_to_cam", [MEANS, COVARS, VIEWMATS]),
    *((name, SEEN) for name in ("_persp_proj", "_fisheye_proj", "_ortho_proj")),
    ("_fully_fused_projection", [MEANS, COVARS, VIEWMATS, KS, 45, 35, 0.3, 0.01, 1e10, True]),
    *(("_eval_sh_bases_fast", [count, normalize(MEANS)]) for count in (1, 9, 25)),
    ("_spherical_harmonics", [2, MEANS, Dice(1).normal(40, 9, 3)]),
]


@pytest.mark.parametrize(("name", "arguments"), TWINS, ids=[name for name, _ in TWINS])
def test_the_twins(name, arguments):
    got, want = (f(*arguments) for f in both(_torch_impl, name))
    for ours, theirs in zip(got, want, strict=True):
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) < 1e-4


def test_a_fisheye_sees_behind_itself():
    K = torch.tensor([[[100.0, 0, 50], [0, 100, 50], [0, 0, 1]]])
    point, covar = torch.tensor([[[1.0, 0, -1]]]), torch.eye(3)[None, None]
    pixel, _ = splatwise.proj(point, covar, K, 100, 100, "fisheye")
    assert pixel.flatten().tolist() == pytest.approx([50 + 75 * math.pi, 50])


def test_the_twins_of_the_stages_make_the_whole_render():
    want, alphas, meta = _rasterization(**SCENE)
    radii, centres, depths, conics, _ = _torch_impl._fully_fused_projection(
        MEANS, COVARS, VIEWMATS, KS, 45, 35
    )
    _, keys, ids = _torch_impl._isect_tiles(centres, radii, depths, 16, 3, 3)
    tiles = 45, 35, 16, _torch_impl._isect_offset_encode(keys, 2, 3, 3), ids
    colors = SCENE["colors"].expand(2, -1, -1)
    got = _torch_impl._rasterize_to_pixels(centres, conics, colors, meta["opacities"], *tiles)
    assert relative_error(got[0], want) < 1e-4
    assert relative_error(got[1], alphas) < 1e-4


def test_the_2dgs_twins_make_the_whole_render():
    want, *_, meta = splatwise.rasterization_2dgs(**SCENE)
    _, centres, _, transforms, normals = _torch_impl_2dgs._fully_fused_projection_2dgs(
        MEANS, QUATS, SCALES, VIEWMATS, KS, 45, 35
    )
    splats = centres, transforms, SCENE["colors"].expand(2, -1, -1), normals, meta["opacities"]
    tiles = 45, 35, 16, meta["isect_offsets"], meta["flatten_ids"]
    got, _, _ = _torch_impl_2dgs._rasterize_to_pixels_2dgs(*splats, *tiles)
    assert relative_error(got, want) < 1e-4


HELPERS = {
    "sh2rgb": [MEANS],
    "pack_unorm": [FRACTIONS[0], 11],
    "pack_111011": FRACTIONS[:3],
    "pack_8888": FRACTIONS,
    "pack_rotation": [QUATS],
    "part1by2_vec": CELLS[:1],
    "encode_morton3_vec": CELLS,
    "sort_centers": [MEANS, torch.arange(40)],
}


@pytest.mark.parametrize("name", HELPERS)
def test_the_exporters_helpers(name):
    assert_close(*(f(*HELPERS[name]) for f in both(exporter, name)))


def test_the_exporters_writers():
    model = parameters(40)
    flat = model | {"sh0": model["sh0"][:, 0], "shN": model["shN"].mT.flatten(1)}
    ours, theirs = both(exporter, "splat2ply_bytes")
    assert ours(**flat) == theirs(**flat)
    compressed = exporter.splat2ply_bytes_compressed
    assert compressed(**flat) == exporter.export_splats(**model, format="ply_compressed")
    opaque = int((model["opacities"] > 0).sum())
    assert f"element vertex {opaque}\n".encode() in compressed(**flat, opacity_threshold=0.5)
    del flat["shN"]
    assert exporter.splat2splat_bytes(**flat) == exporter.export_splats(**model, format="splat")
