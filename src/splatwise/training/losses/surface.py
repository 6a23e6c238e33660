"""The two regularisers of 2DGS (Huang et al., 2024), which serve 3DGS too."""

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients
from splatwise.core.buffers import copy_of, new_empty, product
from splatwise.core.depth_maps import depth_to_normal
from splatwise.ops.stages import differentiable
from splatwise.rendering.planes import Render
from splatwise.training.losses.base import Loss
from splatwise.training.sample import Sample

_FROM = 0.5  # of the run; before that, the depth is too rough to learn normals from


class _SurfaceLoss(Loss):
    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def applies(self, sample: Sample) -> bool:
        return sample.progress >= _FROM


class NormalConsistency(_SurfaceLoss):
    """The mean over pixels of sum_i w_i (1 - n_i . N), with N the normal of the depth map."""

    planes = ("depth", "normals")

    def forward(self, render: Render, sample: Sample) -> Tensor:
        camtoworld, K = (x.to(sample.device) for x in (sample.camera.camtoworld, sample.camera.K))
        from_depth = depth_to_normal(render.depth[..., None], camtoworld, K)
        return self.weight * _disagreement(render.normals, from_depth, render.alpha.detach())


class DepthDistortion(_SurfaceLoss):
    """The mean spread of depths along a ray. Its weight is per unit of length."""

    planes = ("distortion",)

    def forward(self, render: Render, sample: Sample) -> Tensor:
        return self.weight * render.distortion.mean()


class ThinSurfaces(Loss):
    """The spread of depths along a ray, as a share of its depth.

    It costs a cut-out nothing, as the outline fixes where the subject is, and it stands in for the
    side views that a survey lacks. In other scenes it also fixes surfaces that are still misplaced.
    In a GPU's queue a kernel takes its place: see `LossTarget.thinness`.
    """

    planes = ("distortion", "depth")
    WEIGHT = 0.4
    _FROM, _EVERY = 0.3, 6  # of the run; steps

    def applies(self, sample: Sample) -> bool:
        due = sample.progress >= self._FROM and sample.step % self._EVERY == 0
        return due and not sample.camera.fisheye  # at whose rim the depth is zero

    def forward(self, render: Render, sample: Sample) -> Tensor:
        per_depth = copy_of(render.depth).reciprocal_().nan_to_num_(posinf=0)  # nothing is there
        return self.WEIGHT * (render.distortion * per_depth).mean()


def _disagreement(normals: Tensor, others: Tensor, alpha: Tensor) -> Tensor:
    """The mean of alpha (alpha - normals . others), in recycled memory. Alpha takes no gradient."""
    weights = torch.stack([alpha] * 3, -1, out=new_empty(normals, *normals.shape))
    weighted = product(others, weights)
    total = product(alpha, alpha).sum() - product(weighted, normals).sum()

    def pullback(gradient: Tensor | None) -> Gradients:
        if gradient is None:
            return None, None
        factor = -gradient / alpha.numel()
        return product(weighted, factor), product(normals, weights).mul_(factor)

    return differentiable(lambda: ([total / alpha.numel()], pullback), (normals, others))[0]
