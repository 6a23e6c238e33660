"""The renderer against what lies outside it: finite differences, gsplat and a CUDA recording."""

import importlib.util

import pytest
import torch

import splatwise
from tests.harness import EXACT, assert_close, gradients, without_skew
from tests.scenes import cloud
from tests.support import require, shared

OPTIONS = [
    {},
    {"rasterize_mode": "antialiased", "render_mode": "RGB+ED"},
    {"render_mode": "RGB+D"},
    {"render_mode": "D"},
]


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("sh_degree", [None, 4])
def test_the_reference_passes_gradcheck(sh_degree, options, packed):
    scene = EXACT.leaves(cloud(8, 2, size=(9, 7), sh_degree=sh_degree, backgrounds=True))
    names = [name.removeprefix("d_") for name in gradients(scene)]

    def render(*inputs):
        arguments = scene | options | dict(zip(names, inputs, strict=True))
        return splatwise.rasterization(**arguments, packed=packed)[:2]

    with splatwise.use_backend("reference"), torch.random.fork_rng():
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(render, [scene[name] for name in names], fast_mode=True)


@pytest.fixture(scope="module")
def baseline():
    """gsplat's PyTorch projection and SH, followed by a plain C compositor."""
    require("gsplat")
    spec = importlib.util.spec_from_file_location("baseline", shared("yardstick/baseline.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.rasterization


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("sh_degree", [None, 4])
def test_the_reference_matches_the_baseline(baseline, sh_degree, options):
    scene = cloud(cameras=3, sh_degree=sh_degree, backgrounds=True) | options
    want = without_skew(EXACT.render(scene, function=baseline))
    assert_close(EXACT.render(scene, packed=False), want, 1e-7)


def test_the_golden_case(backend):
    """A recording of gsplat 1.5.3 on CUDA, which kept view directions out of the gradient."""
    golden = require("safetensors.torch").load_file(shared("data/golden/basic_case.safetensors"))
    names = ("means", "quats", "scales", "opacities", "coeffs")
    leaves = backend.leaves({name: golden[name] for name in names})
    means, quats, log_scales, logits, coeffs = leaves.values()
    eye = means.new_tensor([0.123, 0.456, -8])
    viewmat = torch.eye(4).to(means)
    viewmat[:3, 3] = -eye
    K = means.new_tensor([[61.5, 0, 61.5], [0, 61.5, 41], [0, 0, 1]])

    colors = (splatwise.spherical_harmonics(3, means.detach() - eye, coeffs) + 0.5).relu()
    image, alpha, meta = splatwise.rasterization(
        *(means, quats, log_scales.exp(), logits.sigmoid(), colors, viewmat[None], K[None]),
        *(123, 82),
        packed=False,
    )
    meta["means2d"].retain_grad()
    meta["conics"].retain_grad()
    rgba = torch.cat([image, alpha], -1)[0]
    rgba.backward(golden["v_out_img"].to(rgba))

    got = {"out_img": rgba, "xys": meta["means2d"][0], "v_xy": meta["means2d"].grad[0]}
    got |= {name: meta[name][0] for name in ("conics", "depths")}
    got |= {"v_conics": meta["conics"].grad[0]} | {f"v_{k}": x.grad for k, x in leaves.items()}
    got = {name: x.detach().cpu() for name, x in got.items()}
    assert_close(got, {name: golden[name] for name in got}, 1e-4)
