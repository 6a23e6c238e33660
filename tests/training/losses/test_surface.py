import torch

import splatwise
from splatwise.training.losses.surface import NormalConsistency
from splatwise.utils import depth_to_normal


def test_normal_consistency_and_its_gradients_are_those_of_the_formula():
    random = torch.Generator().manual_seed(0)
    depth, alpha = 1 + torch.rand(2, 6, 8, generator=random)
    normals = torch.randn(6, 8, 3, generator=random)
    leaves = depth.requires_grad_(), normals.requires_grad_()
    K = torch.tensor([[9.0, 0, 4], [0, 9, 3], [0, 0, 1]])
    camera = splatwise.Camera(torch.eye(4), K, 8, 6)
    sample = splatwise.Sample(camera, torch.zeros(6, 8, 3, dtype=torch.uint8), depth.device)
    render = splatwise.Render({"depth": depth, "alpha": alpha, "normals": normals})

    got = NormalConsistency(0.5)(render, sample)
    from_depth = depth_to_normal(depth[..., None], torch.eye(4), K)
    want = 0.5 * (alpha * (alpha - (normals * from_depth).sum(-1))).mean()
    torch.testing.assert_close(
        [got, *torch.autograd.grad(got, leaves)], [want, *torch.autograd.grad(want, leaves)]
    )
