"""The two regularisers of 2DGS (Huang et al., 2024), which serve 3DGS too."""

from torch import Tensor

from splatwise.core.depth_maps import depth_to_normal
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
        alpha = render.alpha.detach()
        return self.weight * (alpha * (alpha - (render.normals * from_depth).sum(-1))).mean()


class DepthDistortion(_SurfaceLoss):
    """The mean spread of depths along a ray. Its weight is per unit of length."""

    planes = ("distortion",)

    def forward(self, render: Render, sample: Sample) -> Tensor:
        return self.weight * render.distortion.mean()
