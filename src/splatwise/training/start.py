"""The Gaussians that a run starts from."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch

from splatwise.captures import Capture, View
from splatwise.captures.seeding import reseeded
from splatwise.captures.staging import staging_of
from splatwise.core.errors import InputError
from splatwise.core.splats import (
    Splats,
    as_discs,
    as_ellipsoids,
    splats_from_points,
    with_sh_degree,
)
from splatwise.formats import load
from splatwise.formats.ply import holds_only_points
from splatwise.training.appearance.matting import Matting
from splatwise.training.appearance.response import Responses
from splatwise.training.background.shell import shell_of
from splatwise.training.background.sky import Sky, find_sky
from splatwise.training.config import TrainConfig
from splatwise.training.model import as_splats, named
from splatwise.training.plan import Plan
from splatwise.training.recipes import RECIPES

_LOGIT_LIMIT = 16.0  # files may hold infinite logits and log-scales, which no step could move
_LOG_SCALE_LIMIT = 30.0
_SHELL_SHARE = 0.1  # of the plan's Gaussians, at most


def with_init(
    capture: Capture, config: TrainConfig, start: Splats | None = None
) -> tuple[Capture, Splats | None]:
    """What `start` or `config.init` gives: the capture's points anew, or a model to start from."""
    if start is not None:
        if config.init or not len(start):
            raise InputError("start needs at least one Gaussian, and cannot be given with init")
        own = {name: x.detach().cpu() for name, x in named(start).items()}
        own |= {name: x.float() for name, x in own.items() if name not in start.attributes}
        return capture, as_splats(own, start.origin)
    if config.init is None:
        return capture, None
    if holds_only_points(config.init):
        return reseeded(capture, config.init), None
    if not len(given := load(config.init)):
        raise InputError(f"{config.init} holds no Gaussians to start from")
    return capture, given


def starting_splats(
    capture: Capture, given: Splats | None, config: TrainConfig, plan: Plan
) -> Splats:
    """Within the plan's cap, at the capture's origin, with no more than `config.sh_degree`."""
    if given is None:
        start = _from_points(capture, config, plan)
    else:
        start = _from_model(given, capture, config, plan.max_gaussians)
    start = as_discs(start) if config.model == "2dgs" else as_ellipsoids(start)
    return replace(start, origin=capture.origin)


def sky_for(
    capture: Capture,
    views: Sequence[View],
    config: TrainConfig,
    plan: Plan,
    matting: Matting,
    responses: Responses | None,
) -> Sky | None:
    """For a run that starts from seed points. gsplat's recipes would prune a shell as too large."""
    if config.strategy != "budget" or plan.revision == 1 or config.isolate:
        return None
    return find_sky(capture, views, staging_of(capture).up, matting, responses)


def with_shell(start: Splats, sky: Sky | None, plan: Plan) -> Splats:
    """With Gaussians for the sky. Where the cap leaves no room for them, others give way."""
    if sky is None or not (most := int(_SHELL_SHARE * plan.max_gaussians)):
        return start
    shell = replace(shell_of(sky, most), origin=start.origin)
    kept = min(len(start), plan.max_gaussians - len(shell))
    start = start[torch.arange(kept) * len(start) // kept]
    return Splats.join([start, as_discs(shell) if start.flat else shell])


def _from_points(capture: Capture, config: TrainConfig, plan: Plan) -> Splats:
    points, colors, cap = capture.points, capture.colors, plan.max_gaussians
    if len(points) > cap:
        # Thinned first, so that those left are wide enough to close the gaps.
        generator = torch.Generator().manual_seed(config.seed)
        kept = torch.randperm(len(points), generator=generator)[:cap].sort().values
        points, colors = points[kept], colors[kept]
    recipe = RECIPES[config.strategy]
    start = splats_from_points(points, colors, 0, recipe.seed_opacity, config.seed)
    return replace(start, log_scales=start.log_scales + math.log(recipe.seed_size_for(plan)))


def _from_model(start: Splats, capture: Capture, config: TrainConfig, cap: int) -> Splats:
    path, sh_degree = config.init or "the start", config.sh_degree
    shift = [theirs - ours for theirs, ours in zip(start.origin, capture.origin, strict=True)]
    start = replace(
        start,
        means=(start.means.double() + torch.tensor(shift, dtype=torch.float64)).float(),
        log_scales=start.log_scales.clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT),
        opacity_logits=start.opacity_logits.clamp(-_LOGIT_LIMIT, _LOGIT_LIMIT),
    )
    if start.sh_degree > sh_degree:
        warnings.warn(
            f"{path} has SH degree {start.sh_degree}; the bands above sh_degree={sh_degree} "
            "are left out",
            stacklevel=1,
        )
        start = with_sh_degree(start, sh_degree)
    if len(start) > cap:
        warnings.warn(
            f"{path} has {len(start):,} Gaussians; starting from the {cap:,} that cover most. "
            "Raise max_gaussians to keep all",
            stacklevel=1,
        )
        log_area = start.log_scales.topk(2).values.sum(1)
        log_cover = log_area - start.opacity_logits.neg().exp().log1p()
        start = start[log_cover.argsort(descending=True, stable=True)[:cap].sort().values]
    return start
