"""Noting a device's commands in place of queueing them."""

from collections.abc import Collection, Mapping
from typing import Any

from splatwise.backends.replay import Arena
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device, Dispatch
from splatwise.backends.webgpu.shaders import Kernel


class Recorder:
    """`Commands` that become a `Recording`, on buffers from an arena of words.

    WebGPU cannot keep encoded commands. What is kept is each pipeline, bind group and parameter.
    """

    def __init__(
        self, device: Device, arena: Arena[Buffer], varying: Collection[str], capacity: int
    ) -> None:
        self._device, self._varying, self._take = device, varying, arena.rewound()
        self.limits, self._capacity = device.limits, capacity
        self._zeroed: list[Buffer] = []
        self._dispatches: list[Dispatch] = []
        self._fields: list[tuple[Dispatch, str]] = []  # that vary

    def empty(self, words: int) -> Buffer:
        return self._take(words)[:words]

    def zeros(self, words: int) -> Buffer:
        self._zeroed.append(self.empty(words))
        return self._zeroed[-1]

    def room_for(self, count: Buffer) -> int:
        return self._capacity

    def run(self, kernel: Kernel, groups: int, /, **arguments: Any) -> None:
        self._dispatches.append(dispatch := self._device.prepare(kernel, groups, arguments))
        self._fields += [(dispatch, name) for name in arguments if name in self._varying]

    def replay(self, changes: Mapping[str, Any]) -> None:
        for dispatch, name in self._fields:
            dispatch.pipeline.shader.set(dispatch.params, name, changes[name])
        for buffer in self._zeroed:  # no block is used twice, so all can go before a single pass
            self._device.clear(buffer)
        self._device.dispatch(self._dispatches)
