"""Lift labels from photos onto the Gaussians: train features, and a head that classifies them."""

from dataclasses import replace
from pathlib import Path

import torch
import tyro
from torch import Tensor

import splatwise

FEATURES, CLASSES = 8, 3


class Segmentation(splatwise.Loss):
    planes = ("features",)  # an attribute of the model, blended like colour
    lr = 1e-2  # for the head, which the trainer steps and keeps in its checkpoints

    def __init__(self) -> None:
        super().__init__()
        self.head = torch.nn.Parameter(torch.eye(FEATURES, CLASSES))

    def forward(self, render: splatwise.Render, sample: splatwise.Sample) -> Tensor:
        # Here a pixel's class is its strongest channel. Real labels would go by `sample.name`.
        labels, logits = sample.photo.argmax(-1), render.attributes["features"] @ self.head
        return 0.05 * torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def make_trainer(capture: Path, steps: int, resume: Path | None = None) -> splatwise.Trainer:
    photos = splatwise.load_capture(capture)
    start = splatwise.splats_from_points(photos.points, photos.colors, sh_degree=0)
    return splatwise.Trainer(
        photos,
        splatwise.TrainConfig(steps=steps, eval=True, checkpoint_every=100),
        start=replace(start, attributes={"features": torch.zeros(len(start), FEATURES)}),
        losses=[splatwise.PhotometricLoss(), Segmentation()],
        resume=resume,
    )


def main(
    capture: Path = Path("demo/capture"), steps: int = 1000, output: Path = Path("features.ply")
) -> None:
    """Train on a capture, such as `splatwise demo` writes. Run again, it resumes."""
    checkpoint = output.with_suffix(".checkpoint")
    trainer = make_trainer(capture, steps, checkpoint if checkpoint.exists() else None)
    splatwise.save(output, trainer.train(checkpoint=checkpoint), overwrite=True)
    print(f"{trainer.num_gaussians} Gaussians, {trainer.evaluate()['psnr']:.2f} dB")


if __name__ == "__main__":
    tyro.cli(main)
