"""The training state on the device, in pages that fit its buffers. Launches `adam.wgsl`."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.state import Skipped, State, Update
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.tensors import finite32, spans, upload

_ADAM = kernel("adam.wgsl", "adam", LANES=LANES)


class StatePage(NamedTuple):
    span: slice
    buffers: dict[str, Buffer]  # the fields of `State`

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


class DeviceState:
    def __init__(self, device: Device, state: State) -> None:
        self.device, self.size = device, len(state.values)
        self._kinds = {name: (x.shape[1:], x.dtype) for name, x in state._asdict().items()}
        self.widths = {name: math.prod(shape) for name, (shape, _) in self._kinds.items()}  # words
        self.sh_width = state.sh.shape[2]
        self.pages = [
            StatePage(span, {name: upload(device, x[span]) for name, x in state._asdict().items()})
            for span in self.page_spans(self.size)
        ]

    def page_spans(self, count: int) -> list[slice]:
        return spans(count, self.device.limits.words // max(self.widths.values()))

    def replace(self, pages: list[StatePage]) -> None:
        """Take up other Gaussians, in the `page_spans` of their count."""
        self.pages, self.size = pages, pages[-1].span.stop

    def read(self, name: str) -> Tensor:
        shape, dtype = self._kinds[name]
        whole = torch.empty(self.size, *shape, dtype=dtype)
        for page in self.pages:
            part = whole[page.span].numpy()
            part[:] = self.device.download(page.buffers[name], part.dtype).reshape(part.shape)
        return whole

    def write(self, name: str, whole: Tensor) -> None:
        for page in self.pages:
            self.device.upload(whole[page.span].numpy(), into=page.buffers[name])

    def arguments(self, page: StatePage, *names: str) -> dict[str, Any]:
        """A page's size and these of its buffers, as `adam.wgsl` declares them."""
        sizes = {"count": page.size, "sh_vectors": self.sh_width // 4}
        return sizes | {name: page.buffers[name] for name in names}

    def sums(self, page: StatePage) -> dict[str, Any]:
        """The buffers in which a batch's gradients add up, until `adam` uses them."""
        for name in ("values", "sh"):
            if f"d_{name}" not in page.buffers:
                page.buffers[f"d_{name}"] = self.device.zeros(len(page.buffers[name]))
        return {name: page.buffers[name] for name in ("d_values", "d_sh")}

    def adam(self, update: Update) -> int:
        not_finite = self.device.zeros(1)
        for page in self.pages:
            given = self.arguments(page, "values", "moments", "sh", "sh_moments", "stepped")
            given |= self.sums(page) | update_arguments(update)
            self.device.run(_ADAM, groups_for(page.size), **given, report=not_finite)
            del page.buffers["d_values"], page.buffers["d_sh"]
        return int(self.device.download(not_finite, np.uint32)[0])


def update_arguments(update: Update) -> dict[str, Any]:
    betas = update.beta1, update.beta2
    root = math.sqrt(1 - update.beta2**update.count)
    return {
        "rates": update.rates.tolist(),
        "betas": betas,
        "gains": [1 - beta for beta in betas],
        "log2_betas": [math.log2(max(beta, 1e-30)) for beta in betas],
        "sh_rate": finite32(update.sh_rate),
        "boost": root / (1 - update.beta1**update.count),
        "eps": update.eps * root,
        "opacity_cost": finite32(update.opacity_cost),
        "scale_cost": finite32(update.scale_cost),
        "update": update.count,
        "defers": update.skipped is Skipped.DEFERRED,
        "steps_all": update.skipped is Skipped.STEPPED,
    }
