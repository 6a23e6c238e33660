"""Train with a loss of your own: depth should be smooth wherever the photo is."""

from pathlib import Path

import torch
import tyro
from torch import Tensor

import splatwise


class SmoothDepth(splatwise.Loss):
    planes = ("depth",)  # drawn for it, beside colour and alpha

    def applies(self, sample: splatwise.Sample) -> bool:
        return sample.progress > 0.25  # before that, the depth means little

    def forward(self, render: splatwise.Render, sample: splatwise.Sample) -> Tensor:
        inverse_depth = render.alpha / render.depth.clamp(min=1e-6)
        total = torch.zeros((), device=inverse_depth.device)
        for axis in (0, 1):
            edges = sample.photo.diff(dim=axis).abs().mean(-1)
            total = total + (inverse_depth.diff(dim=axis).abs() * (-20 * edges).exp()).mean()
        return 0.1 * total


def make_trainer(capture: Path, steps: int, resume: Path | None = None) -> splatwise.Trainer:
    return splatwise.Trainer(
        splatwise.load_capture(capture),
        splatwise.TrainConfig(steps=steps, eval=True, checkpoint_every=100),
        losses=[splatwise.PhotometricLoss(), SmoothDepth()],
        resume=resume,
    )


def main(
    capture: Path = Path("demo/capture"), steps: int = 1000, output: Path = Path("smooth.ply")
) -> None:
    """Train on a capture, such as `splatwise demo` writes. Run again, it resumes."""
    checkpoint = output.with_suffix(".checkpoint")
    trainer = make_trainer(capture, steps, checkpoint if checkpoint.exists() else None)
    splatwise.save(output, trainer.train(checkpoint=checkpoint), overwrite=True)
    print(f"{trainer.num_gaussians} Gaussians, {trainer.evaluate()['psnr']:.2f} dB")


if __name__ == "__main__":
    tyro.cli(main)
