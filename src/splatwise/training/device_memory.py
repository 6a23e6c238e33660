"""How many Gaussians a GPU has the memory for."""

import math
import warnings
from dataclasses import replace

import torch

from splatwise.backends.cuda.binning import PAIR_BYTES
from splatwise.backends.cuda.step_queue import SLOT_FLOATS
from splatwise.backends.photos import PHOTO_SHARE
from splatwise.backends.state import state_bytes
from splatwise.backends.step import TrainingBackend
from splatwise.backends.webgpu import DeviceMemoryError
from splatwise.training.config import TrainConfig
from splatwise.training.plan import Plan

OUT_OF_MEMORY = torch.cuda.OutOfMemoryError, DeviceMemoryError

_RESERVED = 0.15  # of the memory, for the driver and the desktop
_SPLAT_BYTES, _PIXEL_BYTES = 240, 250  # of a step's buffers; the second allows for autograd
_PAIRS = 8  # slots for each Gaussian, the spare ones included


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
