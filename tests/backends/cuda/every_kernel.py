"""Small calls that between them launch every CUDA kernel, and most of the variants."""

from unittest.mock import patch

import torch

import splatwise
from splatwise.backends.cuda import binning, splitting
from splatwise.backends.cuda.compositing import Reduction
from splatwise.cuda import _wrapper
from splatwise.training.step import train_step
from tests.harness import Backend
from tests.scenes import cloud
from tests.training.steps import MODES, run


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
            with patch.object(splitting, "REDUCTION", reduction):
                atomic.render(scene, with_ut=True)
    ordered.render(scene, camera_model="ortho", with_eval3d=True, render_mode="RGB-d")

    meta = splatwise.rasterization(**scene, packed=False)[2]
    with splatwise.use_backend("cuda"):
        for mode in ("degree 3", "thin surfaces", "2dgs batch of all", "wide fisheye batch of all"):
            run(train_step, scene={"count": 30, "size": (20, 18)}, steps=2, **MODES[mode])
        splatwise.rasterization(**scene)  # with poses that take no gradient
        _wrapper.adam(*torch.ones(4, 30, 3), torch.arange(30) % 2, 0.1, 0.9, 0.99, 1e-8)
        _wrapper.rasterize_to_indices_in_range(
            *(0, 9, torch.ones(1, 18, 20), meta["means2d"], meta["conics"], meta["opacities"]),
            *(20, 18, 16, meta["isect_offsets"], meta["flatten_ids"]),
        )
