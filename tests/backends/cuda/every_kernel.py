"""Small calls that between them launch every CUDA kernel, and most of the variants."""

from unittest.mock import patch

import torch

import splatwise
from splatwise.backends import backend_for
from splatwise.backends.cuda import binning
from splatwise.backends.cuda.compositing import Reduction
from splatwise.backends.state import Update
from splatwise.cuda import _wrapper
from splatwise.training.step.fused import fused_step
from tests.harness import Backend
from tests.scenes import cloud
from tests.training.steps import RATES, model_and_cameras, run


def run_every_kernel():
    """On the `cuda` back ends, with CPU tensors."""
    atomic, ordered = Backend("cuda"), Backend("cuda:ordered")
    scene = cloud(30, size=(20, 18), sh_degree=3)
    atomic.render(scene | {"colors": scene["colors"].bfloat16()})
    ordered.render(cloud(30, size=(20, 18), sh_degree=4, channels=40), tile_size=7, absgrad=True)
    ordered.render(scene, function=splatwise.rasterization_2dgs, depth_at="intersection")
    atomic.render(scene, with_ut=True, with_eval3d=True)
    with patch.object(binning, "_MAX_SHORT", 0), splatwise.use_backend("cuda"):
        for reduction in Reduction:
            with patch.object(backend_for(RATES), "reduction", reduction):
                atomic.render(scene, with_ut=True)
    ordered.render(scene, camera_model="ortho", with_eval3d=True, render_mode="RGB-d")

    meta = splatwise.rasterization(**scene, packed=False)[2]
    with splatwise.use_backend("cuda"):
        run(fused_step, 3, scene={"count": 30, "size": (20, 18)}, sh_degree=3)
        state = model_and_cameras(3)[0].state
        backend_for(RATES).adam(state, state.values.clone(), state.sh.clone(), Update(1, RATES, 1))
        _wrapper.rasterize_to_indices_in_range(
            *(0, 9, torch.ones(1, 18, 20), meta["means2d"], meta["conics"], meta["opacities"]),
            *(20, 18, 16, meta["isect_offsets"], meta["flatten_ids"]),
        )
