"""Both GPU back ends behind one fixture, with a count of what the host asks of the device."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import pytest

from splatwise.backends import cuda, webgpu
from tests.emulator import emulating
from tests.emulator.memory import DEVICE, separate_memory


@dataclass
class Traffic:
    allocations: int = 0
    crossed: int = 0  # bytes, either way
    waits: int = 0  # for all that is queued
    leads: list[int] = field(default_factory=list)  # at each other wait, the fetches queued since


@contextmanager
def _noting_leads(owner, traffic):
    fetch, started = owner.fetch, []

    def noted(*given):
        started.append(wait := fetch(*given))
        place = len(started)

        def noted_wait():
            traffic.leads += [len(started) - place] * (len(started) > place)
            traffic.waits += len(started) == place
            return wait()

        return noted_wait

    with patch.object(owner, "fetch", noted):
        yield


class Cuda:
    name = "cuda"

    def __init__(self, memory):
        self.memory, self.launcher = memory, cuda.platform.launcher(DEVICE)

    @contextmanager
    def counting(self):
        memory, traffic = self.memory, Traffic()
        before = memory.allocations, memory.crossed, len(memory.waits)
        with _noting_leads(self.launcher, traffic):
            yield traffic
        traffic.allocations = memory.allocations - before[0]
        traffic.crossed = memory.crossed - before[1]
        traffic.waits += len(memory.waits) - before[2]


class WebGpu:
    name = "webgpu"

    def __init__(self, device):
        self.device = device

    @contextmanager
    def counting(self):
        device, traffic = self.device, Traffic()
        before, handle = device.uploaded + device.downloaded, device._device
        with (
            _noting_leads(device, traffic),
            patch.object(device, "empty", wraps=device.empty) as leases,
            patch.object(handle, "create_buffer", wraps=handle.create_buffer) as buffers,
            patch.object(handle, "create_bind_group", wraps=handle.create_bind_group) as groups,
        ):
            yield traffic
        traffic.allocations = leases.call_count + buffers.call_count + groups.call_count
        traffic.crossed = device.uploaded + device.downloaded - before


@pytest.fixture(params=["cuda", pytest.param("webgpu", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "webgpu":
        request.getfixturevalue("device")
        yield WebGpu(webgpu.open_device())
        return
    with separate_memory() as memory, emulating(device=DEVICE):
        yield Cuda(memory)
