"""The single projection operations against gsplat's PyTorch implementation."""

import pytest
import torch

import splatwise
from splatwise.cuda._wrapper import persp_proj
from tests.harness import EXACT, assert_close, gradients, weighted_sum, without_skew
from tests.modes import in_mode
from tests.scenes import cloud
from tests.support import require

SCENE = cloud(40, 3, batch=(2,))
SIZE = SCENE["width"], SCENE["height"]
CAMERA_MODELS = ["pinhole", "ortho", "fisheye"]


@pytest.fixture(scope="module")
def theirs():
    return require("gsplat.cuda._torch_impl")


def run(backend, function, scene=SCENE):
    """The outputs of `function(**tensors)` and the gradients of those that are floats."""
    leaves = backend.leaves({k: x for k, x in scene.items() if isinstance(x, torch.Tensor)})
    outputs = [x for x in function(**leaves) if x is not None]
    weighted_sum(*(x for x in outputs if x.is_floating_point())).backward()
    return {k: x.detach().cpu() for k, x in (dict(enumerate(outputs)) | gradients(leaves)).items()}


def drawn(radii, *fields):
    """gsplat leaves values in the rows that it culls."""
    return radii, *(x[(radii > 0).all(-1)] for x in fields)


def assert_same(got, want, tolerance=2e-5):
    assert got.keys() == want.keys()
    assert_close(got, without_skew(want), tolerance)


@pytest.mark.parametrize(
    "flags", [(True, True, False), (True, True, True), (True, False, False), (False, True, True)]
)
def test_covariances_and_precisions(backend, theirs, flags):
    def through(function):
        return lambda quats, scales, **_: function(quats, scales, *flags)

    want = run(EXACT, through(theirs._quat_scale_to_covar_preci))
    assert_same(run(backend, through(splatwise.quat_scale_to_covar_preci)), want)


@pytest.mark.parametrize("model", CAMERA_MODELS)
def test_world_to_cam_and_proj(backend, theirs, model):
    def through(to_camera, project):
        def function(means, covars, viewmats, Ks, **_):
            means, covars = to_camera(means, covars, viewmats)
            return means, covars, *project(means, covars, Ks, *SIZE)

        return function

    def ours(*arguments):
        return persp_proj(*arguments) if model == "pinhole" else splatwise.proj(*arguments, model)

    # In front of the cameras: a fisheye is not defined behind them.
    scene = in_mode("covars", SCENE) | {"means": SCENE["means"].clamp(-2, 2)}
    project = getattr(theirs, f"_{model.replace('pinhole', 'persp')}_proj")
    want = run(EXACT, through(theirs._world_to_cam, project), scene)
    assert_same(run(backend, through(splatwise.world_to_cam, ours), scene), want)


@pytest.mark.parametrize("triu", [None, True], ids=["factors", "covars"])
@pytest.mark.parametrize("model", CAMERA_MODELS)
def test_the_fused_projection(backend, theirs, model, triu):
    options = {"near_plane": 3.0, "eps2d": 0.2, "calc_compensations": True, "camera_model": model}

    def ours(means, quats, scales, viewmats, Ks, **_):
        shapes = None, quats, scales
        if triu:
            shapes = splatwise.quat_scale_to_covar_preci(quats, scales, triu=True)[0], None, None
        return drawn(
            *splatwise.fully_fused_projection(means, *shapes, viewmats, Ks, *SIZE, **options)
        )

    def gsplats(means, quats, scales, viewmats, Ks, **_):
        covars, _ = theirs._quat_scale_to_covar_preci(quats, scales)
        return drawn(*theirs._fully_fused_projection(means, covars, viewmats, Ks, *SIZE, **options))

    scene = in_mode("zoom=0.2", SCENE) if model == "ortho" else SCENE
    assert_same(run(backend, ours, scene), run(EXACT, gsplats, scene))


@pytest.mark.no_webgpu
def test_the_fused_projection_of_surfels(backend):
    def through(project):
        def function(means, quats, scales, viewmats, Ks, **_):
            # gsplat's PyTorch code scales normals by the third scale, which its CUDA code does not.
            scales = torch.nn.functional.pad(scales[..., :2], (0, 1), value=1.0)
            return drawn(*project(means, quats, scales, viewmats, Ks, *SIZE))

        return function

    want = run(EXACT, through(require("gsplat.cuda._torch_impl_2dgs")._fully_fused_projection_2dgs))
    assert_same(run(backend, through(splatwise.fully_fused_projection_2dgs)), want)


@pytest.mark.parametrize("surfels", [False, True], ids=["3dgs", "2dgs"])
def test_packed_results_are_the_dense_rows_that_are_drawn(backend, surfels):
    means, quats, scales, _, viewmats, Ks, *_ = backend.leaves(SCENE).values()

    def project(packed):
        rest = quats, scales, viewmats, Ks, *SIZE
        if surfels:
            return splatwise.fully_fused_projection_2dgs(means, *rest, packed=packed)
        *results, none = splatwise.fully_fused_projection(means, None, *rest, packed=packed)
        assert none is None
        return results

    dense, packed = project(False), project(True)
    ids = (dense[0][..., 0] > 0).nonzero(as_tuple=True)
    for got, want in zip(packed, [*ids, *(x[ids] for x in dense)], strict=True):
        assert torch.equal(got, want)


@pytest.mark.no_webgpu
def test_the_unscented_operation_is_the_renderers(backend):
    scene = backend.leaves(in_mode("opencv rolling=1", SCENE))
    colors, _ = scene.pop("colors"), scene.pop("sh_degree")
    *got, _ = splatwise.fully_fused_projection_with_ut(**scene)
    _, _, meta = splatwise.rasterization(**scene, colors=colors, with_ut=True, packed=False)
    for name, value in zip(("radii", "means2d", "depths", "conics"), got, strict=True):
        assert value.any()
        assert torch.equal(value, meta[name]), name
