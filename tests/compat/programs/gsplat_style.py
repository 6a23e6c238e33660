"""Fits Gaussians to a picture as code for gsplat does, and prints its first and last loss."""

import torch
from fused_ssim import fused_ssim
from gsplat.rendering import rasterization
from gsplat.strategy import DefaultStrategy

torch.manual_seed(0)
device = torch.device("cuda:0")
values = {
    "means": torch.rand(60, 3) * 2 + torch.tensor([-1, -1, 3]),
    "quats": torch.randn(60, 4),
    "scales": torch.full((60, 3), -2.0),
    "opacities": torch.zeros(60),
    "colors": torch.rand(60, 3),
}
params = torch.nn.ParameterDict(values).to(device)
optimizers = {name: torch.optim.Adam([x], lr=0.05) for name, x in params.items()}
viewmats = torch.eye(4, device=device)[None]
Ks = torch.tensor([[[48.0, 0, 16], [0, 48, 12], [0, 0, 1]]]).cuda()
target = torch.linspace(0, 1, 32, device="cuda")[:, None].expand(1, 24, 32, 3)
strategy = DefaultStrategy(refine_start_iter=5, refine_every=10)
state, losses = strategy.initialize_state(), []

for step in range(40):
    shapes = params["means"], params["quats"], params["scales"].exp()
    looks = params["opacities"].sigmoid(), params["colors"]
    image, _, info = rasterization(*shapes, *looks, viewmats, Ks, 32, 24, packed=False)
    strategy.step_pre_backward(params, optimizers, state, step, info)
    alike = fused_ssim(image.permute(0, 3, 1, 2), target.permute(0, 3, 1, 2), padding="valid")
    loss = 0.8 * (image - target).abs().mean() + 0.2 * (1 - alike)
    loss.backward()
    for optimizer in optimizers.values():
        optimizer.step()
        optimizer.zero_grad()
    strategy.step_post_backward(params, optimizers, state, step, info)
    torch.cuda.synchronize()
    losses.append(loss.item())

assert len(params["means"]) > 60
print(losses[0], losses[-1])
