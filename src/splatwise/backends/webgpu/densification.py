"""The default densifier on a state that stays on the device. Launches `kernels/wgsl/densify`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.state import ROW, Statistic
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.ordering import gather, morton_order
from splatwise.backends.webgpu.shaders import LANES, Kernel, groups_for, kernel
from splatwise.backends.webgpu.sorting import prefix_sum, sort
from splatwise.backends.webgpu.state import DeviceState, StatePage
from splatwise.backends.webgpu.tensors import spans, upload
from splatwise.core.camera import Camera

# Of a point and a camera, in one submission. A driver resets a GPU that stays busy for two seconds,
# and an integrated one tries some billions of pairs in one.
_MOST_PAIRS = 1 << 28
_HAZE_POINTS = 7  # a Gaussian's centre, and the ends of its axes


class SkyViews(NamedTuple):
    """Thumbnails that show a sky."""

    centre: Tensor  # [3]
    scene_radius: float
    pixel_size: float
    cameras: Sequence[Camera]  # pinholes
    pixels: Tensor  # [P, 4] uint8, of each in turn: the colour, and 255 where that is the sky's


class DeviceDensifier:
    """The twin of `training/densify`, which states the `rules` and gives the reasons."""

    def __init__(
        self,
        device: Device,
        rules: Mapping[str, float],
        balls: Tensor,  # [V, 4]: each camera's eye, and the radius of the free space round it
        frusta: Tensor,  # [V, 4, 3]: the inward normals of the planes through its picture's edges
        sky: SkyViews | None,
    ) -> None:
        self._device, self._rules = device, rules
        self._pairs = len(balls) + (_HAZE_POINTS * len(sky.cameras) if sky else 0)  # a Gaussian
        self._surroundings: dict[str, Any] = {
            "cameras": len(balls),
            "balls": upload(device, balls.float()),
            "frusta": upload(device, pad(frusta.float(), (0, 1))),
        } | (_sky_arguments(device, sky) if sky else {})

    def limit_sizes(self, state: DeviceState, largest: tuple[float, float]) -> None:
        """To shares of the distance to the nearest camera: in the photos, and outside them."""
        for page in state.pages:
            self._against_cameras("limit_sizes", page, ["values"], largest=largest)

    def densify(
        self,
        state: DeviceState,
        idle_before: int,  # those last stepped before this update are pruned
        score: Statistic,
        splits: Callable[[int], int],  # how many to split, of so many that are kept
        foreshortens: bool,
    ) -> None:
        """Prune, split and put in Morton order. If that fails, the state is as it was."""
        parents, sides = self._successors(state, idle_before, score, splits)
        pages = []
        for span in state.page_spans(len(parents)):
            page = StatePage(span, self._inherited(state, parents, span))
            given = {"sides": sides, "foreshortens": foreshortens}
            given |= {"sh_moment_vectors": state.widths["sh_moments"] // 4}
            self._against_cameras("halve", page, ["values", "moments", "sh_moments"], **given)
            pages.append(page)
        state.replace(pages)

    def _successors(
        self, state: DeviceState, idle_before: int, score: Statistic, splits: Callable[[int], int]
    ) -> tuple[Buffer, Buffer]:
        """Each new Gaussian's id in the state, and which half of that it is: -1, 1, or 0."""
        device = self._device
        alive, keys = device.empty(state.size), device.empty(state.size)
        for page in state.pages:
            given: dict[str, Any] = {"alive": alive, "idle_before": idle_before}
            self._against_cameras("prune", page, ["values", "stepped"], **given)
            given = {"alive": alive, "keys": keys, "statistics": page.buffers["statistics"]}
            given |= {"first": page.span.start, "end": page.size, "score": score}
            device.run(self._kernel("rank"), groups_for(page.size), **given)
        ranking, places = sort(device, keys)[1], prefix_sum(device, alive)

        survivors = int(device.download(places[-1:], np.uint32)[0])  # the round's only wait
        kept = survivors or state.size
        count = kept + splits(kept)
        parents, sides = device.empty(count), device.empty(count)
        given = {"kept": kept, "splits": count - kept, "keeps_all": not survivors}
        given |= {"ranking": ranking, "places": places, "parents": parents, "sides": sides}
        device.run(self._kernel("list_successors"), groups_for(kept), **given)

        means = gather(device, _pieces(state, "values"), parents, width=4, stride=ROW)
        order = morton_order(device, means)
        return gather(device, [parents], order), gather(device, [sides], order)

    def _inherited(self, state: DeviceState, parents: Buffer, span: slice) -> dict[str, Buffer]:
        """A new page's buffers: its parents' rows, but for the statistics."""
        return {
            name: self._device.zeros(width * (span.stop - span.start))
            if name == "statistics"
            else gather(self._device, _pieces(state, name), parents, span, width=width)
            for name, width in state.widths.items()
        }

    def _against_cameras(
        self, entry: str, page: StatePage, fields: Sequence[str], **given: Any
    ) -> None:
        """Run a kernel in which each Gaussian may try every camera."""
        given |= self._surroundings | {name: page.buffers[name] for name in fields}
        for part in spans(page.size, _MOST_PAIRS // self._pairs):
            rows = {"first": page.span.start, "start": part.start, "end": part.stop}
            groups = groups_for(part.stop - part.start)
            self._device.run(self._kernel(entry), groups, **given, **rows)
            self._device.flush()

    def _kernel(self, entry: str) -> Kernel:
        return kernel("densify/budget.wgsl", entry, LANES=LANES, **self._rules)


def _pieces(state: DeviceState, name: str) -> list[Buffer]:
    return [page.buffers[name] for page in state.pages]


def _sky_arguments(device: Device, sky: SkyViews) -> dict[str, Any]:
    """As `haze.wgsl` declares them."""
    starts = accumulate((x.width * x.height for x in sky.cameras), initial=0)
    thumbnails = []
    for camera, start in zip(sky.cameras, starts, strict=False):
        to_pixels, eye = camera.K @ camera.viewmat[:3, :3], camera.camtoworld[:3, 3]
        grid = torch.tensor([camera.width, camera.height, start])
        thumbnails.append(torch.vstack([to_pixels.T, eye, grid]))
    return {
        "scene": [*sky.centre.tolist(), sky.scene_radius],
        "pixel_size": sky.pixel_size,
        "sky_views": len(thumbnails),
        "thumbnails": upload(device, pad(torch.stack(thumbnails), (0, 1))),
        "pixels": upload(device, sky.pixels),
    }
