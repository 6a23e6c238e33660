"""PlayCanvas's compressed PLY: four words a Gaussian, scaled to the bounds of its chunk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.core.activations import sigmoid
from splatwise.core.background import background
from splatwise.core.morton import morton_order
from splatwise.core.splats import Splats, as_ellipsoids, rgb_to_sh, sh_to_rgb
from splatwise.core.unpacking import FormatError
from splatwise.formats import metadata
from splatwise.formats.ply_table import Ply, columns, encode_tables, numbered
from splatwise.formats.quantising import from_smallest_three, logits_of, smallest_three
from splatwise.formats.rows import from_arrays

_CHUNK = 256
_LOG_SCALE_LIMIT = 20
_VECTOR_BITS = (11, 10, 11)
_BOUNDS = [
    f"{end}_{name}"
    for names in ("xyz", ["scale_x", "scale_y", "scale_z"], "rgb")
    for end in ("min", "max")
    for name in names
]
_WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]


def encode_compressed_ply(splats: Splats) -> bytes:
    """The file's bytes, in Morton order, for float32 Gaussians on the CPU."""
    comments = metadata.to_comments(metadata.of(splats))
    comments += ["SplatRenderMode: 2dgs"] * splats.flat  # as PlayCanvas marks them
    splats = as_ellipsoids(splats)[_order(splats)]

    position_bounds, positions = _within_chunks(splats.means)
    scale_bounds, scales = _within_chunks(
        splats.log_scales.clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT)
    )
    color_bounds, colors = _within_chunks(sh_to_rgb(splats.sh0[:, 0]))
    words = [
        _pack(positions, _VECTOR_BITS),
        _pack_rotation(splats.quats),
        _pack(scales, _VECTOR_BITS),
        _pack(torch.cat([colors, sigmoid(splats.opacity_logits)[:, None]], 1), (8, 8, 8, 8)),
    ]
    # 256 bins over -4 to 4; all of red's coefficients, then green's, then blue's.
    rest = (splats.shN * 32).add_(128).clamp_(0, 255).byte().transpose(1, 2).flatten(1)
    return encode_tables(
        {
            "chunk": (_BOUNDS, torch.cat([position_bounds, scale_bounds, color_bounds], 1).numpy()),
            "vertex": (_WORDS, torch.stack(words, 1).numpy().astype(np.uint32)),
            **({"sh": (numbered("f_rest", rest.shape[1]), rest.numpy())} if rest.shape[1] else {}),
        },
        comments,
    )


def decode_compressed_ply(ply: Ply) -> Splats:
    chunks, count = ply.tables.get("chunk"), len(ply.vertices)
    if chunks is None or len(chunks) * _CHUNK < count:
        raise FormatError("it is a compressed PLY with too few chunks for its vertices")
    sh = ply.tables.get("sh", np.empty(count, []))
    width, has_color_bounds = len(sh.dtype.names or ()), "min_r" in (chunks.dtype.names or ())
    rest_names = numbered("f_rest", width + -width % 3)
    needed = [(ply.vertices, _WORDS), (chunks, _BOUNDS[: 18 if has_color_bounds else 12])]
    for rows, names in [*needed, (sh, rest_names)]:
        if missing := [name for name in names if name not in (rows.dtype.names or ())]:
            raise FormatError(f"it is a compressed PLY that lacks {', '.join(missing)}")
    chunks = chunks[: -(-count // _CHUNK)]  # a file may list more than its Gaussians use
    words = columns(ply.vertices, _WORDS).astype(np.uint32).T

    def restore(fractions: NDArray[np.float32], names: list[str]) -> NDArray[np.float32]:
        bounds = columns(chunks, names).astype(np.float32).repeat(_CHUNK, axis=0)[:count]
        return bounds[:, :3] + fractions * (bounds[:, 3:] - bounds[:, :3])

    rgba = _unpack(words[3], (8, 8, 8, 8))
    # The first version had no bounds for colours.
    rgb = restore(rgba[:, :3], _BOUNDS[12:]) if has_color_bounds else rgba
    rest = columns(sh, rest_names)
    rest = rest.reshape(len(sh), 3, width // 3).transpose(0, 2, 1).astype(np.float32, order="C")
    rest -= 127.5  # the middle of each bin
    rest /= 32
    return from_arrays(
        means=restore(_unpack(words[0], _VECTOR_BITS), _BOUNDS[:6]),
        quats=from_smallest_three(words[1] >> 30, _unpack(words[1], (10, 10, 10)) * 2 - 1),
        log_scales=restore(_unpack(words[2], _VECTOR_BITS), _BOUNDS[6:12]),
        opacity_logits=logits_of(rgba[:, 3]),
        sh0=rgb_to_sh(torch.from_numpy(rgb[:, None, :3])).numpy(),
        shN=rest,
    )


def _order(splats: Splats) -> Tensor:
    """Morton's, with any background last, as it makes the steps of its chunks very coarse."""
    order, rank = morton_order(splats.means), 2 * background(splats)
    if rank.any():
        # One chunk has to hold some of the scene too. Its largest Gaussians mind that least.
        sizes = splats.log_scales.amax(dim=1).masked_fill(rank > 0, -torch.inf)
        rank[sizes.argsort(descending=True, stable=True)[: int((rank == 0).sum()) % _CHUNK]] = 1
        order = order[rank[order].argsort(stable=True)]
    return order


def _within_chunks(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each chunk's minima and maxima [chunks, 6], and `values` [N, 3] as fractions of those."""
    filler = values[-1:].repeat(-len(values) % _CHUNK, 1)
    chunks = torch.cat([values, filler]).view(-1, _CHUNK, 3)
    low, high = chunks.aminmax(dim=1, keepdim=True)
    fractions = ((chunks - low) / (high - low)).nan_to_num_(0)
    return torch.cat([low, high], 2)[:, 0], fractions.flatten(0, 1)[: len(values)]


def _pack(fractions: Tensor, widths: Sequence[int]) -> Tensor:
    """Columns in 0..1 as bit fields of one word [N], the first in the highest bits."""
    word = torch.zeros(len(fractions), dtype=torch.int64)
    for column, width in zip(fractions.T, widths, strict=True):
        top = 2**width - 1
        word = word << width | (column * top + 0.5).clamp_(0, top).long()
    return word


def _unpack(words: NDArray[Any], widths: Sequence[int]) -> NDArray[np.float32]:
    fractions = np.empty((len(words), len(widths)), np.float32)
    for column, width in reversed(list(enumerate(widths))):
        fractions[:, column] = (words & 2**width - 1) / (2**width - 1)
        words = words >> width
    return fractions


def _pack_rotation(quats: Tensor) -> Tensor:
    largest, others = smallest_three(quats)
    return largest << 30 | _pack(others / 2 + 0.5, (10, 10, 10))
