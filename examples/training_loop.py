"""A training loop of one's own: render, compare, step, and let a strategy add Gaussians."""

import random
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
import tyro
from knot import camera_at, knot, photograph
from torch import Tensor

import splatwise
from splatwise import Camera, Splats

RATES = {"means": 5e-4, "quats": 2e-3, "scales": 1e-2, "opacities": 5e-2, "sh0": 1e-2, "shN": 5e-4}


class Scene(NamedTuple):
    views: list[tuple[Camera, Tensor]]  # each with its uint8 photo [H, W, 3]
    start: Splats
    scale: float  # its size, in its own units
    origin: tuple[float, float, float] = (0, 0, 0)


def read_scene(path: Path, size: int) -> Scene:
    capture = splatwise.load_capture(path, max_size=size)
    if any(view.camera.fisheye for view in capture.views):
        raise SystemExit("This loop draws through pinholes; use `splatwise train` for a fisheye.")
    views = [(view.camera, view.photo()) for view in capture.train_views]
    start = splatwise.splats_from_points(capture.points, capture.colors, sh_degree=1)
    return Scene(views, start, capture.scale, capture.origin)


def knot_scene(size: int) -> Scene:
    """Photos of the knot from all round, and a few hundred rough, grey points."""
    truth = knot()
    cameras = [camera_at(2.4 * turn, (turn * 0.37) % 2 - 1, size) for turn in range(40)]
    views = [(x, (255 * photograph(truth, x).clamp(0, 1)).round().byte()) for x in cameras]
    points = truth.means[::17] + 0.03 * torch.randn_like(truth.means[::17])
    start = splatwise.splats_from_points(points, torch.full_like(points, 0.5), sh_degree=1)
    return Scene(views, start, scale=3)


def held_out_psnr(splats: Splats, scene: Scene) -> float:
    pairs = ((photograph(splats, camera), photo / 255) for camera, photo in scene.views[::8])
    return fmean(splatwise.psnr(image.clamp(0, 1), photo).item() for image, photo in pairs)


def train(scene: Scene, steps: int) -> Splats:
    # Strategies know parameters by these names, and need an optimizer for each.
    start = scene.start
    values = start.means, start.quats, start.log_scales, start.opacity_logits, start.sh0, start.shN
    params = {name: torch.nn.Parameter(x.clone()) for name, x in zip(RATES, values, strict=True)}
    rates = RATES | {"means": RATES["means"] * scene.scale}
    optimizers: dict[str, torch.optim.Optimizer] = {
        name: torch.optim.Adam([params[name]], rate, eps=1e-15) for name, rate in rates.items()
    }
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizers["means"], 0.02 ** (1 / steps))
    strategy = splatwise.DefaultStrategy(
        refine_start_iter=steps // 10,
        refine_stop_iter=steps // 2,
        refine_every=max(steps // 15, 25),
        grow_grad2d=5e-4,
    )
    state = strategy.initialize_state(scene.scale)

    views = [view for index, view in enumerate(scene.views) if index % 8]
    for step in range(steps):
        camera, photo = random.choice(views)
        images, _, meta = splatwise.rasterization(
            params["means"],
            params["quats"],
            params["scales"].exp(),
            params["opacities"].sigmoid(),
            torch.cat([params["sh0"], params["shN"]], 1),
            camera.viewmat[None],
            camera.K[None],
            camera.width,
            camera.height,
            sh_degree=start.sh_degree,
        )
        strategy.step_pre_backward(params, optimizers, state, step, meta)
        splatwise.photometric_loss(images[0], photo / 255).backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        schedule.step()
        strategy.step_post_backward(params, optimizers, state, step, meta, packed=True)

    means, quats, log_scales, logits, sh0, shN = (params[name].detach() for name in RATES)
    return Splats(means, quats, log_scales, logits, sh0, shN, scene.origin)


def main(
    capture: Path | None = None,
    output: Path = Path("trained.ply"),
    size: int = 160,
    steps: int = 1500,
) -> None:
    """Train on all but every 8th photo, and score on those.

    Args:
        capture: A COLMAP folder or a transforms.json. By default, photos of a knot.
        output: Is replaced by the model, in the format that its name ends in.
        size: The photos' longer side, in pixels.
        steps: Optimisation steps.
    """
    random.seed(0)
    torch.manual_seed(0)
    scene = read_scene(capture, size) if capture else knot_scene(size)
    print(f"Before: {held_out_psnr(scene.start, scene):.1f} dB with {len(scene.start)} Gaussians")
    splats = train(scene, steps)
    print(f"After:  {held_out_psnr(splats, scene):.1f} dB with {len(splats)} Gaussians")
    splatwise.save(output, splats, overwrite=True)


if __name__ == "__main__":
    tyro.cli(main)
