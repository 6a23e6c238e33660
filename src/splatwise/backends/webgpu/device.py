"""An open adapter: its memory, and a queue of kernels that is sent off when a result is wanted."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from splatwise.backends.webgpu.adapters import Adapter, find_adapter
from splatwise.backends.webgpu.buffers import Buffer, Pool
from splatwise.backends.webgpu.errors import DeviceError, DeviceMemoryError, Guard
from splatwise.backends.webgpu.shaders import PARAMS_BYTES, Kernel, Shader

# Whatever the adapter offers, ask for WebGPU's defaults, so that what runs here runs anywhere.
_PORTABLE = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
_MOST_WORDS = 1 << 28  # in a binding; keeps every index, and the sum of two, far inside 32 bits
_UNIFORM_BYTES = 256 * 2 * PARAMS_BYTES  # for the dispatches of one submission
_MOST_KEPT_STAGING = 1 << 26  # bytes
_MOST_BIND_GROUPS = 2048


@dataclass(frozen=True)
class Limits:
    words: int  # in one buffer
    groups: int  # in one dispatch
    subgroups: bool


class _Pipeline(NamedTuple):
    shader: Shader
    layout: Any
    handle: Any


class Dispatch(NamedTuple):
    pipeline: _Pipeline
    bind_group: Any
    blocks: list[Any]
    params: bytearray
    groups: int


class Commands(Protocol):
    """What the launchers of kernels need: a `Device`, or a recorder in its place."""

    limits: Limits

    def empty(self, words: int) -> Buffer: ...

    def zeros(self, words: int) -> Buffer: ...

    def run(self, kernel: Kernel, groups: int, /, **arguments: Any) -> None: ...

    def room_for(self, count: Buffer) -> int:
        """The size to give buffers for this count: the count itself, or else a capacity."""


class Device:
    """Any thread may use it. Operations take effect in the order of their calls."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.uploaded = self.downloaded = 0  # bytes, not counting kernels' parameters
        offered = adapter.handle.limits
        size = min(offered["max-storage-buffer-binding-size"], offered["max-buffer-size"])
        self.limits = Limits(
            min(size // 4, _MOST_WORDS),
            offered["max-compute-workgroups-per-dimension"],
            "subgroup" in adapter.handle.features,
        )
        self._guard = Guard(adapter)
        self._pipelines: dict[tuple[object, ...], _Pipeline] = {}
        self._bind_groups: dict[tuple[object, ...], Any] = {}
        self._pool = Pool(self._allocate, self._bind_groups.clear)
        self._staging: dict[int, list[Any]] = {}  # idle buffers for downloads, by their bytes
        self._touched: set[Any] = set()  # the blocks of all that has not been sent
        self._encoder: Any = None
        self._pass: Any = None
        self._queued = bytearray()  # each dispatch's `Params`, and then its `Dispatch`
        with self._guard:
            self._device = adapter.handle.request_device_sync(
                required_features=["subgroup"] if self.limits.subgroups else [],
                required_limits=_PORTABLE,
            )
            self._uniforms = self._created(_UNIFORM_BYTES, "UNIFORM|COPY_DST")

    @contextmanager
    def restricted(self, **lowered: Any) -> Iterator[None]:
        """Behave as a lesser adapter would, with these fields of `Limits` lowered."""
        before, self.limits = self.limits, replace(self.limits, **lowered)
        try:
            yield
        finally:
            self.limits = before

    def empty(self, words: int) -> Buffer:
        if words > self.limits.words:
            raise DeviceError(
                f"{self.adapter.name} takes buffers of up to {4 * self.limits.words:,} bytes, "
                f"and one of {4 * words:,} is needed"
            )
        with self._guard:
            return self._pool.take(words, self.limits.words)

    def zeros(self, words: int) -> Buffer:
        buffer = self.empty(words)
        self.clear(buffer)
        return buffer

    def release(self) -> None:
        """Give the memory that lies idle back to the driver."""
        with self._guard:
            self._pool.trim(0)

    def clear(self, buffer: Buffer) -> None:
        if buffer.words:
            with self._guard:
                self._commands(buffer).clear_buffer(*_place(buffer), 4 * buffer.words)

    def upload(self, array: NDArray[Any], into: Buffer | None = None) -> Buffer:
        """The array's bytes in C order, padded to whole words."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if len(data) % 4:
            data = np.pad(data, (0, -len(data) % 4))
        buffer = self.empty(len(data) // 4) if into is None else into
        if len(data) > 4 * len(buffer):
            raise ValueError(f"{len(data)} bytes do not fit in {len(buffer)} words")
        if len(data):
            with self._guard:
                if buffer.lease.block in self._touched:
                    self.flush()  # a write goes ahead of whatever has not been sent
                self._device.queue.write_buffer(*_place(buffer), data)
                self.uploaded += len(data)
        return buffer

    def download(self, buffer: Buffer, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """A flat copy, once all that was queued has run."""
        return self.fetch(buffer)()[0].view(dtype)

    def room_for(self, count: Buffer) -> int:
        return int(self.download(count, np.uint32)[0])

    def fetch(self, *buffers: Buffer) -> Callable[[], list[NDArray[np.float32]]]:
        """Start on flat copies. The function waits for them, but not for what is queued later."""
        ends = [*accumulate(4 * len(buffer) for buffer in buffers)]
        if not any(ends):
            return lambda: [np.empty(0, np.float32) for _ in buffers]
        if ends[-1] > 4 * self.limits.words and len(buffers) > 1:
            parts = [*map(self.fetch, buffers)]
            return lambda: [part()[0] for part in parts]
        size = 1 << (ends[-1] - 1).bit_length() if ends[-1] <= _MOST_KEPT_STAGING else ends[-1]
        with self._guard:
            spare = self._staging.setdefault(size, []) if size <= _MOST_KEPT_STAGING else []
            staging = spare.pop() if spare else self._created(size, "MAP_READ|COPY_DST")
            for buffer, end in zip(buffers, ends, strict=True):
                if count := 4 * len(buffer):
                    commands = self._commands(buffer)
                    commands.copy_buffer_to_buffer(*_place(buffer), staging, end - count, count)
            self.flush()
            mapped = staging.map_async("READ_NOSYNC")

        def wait() -> list[NDArray[np.float32]]:
            with self._guard:
                mapped.sync_wait()
                data = np.frombuffer(staging.read_mapped(0, ends[-1]), np.float32)
                staging.unmap()
                spare.append(staging)
                self.downloaded += ends[-1]
            return [data[start // 4 : end // 4] for start, end in pairwise([0, *ends])]

        return wait

    def copy(self, source: Buffer, target: Buffer) -> None:
        """Between two allocations."""
        if len(source):
            with self._guard:
                commands = self._commands(source, target)
                commands.copy_buffer_to_buffer(*_place(source), *_place(target), 4 * len(source))

    def run(self, kernel: Kernel, groups: int, /, **arguments: Any) -> None:
        """Queue so many workgroups. The arguments are buffers and parameters; None is left out."""
        if groups:
            self.dispatch([self.prepare(kernel, groups, arguments)])

    def prepare(self, kernel: Kernel, groups: int, arguments: dict[str, Any]) -> Dispatch:
        names, blocks, starts, values = [], [], [], {}
        for name, x in arguments.items():
            if type(x) is Buffer:
                names.append(name)
                blocks.append(x.lease.block)
                starts.append(x.start if x.words else 0)
            elif x is not None:
                values[name] = x
        with self._guard:
            pipeline = self._pipeline(kernel, tuple(names))
            bind_group = self._bind_group(pipeline, blocks, starts)
        return Dispatch(pipeline, bind_group, blocks, pipeline.shader.pack(values), groups)

    def dispatch(self, dispatches: Iterable[Dispatch]) -> None:
        most = self.limits.groups
        with self._guard:
            for pipeline, bind_group, blocks, params, groups in dispatches:
                for first in range(0, groups, most):
                    if len(self._queued) == _UNIFORM_BYTES:
                        self.flush()
                    if self._pass is None:
                        self._pass = self._commands().begin_compute_pass()
                    offset = len(self._queued)
                    self._queued += params + first.to_bytes(PARAMS_BYTES, "little")
                    self._touched.update(blocks)
                    self._pass.set_pipeline(pipeline.handle)
                    self._pass.set_bind_group(0, bind_group, (offset, offset + PARAMS_BYTES))
                    self._pass.dispatch_workgroups(min(groups - first, most))

    def flush(self) -> None:
        """Start on what is queued, without waiting for it."""
        with self._guard:
            if self._encoder is None:
                return
            encoder, queued = self._commands(), self._queued
            self._encoder, self._queued, self._touched = None, bytearray(), set()
            if queued:
                self._device.queue.write_buffer(self._uniforms, 0, queued)
            self._device.queue.submit([encoder.finish()])

    def _commands(self, *touched: Buffer) -> Any:
        """The encoder, outside any compute pass."""
        for buffer in touched:
            self._touched.add(buffer.lease.block)
        if self._pass is not None:
            ending, self._pass = self._pass, None
            ending.end()
        if self._encoder is None:
            self._encoder = self._device.create_command_encoder()
        return self._encoder

    def _allocate(self, words: int) -> Any:
        return self._created(4 * words, "STORAGE|COPY_SRC|COPY_DST")

    def _created(self, size: int, usage: str) -> Any:
        with suppress(DeviceMemoryError), self._guard:
            return self._device.create_buffer(size=size, usage=usage)
        self.release()
        self.flush()
        self._device.queue.on_submitted_work_done_sync()  # only then does the driver free them
        return self._device.create_buffer(size=size, usage=usage)

    def _pipeline(self, kernel: Kernel, buffers: tuple[str, ...]) -> _Pipeline:
        key = kernel, buffers
        if key not in self._pipelines:
            shader, device = Shader(*key), self._device
            kinds = {k: {"type": "uniform", "has_dynamic_offset": True} for k in range(2)}
            for number, written in shader.bindings:
                kinds[number] = {"type": "storage" if written else "read-only-storage"}
            entries = [{"binding": k, "visibility": "COMPUTE", "buffer": kinds[k]} for k in kinds]
            layout = device.create_bind_group_layout(entries=entries)
            module = device.create_shader_module(label=kernel.file, code=shader.text)
            handle = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": kernel.entry},
            )
            self._pipelines[key] = _Pipeline(shader, layout, handle)
        return self._pipelines[key]

    def _bind_group(self, pipeline: _Pipeline, blocks: list[Any], starts: list[int]) -> Any:
        """Each binding runs to its block's end, so that a group serves again as sizes drift."""
        key = pipeline.layout, *blocks, *starts
        if key not in self._bind_groups:
            if len(self._bind_groups) == _MOST_BIND_GROUPS:
                self._bind_groups.clear()
            spans = dict.fromkeys(range(2), (self._uniforms, 0, PARAMS_BYTES))
            for (number, _), block, start in zip(
                pipeline.shader.bindings, blocks, starts, strict=True
            ):
                spans[number] = block, 4 * start, block.size - 4 * start
            entries = [
                {"binding": k, "resource": {"buffer": block, "offset": offset, "size": size}}
                for k, (block, offset, size) in spans.items()
            ]
            self._bind_groups[key] = self._device.create_bind_group(
                layout=pipeline.layout, entries=entries
            )
        return self._bind_groups[key]


def _place(buffer: Buffer) -> tuple[Any, int]:
    return buffer.lease.block, 4 * buffer.start


def open_device(name: str = "") -> Device:
    """The one `Device` of the adapter that `find_adapter` gives for this name."""
    return _open(find_adapter(name))


_open = functools.cache(Device)
