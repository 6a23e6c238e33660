"""How many Gaussians a GPU has the memory for, and what to do when it runs out."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from splatwise.backends.cuda.binning import PAIR_BYTES
from splatwise.backends.cuda.step_queue import SLOT_FLOATS
from splatwise.backends.photos import PHOTO_SHARE
from splatwise.backends.state import state_bytes
from splatwise.backends.step import TrainingBackend
from splatwise.backends.webgpu import DeviceMemoryError
from splatwise.training.config import TrainConfig
from splatwise.training.plan import Plan
from splatwise.training.state import TrainState
from splatwise.training.step import LateResult, StepResult

OUT_OF_MEMORY = torch.cuda.OutOfMemoryError, DeviceMemoryError

_RESERVED = 0.15  # of the memory, for the driver and the desktop
_SPLAT_BYTES, _PIXEL_BYTES = 240, 250  # of a step's buffers; the second allows for autograd
_PAIRS = 8  # slots for each Gaussian, the spare ones included
_AFTER_A_CUT, _MOST_CUTS = 0.8, 5  # the share of the Gaussians that stays; cuts in one step


def bytes_per_gaussian(sh_degree: int, ordered: bool) -> int:
    """Beside the state and the queue's buffers lie a round's new state, or a step's own buffers."""
    state = state_bytes(sh_degree)
    buffers = _SPLAT_BYTES + _PAIRS * (PAIR_BYTES + 4 * SLOT_FLOATS * ordered)
    return state + buffers + max(state, buffers)


def room_on(backend: TrainingBackend, sh_degree: int, pixels: int) -> int | None:
    """Gaussians, with photos of so many pixels. None if it has no memory of its own."""
    if (memory := backend.memory()) is None:
        return None
    free = (1 - _RESERVED - PHOTO_SHARE) * memory - _PIXEL_BYTES * pixels
    return max(int(free / bytes_per_gaussian(sh_degree, ordered=backend.name != "cuda")), 0)


def within(plan: Plan, room: int, config: TrainConfig, has_budget: bool) -> Plan:
    """A new run's plan, for a device with this room. A cap that the user has set stands."""
    if plan.max_gaussians <= room:
        return plan
    if has_budget or config.max_gaussians:
        then = "it may run out" if config.max_gaussians else "planning for that many"
        message = f"the GPU has room for about {room:,} of {plan.max_gaussians:,} Gaussians; {then}"
        warnings.warn(message, stacklevel=1)
    if config.max_gaussians:
        return plan
    spacing = plan.spacing * math.sqrt(plan.max_gaussians / room)
    return replace(plan, max_gaussians=room, spacing=spacing)


def step_within_memory(
    state: TrainState, step: int, photos: Sequence[tuple[int, Tensor]]
) -> StepResult | LateResult:
    """If the GPU runs out, the model loses its faintest Gaussians and grows no further."""
    for _ in range(_MOST_CUTS if state.may_shrink else 0):
        with suppress(*OUT_OF_MEMORY):
            return state.step(step, photos)
        count = len(state.model)
        state.lower_budget(budget := math.ceil(_AFTER_A_CUT * count))
        message = f"the GPU ran out of memory with {count:,} Gaussians"
        warnings.warn(f"{message}; going on with at most {budget:,}", stacklevel=1)
    return state.step(step, photos)
