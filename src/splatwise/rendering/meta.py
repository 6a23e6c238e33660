"""The `meta` dictionary of a render."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from splatwise.backends.interface import RasterSettings, TileGrid
from splatwise.backends.rows import Rows
from splatwise.core.geometry import tile_boxes
from splatwise.ops.intersections import isect_offset_encode, list_pairs
from splatwise.ops.setup import Setup


@dataclass(slots=True)
class Later:
    """A value that is built when it is first read."""

    build: Callable[[], Any]

    def __repr__(self) -> str:
        return "<built when first read>"


class Meta(dict[str, Any]):
    """A dict whose `Later` entries turn into their values however they are read."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, Later):
            value = self[key] = value.build()
        return value

    def __iter__(self) -> Iterator[str]:
        # With its own __iter__, dict(meta), **meta and copy() go through __getitem__.
        return super().__iter__()

    # dict's versions of these read its storage directly.
    get = MutableMapping.get  # type: ignore[assignment]
    items = MutableMapping.items  # type: ignore[assignment]
    values = MutableMapping.values  # type: ignore[assignment]
    popitem = MutableMapping.popitem
    setdefault = MutableMapping.setdefault

    def pop(self, key: str, /, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        # A saved one needs neither this class nor more than `torch.load` allows by default.
        return OrderedDict, (), None, None, iter(self.items())


def describe(setup: Setup, shown: dict[str, Tensor], raster: RasterSettings, rows: Rows) -> Meta:
    """`shown` holds the per-splat entries, and `raster` and `rows` describe those same splats."""
    grid = TileGrid(rows.images, *raster.grid)
    backend, images, tile_size = setup.backend, setup.images, raster.tile_size
    means2d, radii, depths = shown["means2d"], shown["radii"], raster.depths
    versions = _versions(means2d, radii, depths)
    built: list[Tensor] = []

    def pairs() -> list[Tensor]:
        if built:
            return built
        if _versions(means2d, radii, depths) != versions:
            raise RuntimeError(
                "meta's tile lists are built when first read, from its means2d, radii and depths, "
                "and one of those has been changed in place; change a clone, or read them first"
            )
        boxes = tile_boxes(means2d.view(-1, 2), radii.view(-1, 2), tile_size, *grid[1:])
        built[:] = list_pairs(backend, boxes, depths, rows.image_ids, grid)
        return built

    def offsets() -> Tensor:
        return isect_offset_encode(pairs()[1], *grid).view(*images, grid.down, grid.across)

    return Meta(
        batch_ids=Later(lambda: rows.batch_ids) if setup.packed else None,
        camera_ids=Later(lambda: rows.camera_ids) if setup.packed else None,
        gaussian_ids=rows.packed_ids,
        **shown,
        tile_width=grid.across,
        tile_height=grid.down,
        tiles_per_gauss=Later(lambda: pairs()[0].view(means2d.shape[:-1])),
        isect_ids=Later(lambda: pairs()[1]),
        flatten_ids=Later(lambda: pairs()[2]),
        isect_offsets=Later(offsets),
        width=raster.width,
        height=raster.height,
        tile_size=tile_size,
        n_batches=rows.batches,
        n_cameras=rows.cameras,
    )


def _versions(*tensors: Tensor) -> list[int]:
    """How often each has been changed in place. Inference mode keeps no count."""
    return [x._version for x in tensors if not x.is_inference()]
