"""A few steps of a small model in each mode of the training step, on the chosen back end."""

from dataclasses import replace

import torch

from splatwise import Camera, ImageModule, Loss, PhotometricLoss, Sample, Splats
from splatwise.backends import backend_for, home_device
from splatwise.backends.interface import Feature
from splatwise.backends.state import ROW, Skipped, Statistic, Update, from_rows
from splatwise.core.splats import as_discs
from splatwise.training.appearance.corrections import Exposure
from splatwise.training.appearance.matting import Background, ImageCircle, Mask
from splatwise.training.losses.surface import DepthDistortion, NormalConsistency, ThinSurfaces
from splatwise.training.model import GaussianModel
from splatwise.training.plan import Plan
from splatwise.training.step import StepInputs
from tests.harness import weighted_sum
from tests.scenes import Dice, cloud

STEPS = 5
RATES = torch.linspace(1e-3, 3e-3, ROW)


class Reads(Loss):
    """Gives each value of these planes another gradient."""

    def __init__(self, *planes):
        super().__init__()
        self.planes = planes

    def forward(self, render, sample):
        images = [(vars(render) | render.attributes)[name] for name in self.planes]
        if "depth" in self.planes:  # that of a nearly empty pixel is all rounding
            images[self.planes.index("depth")] = render.depth * render.alpha.square()
        return weighted_sum(*images) / render.alpha.numel()


class Tone(ImageModule):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor([0.7, 0.8, 0.9]))

    def forward(self, render, sample):
        render.color = self.gain * render.color.square() + 0.1


class LearnedCamera(ImageModule):
    def __init__(self):
        super().__init__()
        self.pose = torch.nn.Parameter(torch.zeros(3, 4))
        self.focal, self.principal = (torch.nn.Parameter(torch.zeros(2)) for _ in range(2))

    def prepare(self, sample):
        camera, pad = sample.camera, torch.nn.functional.pad
        change = torch.cat([self.focal.diag(), self.principal[:, None]], 1)
        sample.camera = replace(
            camera,
            viewmat=camera.viewmat + pad(self.pose, (0, 0, 0, 1)).cpu(),
            K=camera.K + pad(change, (0, 0, 0, 1)).cpu(),
        )


class LearnedBackground(ImageModule):
    def __init__(self):
        super().__init__()
        self.color = torch.nn.Parameter(torch.tensor([0.3, 0.6, 0.9]))

    def prepare(self, sample):
        sample.background = self.color


def exposure():
    module = Exposure(Plan(STEPS, 1, 1.0, STEPS, 1), 0.0)
    module.values.copy_(Dice(3).uniform(-0.5, 0.5, STEPS, 3))
    return module


def background(shows_through=True):
    return Background((0.9, 0.2, 0.5), 0, shows_through)


def surface_losses():
    return [PhotometricLoss(), NormalConsistency(0.5), DepthDistortion(0.1)]


def thin_losses():
    return [PhotometricLoss(), ThinSurfaces()]


COSTS = {"opacity_cost": 1e-3, "scale_cost": 2e-3}
_ALL_PLANES = ("alpha", "depth", "normals", "distortion", "median_depth", "features", "weight")
_DISCS, _FISHEYE = {"flat": True}, {"lens": {"model": "fisheye"}}

# Arguments for `run`. The parts are made anew for each.
MODES = {
    **{f"degree {degree}": {"degree": degree} for degree in range(5)},
    **{mode.name: {"update": {"skipped": mode, **COSTS}} for mode in Skipped},
    "resting harmonics": {"sh_rests": (2, 4)},
    "antialiased": {"antialiased": True},
    "no absgrad": {"absgrad": False, "losses": lambda: [PhotometricLoss(0.7)]},
    "background": {"modules": lambda: [background()]},
    "alpha photo": {"modules": lambda: [background()], "channels": 4},
    "exposure": {"modules": lambda: [exposure()]},
    "exposure of an alpha photo": {"modules": lambda: [background(), exposure()], "channels": 4},
    "mask": {"modules": lambda: [background(False), exposure(), Mask()], "channels": 4},
    "thin surfaces": {"modules": lambda: [background()], "losses": thin_losses, "channels": 4},
    "thin surfaces with a mask": {
        "modules": lambda: [background(False), Mask()],
        "losses": thin_losses,
        "channels": 4,
    },
    "own module": {"modules": lambda: [background(), Tone()]},
    "learned background": {"modules": lambda: [LearnedBackground()]},
    "camera": {"modules": lambda: [LearnedCamera()], "antialiased": True},
    **{
        name: {"losses": lambda name=name: [PhotometricLoss(), Reads(name)]} for name in _ALL_PLANES
    },
    "depth alone": {"losses": lambda: [Reads("depth")]},
    "normal loss": {"losses": surface_losses, "modules": lambda: [LearnedCamera()]},
    **{
        f"batch {x.name}": {"batch": 3, "update": {"skipped": x}, "sh_rests": (2,)} for x in Skipped
    },
    "batch of all": {
        "batch": 2,
        "losses": lambda: [PhotometricLoss(), Reads(*_ALL_PLANES)],
        "modules": lambda: [LearnedCamera(), background(), exposure()],
    },
    "2dgs": _DISCS,
    "2dgs depth": {**_DISCS, "losses": lambda: [PhotometricLoss(), Reads("depth")]},
    "2dgs losses": {**_DISCS, "losses": surface_losses, "modules": lambda: [LearnedCamera()]},
    "2dgs batch of all": {**_DISCS, "batch": 2, "losses": lambda: [Reads("color", *_ALL_PLANES)]},
    "fisheye": {**_FISHEYE, "modules": lambda: [ImageCircle()]},
    "wide fisheye batch of all": {
        **_FISHEYE,
        "zoom": 0.4,
        "batch": 2,
        "losses": lambda: [PhotometricLoss(), Reads(*_ALL_PLANES)],
        "modules": lambda: [LearnedCamera(), ImageCircle()],
    },
    "distorted": {
        "lens": {"radial_coeffs": (0.05, 0.01, 0, 0)},
        "modules": lambda: [LearnedCamera()],
    },
    "ortho": {
        "lens": {"model": "ortho"},
        "zoom": 0.25,
        "losses": lambda: [Reads("color", "normals")],
    },
}


def needs(mode):
    return {
        Feature.SURFELS if key == "flat" else Feature.LENSES for key in {"flat", "lens"} & {*mode}
    }


def model_and_cameras(degree, count=150, size=(45, 35), shrink=1, flat=False):
    scene, dice = cloud(count, STEPS, size=size, sh_degree=degree), Dice(4)
    splats = Splats(
        scene["means"],
        scene["quats"],
        (scene["scales"] / shrink).log(),
        scene["opacities"].logit(1e-4),
        *scene["colors"].split([1, (degree + 1) ** 2 - 1], 1),
        attributes={
            "features": dice.normal(count, 5),
            "label": torch.arange(count),
            "weight": dice.normal(count),
        },
    )
    poses = zip(scene["viewmats"], scene["Ks"], strict=True)
    model = GaussianModel((as_discs(splats) if flat else splats).to(home_device()))
    return model, [Camera(viewmat, K, *size) for viewmat, K in poses]


def run(
    step,
    degree=2,
    *,
    scene=(),
    flat=False,
    lens=(),
    zoom=1,
    batch=1,
    channels=3,
    losses=lambda: [PhotometricLoss()],
    modules=list,
    update=(),
    sh_rests=(),
    steps=STEPS,
    **settings,
):
    """The state after some steps, with the values as changes so that errors are not drowned."""
    model, cameras = model_and_cameras(degree, flat=flat, **dict(scene))
    start, dice, totals, losses, modules = model.splats(), Dice(1), [], losses(), modules()
    backend, device = backend_for(start.means), start.means.device
    for module in modules:
        if any(True for _ in module.parameters()):
            module.to(device)

    def sample(index):
        camera = cameras[index]
        camera = replace(camera, K=camera.K * torch.tensor([zoom, zoom, 1]), **dict(lens))
        pixels = dice.uniform(0, 256, camera.height, camera.width, channels).byte()
        return Sample(camera, pixels, device, index, progress=1.0)

    for count in range(1, steps + 1):
        inputs = StepInputs(
            [sample((count - 1 + k) % STEPS) for k in range(batch)],
            losses,
            # With a tiny eps, Adam would turn a gradient that is all rounding into a whole step.
            Update(count, RATES, 0.0 if count in sh_rests else 5e-4, eps=1e-8, **dict(update)),
            sh_degree=min(count, degree),
            scene_scale=1.0,
            modules=modules,
            attribute_rates={"features": 1e-4, "weight": 2e-4},
            **{"absgrad": True} | settings,
        )
        totals.append(step(backend, model, inputs).loss)
        for module in modules:
            module.after_step(count - 1)

    results = as_results(model, start) | {"losses": torch.tensor(totals)}
    for module in modules:
        results |= {f"d_{name}": x.grad.cpu() for name, x in module.named_parameters()}
        if isinstance(module, Exposure):
            results["exposure"] = module.moments
    return results


def as_results(model, start):
    state, before = model.state, GaussianModel(start).state
    results = {kind.name: state.statistics[:, kind] for kind in Statistic}
    moved = from_rows(state.values - before.values, state.sh - before.sh, model.sh_degree)
    for kind, tables in {
        "moved": moved,
        "first": model.moments(0),
        "second": model.moments(1),
    }.items():
        results |= {f"{kind} {name}": x for name, x in tables.items()}
    return {name: x.cpu() for name, x in (results | {"stepped": state.stepped}).items()}
