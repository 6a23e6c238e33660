"""The settings of a run. They are also the flags of `splatwise train`, so no torch here."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from splatwise.core.ranges import check_range
from splatwise.training.field_types import conform_fields


@dataclass(frozen=True, kw_only=True)
class LearningRates:
    """Adam's rates at the start of a run. Those left out are the recipe's own."""

    means: float | None = None
    """Of positions, in units of the scene's size."""
    quats: float | None = None
    """Of rotations."""
    scales: float | None = None
    """Of the logarithms of the scales."""
    opacities: float | None = None
    """Of the logits of the opacities."""
    sh0: float | None = None
    """Of the base colours."""
    shN: float | None = None
    """Of the view-dependent colours."""
    exposure: float | None = None
    """Of each photo's colour correction."""
    poses: float | None = None
    """Of each photo's pose: radians, and units of the scene's size."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How to train.

    Each field is the flag of `splatwise train` with that name, and `splatwise train --help` says
    what it does. A field that is None is chosen for the capture and the recipe.

    Raises:
        InputError: For a value of the wrong type or range.

    Example:
        >>> rates = splatwise.LearningRates(means=2e-4)
        >>> config = splatwise.TrainConfig(steps=3000, max_gaussians=200_000, lr=rates)
        >>> dataclasses.replace(config, model="2dgs", eval=True).steps
        3000
    """

    quality: Literal["fast", "standard", "best"] = "standard"
    """Sets the steps and the Gaussians, which also grow with the number and size of the photos."""
    steps: int | None = None
    """Optimisation steps. The schedules follow this number."""
    max_gaussians: int | None = None
    """The most Gaussians that the model may have."""
    strategy: Literal["budget", "default", "mcmc"] = "budget"
    """Splatwise's own recipe, or gsplat's with its DefaultStrategy or its MCMCStrategy."""
    model: Literal["3dgs", "2dgs"] = "3dgs"
    """Ellipsoids, or flat discs that follow surfaces."""
    eval: bool = False
    """Score the model on the capture's test split, or else on every 8th photo, held out."""
    seed: int = 0
    """Seeds every random choice. One seed gives one model, bit for bit."""
    antialiased: bool = False
    """Fade Gaussians as they shrink below a pixel. Render such a model the same way."""
    sh_degree: int = 3
    """Highest degree of the view-dependent colour, from 0 to 4."""
    init: Path | None = None
    """A splat file, point cloud or mesh, in the capture's coordinates, to replace its points."""

    max_size: int | None = None
    """Photos with a longer side than this, in pixels, are shrunk. By default, 1600."""
    lens: Literal["perspective", "fisheye", "equirectangular"] | None = None
    """For bare photos or a video: the kind of lens. Perspective, unless the files say 360."""
    frames: int | None = None
    """For a video: how many frames to pose. By default as many as the camera's movement needs."""
    gcp: Path | None = None
    """For bare photos: ground control points, in the format of OpenDroneMap's gcp_list.txt."""
    crs: str | None = None
    """For bare photos with GPS or --gcp: the coordinate system, as EPSG:25832. By default, UTM."""

    batch_size: int = 1
    """Photos in each step."""
    lr: LearningRates = field(default_factory=LearningRates)
    selective_adam: bool = False
    """Leave a Gaussian's momentum as it is in the steps that do not see it."""
    ssim_weight: float = 0.2
    """The share of SSIM in the loss; the rest is L1."""
    opacity_reg: float | None = None
    """The weight of the mean opacity in the loss."""
    scale_reg: float | None = None
    """The weight of the mean scale, in units of the scene's size."""
    normal_weight: float | None = None
    """The weight of the normals' disagreement with the depth: 0.05 for 2dgs, or else 0."""
    distortion_weight: float | None = None
    """The weight of the spread of depths along each ray: 0.01 for 2dgs, else the recipe's."""

    background: Literal["random"] | tuple[float, float, float] = (0.0, 0.0, 0.0)
    """What lies behind the model and behind transparent pixels: red, green and blue from 0 to 1."""
    masks: Path | None = None
    """A folder of images named like the photos, or one for all: black where they are masked."""
    auto_masks: bool = True
    """Without --masks, use those that the capture names or keeps in a usual place."""
    mask_mode: Literal["ignore", "transparent"] = "ignore"
    """Whether masked pixels are left out of the loss, or must show the background."""
    isolate: bool = False
    """Model the subject alone: that of --masks, or else the one that the photos circle."""
    exposure: bool = False
    """Learn a colour correction for each photo."""
    appearance: Literal["auto", "on", "none"] = "auto"
    """Even out the photos' exposure, white balance, tone and vignetting; auto, if they differ."""
    robust: bool = False
    """Leave out what only some photos show, such as passers-by, cars and shadows."""
    refine_poses: bool = False
    """Learn a correction to each photo's pose."""
    depth: Path | None = None
    """A folder of depth maps named like the photos, as NPY or 16-bit PNG: see `splatwise depth`."""
    depth_kind: Literal["auto", "metric", "relative"] = "auto"
    """Whether the maps hold depth, or inverse depth with any scale and shift for each photo."""
    depth_weight: float | None = None
    """The weight of the depth loss at the start. It fades out."""

    backend: str | None = None
    """What computes: cpu, cuda, webgpu, reference. By default SPLATWISE_BACKEND, or the best."""
    deterministic: bool = True
    """Add in a fixed order on CUDA too. Without it steps are quicker, but no two runs are alike."""
    eval_steps: tuple[int, ...] = ()
    """With --eval: also score the model after these steps."""
    checkpoint_every: int = 2000
    """The most steps between checkpoints, which also come every few minutes. 0 turns both off."""
    photo_cache_mb: float | None = None
    """Megabytes for decoded photos. By default a quarter of the memory, and at most 4,000."""

    def __post_init__(self) -> None:
        conform_fields(self)
        conform_fields(self.lr, "lr.")
        for name, rate in vars(self.lr).items():
            check_range(f"lr.{name}", rate, 0, _MOST_RATE)
        for name, (low, high) in _RANGES.items():
            check_range(name, getattr(self, name), low, high)


_MOST_RATE, _MOST_WEIGHT = 10, 10**6  # far past any use, and short of overflowing the model
_RANGES = {
    "steps": (1, 2**31 - 1),  # the kernels count steps and Gaussians in 32 bits
    "max_gaussians": (1, 2**31 - 1),
    "seed": (0, 2**63 - 1),
    "sh_degree": (0, 4),
    "max_size": (1, 2**31 - 1),
    "frames": (3, 10_000),
    "batch_size": (1, 1024),
    "ssim_weight": (0, 1),
    "opacity_reg": (0, _MOST_WEIGHT),
    "scale_reg": (0, _MOST_WEIGHT),
    "normal_weight": (0, _MOST_WEIGHT),
    "distortion_weight": (0, _MOST_WEIGHT),
    "depth_weight": (0, _MOST_WEIGHT),
    "background": (0, 1),
    "eval_steps": (1, math.inf),
    "checkpoint_every": (0, math.inf),
    "photo_cache_mb": (0, 10**9),
}
