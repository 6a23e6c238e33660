"""Train with a densifier of your own: split what stands out from a running mean of the scores."""

from collections.abc import Mapping
from pathlib import Path

import torch
import tyro

import splatwise


class SplitOutliers(splatwise.Densifier):
    usual = torch.zeros(())  # the running mean, which a checkpoint has to keep

    def after_step(self, model: splatwise.GaussianModel, step: int) -> None:
        if step % 25 != 24 or step > 0.7 * self.plan.steps:
            return
        scores = model.grad2d / model.times_drawn.clamp(min=1)
        self.usual = (self.usual + scores.median().cpu()) / 2
        kept = (model["opacities"].sigmoid() > 0.01).nonzero()[:, 0]
        parents = kept[scores[kept] > 4 * self.usual][: max(self.plan.max_gaussians - len(kept), 0)]

        model["scales"][parents] -= 0.3
        model.reset_moments(parents)
        model.select(torch.cat([kept, parents]))  # moments and attributes follow
        means, sizes = model["means"][len(kept) :], model["scales"][len(kept) :].amax(1, True).exp()
        means += sizes * torch.randn_like(means)  # the trainer seeds each step
        model.reset_statistics()

    def state_dict(self) -> Mapping[str, torch.Tensor]:
        return {"usual": self.usual}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        self.usual = state["usual"]


def make_trainer(capture: Path, steps: int, resume: Path | None = None) -> splatwise.Trainer:
    photos = splatwise.load_capture(capture)
    config = splatwise.TrainConfig(steps=steps, eval=True, checkpoint_every=100)
    return splatwise.Trainer(photos, config, densifier=SplitOutliers(), resume=resume)


def main(
    capture: Path = Path("demo/capture"), steps: int = 1000, output: Path = Path("split.ply")
) -> None:
    """Train on a capture, such as `splatwise demo` writes. Run again, it resumes."""
    checkpoint = output.with_suffix(".checkpoint")
    trainer = make_trainer(capture, steps, checkpoint if checkpoint.exists() else None)
    splatwise.save(output, trainer.train(checkpoint=checkpoint), overwrite=True)
    print(f"{trainer.num_gaussians} Gaussians, {trainer.evaluate()['psnr']:.2f} dB")


if __name__ == "__main__":
    tyro.cli(main)
