"""gsplat's lists of (splat, tile) pairs. A whole render bins in its own way, without these."""

import torch
from torch import Tensor

from splatwise.backends import backend_for
from splatwise.backends.interface import Backend, TileGrid
from splatwise.backends.reference.pairs import unsorted_pairs
from splatwise.core.geometry import tile_boxes
from splatwise.ops.checks import ArgumentChecker, side, whole_number

MAX_LISTED = 2**31 - 1  # pairs, and tiles: gsplat's offsets are int32


@torch.no_grad()
def isect_tiles(
    means2d: Tensor,  # [..., N, 2], or [M, 2] if packed
    radii: Tensor,  # like means2d, or like depths for round splats
    depths: Tensor,  # [..., N], or [M]
    tile_size: int,
    tile_width: int,
    tile_height: int,
    sort: bool = True,
    segmented: bool = False,
    packed: bool = False,
    n_images: int | None = None,
    image_ids: Tensor | None = None,  # [M]
    gaussian_ids: Tensor | None = None,  # [M]
) -> tuple[Tensor, Tensor, Tensor]:
    """Each splat's number of tiles, then every (splat, tile) pair's sort key and flat row.

    The order is the same with or without `segmented`, and does not need `gaussian_ids`.
    """
    checker = ArgumentChecker("means2d", means2d)
    means2d = checker.floats(
        "means2d", means2d, ("M", 2) if packed else (*means2d.shape[:-2], "N", 2)
    )
    each = means2d.shape[:-1]
    depths = checker.floats("depths", depths, each)
    radii = checker.integers("radii", radii, (*each, 2), each)
    radii = radii.view(-1, 2) if radii.dim() > len(each) else radii.view(-1, 1).expand(-1, 2)
    if packed:
        grid = _checked_grid(n_images, tile_width, tile_height)
        image_ids = checker.indices("image_ids", image_ids, grid.images, each)
    else:
        grid = _checked_grid(each[:-1].numel(), tile_width, tile_height)
        image_ids = torch.arange(grid.images, device=checker.device).repeat_interleave(each[-1])
    boxes = tile_boxes(means2d.view(-1, 2), radii, side("tile_size", tile_size), *grid[1:])
    backend = backend_for(means2d) if sort else None
    counts, keys, rows = list_pairs(backend, boxes, depths.flatten(), image_ids, grid)
    return counts.view(each), keys, rows


@torch.no_grad()
def isect_offset_encode(
    isect_ids: Tensor, n_images: int, tile_width: int, tile_height: int
) -> Tensor:
    """Where each tile's pairs start among the sorted keys, [n_images, tile_height, tile_width]."""
    keys = ArgumentChecker("isect_ids", isect_ids).integers("isect_ids", isect_ids, ("pairs",))
    grid = _checked_grid(n_images, tile_width, tile_height)
    image_ids = torch.arange(grid.images, device=keys.device)[:, None]
    tiles = torch.arange(grid.across * grid.down, device=keys.device)
    lowest = (image_ids << grid.tile_bits | tiles) << 32
    return torch.searchsorted(keys, lowest, out_int32=True).view(
        grid.images, grid.down, grid.across
    )


def list_pairs(
    sorter: Backend | None, boxes: Tensor, depths: Tensor, image_ids: Tensor, grid: TileGrid
) -> tuple[Tensor, Tensor, Tensor]:
    """The results of `isect_tiles` for rows that have been checked; unsorted without a back end."""
    _checked_grid(*grid)  # or the keys would overflow
    counts = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    whole_number("the number of (splat, tile) pairs to list", int(counts.sum()), 0, MAX_LISTED)
    depth_bits = depths.float().view(torch.int32).long() & 0xFFFFFFFF
    keys = image_ids << (32 + grid.tile_bits) | depth_bits
    return counts.int(), *(sorter.list_pairs if sorter else unsorted_pairs)(boxes, keys, grid)


def _checked_grid(n_images: int | None, tile_width: int, tile_height: int) -> TileGrid:
    across, down = side("tile_width", tile_width), side("tile_height", tile_height)
    return TileGrid(
        whole_number("n_images", n_images, 0, MAX_LISTED // (2 * across * down)), across, down
    )
