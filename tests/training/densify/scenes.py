"""Random models in the middle of a run, with all that the default densifier looks at."""

from dataclasses import dataclass, replace

import torch

from splatwise import Camera, splats_from_points, use_backend
from splatwise.backends import backend_for
from splatwise.training.appearance.matting import Matting
from splatwise.training.background.sky import Sky, find_sky
from splatwise.training.densify.budget import BudgetDensifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.model import GaussianModel
from splatwise.training.plan import Plan
from tests.training.background.scenes import BLUE, UP, clouds, photographed

COUNT = 1500
ROUND = 39  # the step that ends the fourth round, and limits sizes in a survey


@dataclass(frozen=True)
class Scene:
    cameras: list[Camera]
    points: torch.Tensor
    sky: Sky | None = None

    @classmethod
    def under_a_sky(cls, folder):
        capture = photographed(folder, clouds(), size=(48, 36), seeds=20)
        sky = find_sky(capture, capture.views, UP, Matting())
        return cls([view.camera for view in capture.views], capture.points, sky)

    @classmethod
    def survey(cls, east=0.0):
        """From 6 above a field that lies this far from the origin."""
        grid = torch.cartesian_prod(*[torch.linspace(-3, 3, 5)] * 2, torch.zeros(1))
        ground = grid + torch.tensor([east, 0, 0])
        eyes = ground + torch.tensor([0.0, 0, -6])
        cameras = [Camera.look_at(*x, width=64, height=48) for x in zip(eyes, ground, strict=True)]
        return cls(cameras, ground)

    def densifier(self, revision=2, most=2 * COUNT):
        densifier = BudgetDensifier(FreeSpace(self.cameras, self.points, self.sky))
        densifier.plan = Plan(120, most, 1.0, 18, 64, revision)
        return densifier

    def model(self, backend="cpu", device="cpu", degree=1, count=COUNT, faint=False, **fields):
        """As the back end holds it after a step. One in ten is faint, and one in ten idle."""
        generator = torch.Generator().manual_seed(0)
        splats = splats_from_points(self.points, torch.tensor(BLUE).expand_as(self.points), degree)
        splats = splats[torch.arange(count) % len(splats)]
        model = GaussianModel(replace(splats, **fields))
        model["scales"].fill_(-3.5)
        model["opacities"].fill_(-20 if faint else -2)
        spreads = {"means": 3 * torch.rand(count, 1, generator=generator) ** 3}
        spreads |= {"scales": 2, "opacities": 2}
        for name in ("means", "quats", "scales", "opacities", "sh0", "shN"):
            noise = torch.randn(model[name].shape, generator=generator)
            model[name] += spreads.get(name, 1) * noise
        model["means"][::50] *= 100 if self.sky else 1  # some are part of it
        model["scales"][::7] = model["scales"][::7, :1]  # round, as seeds are
        for table in (model.state.moments, model.state.sh_moments, model.state.statistics):
            table.uniform_(0, 4, generator=generator)
        model.state.statistics[::3] = 0  # exact ties
        model.state.stepped.random_(0, 30, generator=generator)

        moved = GaussianModel(splats.to(device)) if device != "cpu" else model
        moved.restore({name: model.read(name).clone() for name in model.table_names()}.get)
        with use_backend(backend):
            moved.stepper(backend_for(moved.state.values))
        return moved
