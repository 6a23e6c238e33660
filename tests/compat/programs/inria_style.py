"""The same through Inria's packages."""

import torch
from diff_gaussian_rasterization import GaussianRasterizationSettings, GaussianRasterizer
from simple_knn._C import distCUDA2

torch.manual_seed(0)
points = (torch.rand(60, 3) * 2 + torch.tensor([-1, -1, 3])).cuda()
sizes = distCUDA2(points).sqrt().log()[:, None].repeat(1, 3) - 1
logits, shs = torch.zeros(60, 1, device="cuda"), torch.zeros(60, 4, 3, device="cuda")
turns = torch.randn(60, 4, device="cuda")
learned = [x.requires_grad_() for x in (points, sizes, logits, shs, turns)]
optimizer = torch.optim.Adam(learned, lr=0.05)

to_clip = torch.tensor([[3.0, 0, 0, 0], [0, 4, 0, 0], [0, 0, 1, -0.01], [0, 0, 1, 0]])
origin, view = torch.zeros(3).cuda(), torch.eye(4).cuda()
camera = 24, 32, 1 / 3, 1 / 4, origin, 1.0, view, to_clip.T.cuda(), 1, origin
rasterizer = GaussianRasterizer(GaussianRasterizationSettings(*camera, False, False))
target, losses = torch.linspace(0, 1, 32).to("cuda").expand(3, 24, 32), []

for _ in range(40):
    on_screen = torch.zeros_like(points, requires_grad=True, device="cuda")
    image, radii = rasterizer(
        points, on_screen, logits.sigmoid(), shs=shs, scales=sizes.exp(), rotations=turns
    )
    loss = (image - target).abs().mean()
    optimizer.zero_grad()
    loss.backward()
    assert on_screen.grad[radii > 0, :2].any()
    optimizer.step()
    losses.append(loss.item())

print(losses[0], losses[-1])
