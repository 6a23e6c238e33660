"""Rendering across the ranks of `torch.distributed`.

Each rank holds some of the Gaussians and owns some of the cameras. It projects and shades its
Gaussians for all cameras, then sends each camera's splats to the rank that composites it.
"""

from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor

from splatwise.backends.interface import RasterInputs, RasterSettings
from splatwise.backends.rows import Rows
from splatwise.core.collectives import all_gather_tensor_list, all_to_all_tensor_list
from splatwise.ops.rig import Rig
from splatwise.ops.setup import Setup
from splatwise.rendering.appearance import Appearance


def every_ranks_cameras(setup: Setup, appearance: Appearance) -> Rig:
    if not (dist.is_available() and dist.is_initialized()):
        raise ValueError("distributed=True needs torch.distributed.init_process_group() first")
    if setup.batch or appearance.per_camera:
        raise ValueError("distributed=True takes neither batch dimensions nor per-camera colors")

    def gather(tensor: Tensor) -> Tensor:
        return all_gather_tensor_list(dist.get_world_size(), [tensor])[0]

    intrinsics = setup.rig.intrinsics
    own = [
        *setup.images,
        intrinsics.width,
        intrinsics.height,
        intrinsics.lens,
        intrinsics.shutter.value,
    ]
    everyones = gather(
        torch.tensor([[*own, intrinsics.Ks.requires_grad]], device=setup.checker.device)
    )
    everyones, learns_Ks = everyones[:, :-1], everyones[:, -1]
    if (everyones != everyones[0]).any():
        raise ValueError(
            "distributed=True needs the same number of cameras, image size, lens model and "
            f"shutter on every rank; the first three are {everyones[:, :3].tolist()}"
        )
    rig = setup.rig
    if learns_Ks.any() and not intrinsics.Ks.requires_grad:  # it still owes the others its share
        Ks = intrinsics.Ks.detach().requires_grad_()
        rig = rig._replace(intrinsics=replace(intrinsics, Ks=Ks))
    return rig.map(gather)


def send_to_owners(
    inputs: RasterInputs, raster: RasterSettings, rows: Rows
) -> tuple[RasterInputs, RasterSettings, Rows]:
    """Trade the rows of all cameras for every rank's rows of this rank's cameras."""
    ranks = dist.get_world_size()
    sent = torch.tensor(rows.starts, device=rows.device).diff().view(ranks, -1)
    (received,) = all_to_all_tensor_list(ranks, [sent], [1] * ranks, [1] * ranks)
    splits = sent.sum(1).tolist(), received.sum(1).tolist()

    # They arrive rank by rank. Sorted by image, ties in depth fall as they would on one rank.
    images = torch.arange(received.shape[1], device=rows.device).repeat(ranks)
    order = images.repeat_interleave(received.flatten()).argsort(stable=True)

    def trade(*tensors: Tensor) -> list[Tensor]:
        return [
            x.index_select(0, order) for x in all_to_all_tensor_list(ranks, list(tensors), *splits)
        ]

    assert raster.radii is not None
    (radii,) = trade(raster.radii)
    means2d, shapes, opacities, colors, depths = trade(*inputs[:4], raster.depths)
    return (
        RasterInputs(means2d, shapes, opacities, colors, *inputs[4:]),
        replace(raster, radii=radii, depths=depths.detach()),
        Rows.listed(received.sum(0).tolist(), rows.device),
    )
