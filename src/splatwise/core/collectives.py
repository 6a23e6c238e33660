"""Exchanges between the ranks of torch's default process group.

Everything goes through `all_to_all_single`, the one collective that takes uneven shares on both
Gloo and NCCL. Nothing is reduced in transit, so sums over ranks keep a fixed order.

Every rank must make the same calls in the same order. The same holds going backward: if one
rank's loss depends on a call's results, every rank's must depend on at least one of them.
"""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

Count = TypeVar("Count", bound=int | Tensor)


def group_backend() -> str:
    """For `init_process_group`. NCCL connects on first use, so a run on the CPU is not held to it.

    Where there is no NCCL, as on Windows, Gloo takes CUDA tensors too, by way of the host.
    """
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    return "cpu:gloo,cuda:nccl" if has_nccl else "gloo"


def all_gather_int32(
    world_size: int, value: Count, device: torch.device | None = None
) -> list[Count]:
    """Every rank's `value`, in rank order: ints for an int, and tensors for a tensor."""
    return all_to_all_int32(world_size, [value] * world_size, device)


def all_to_all_int32(
    world_size: int, values: Sequence[Count], device: torch.device | None = None
) -> list[Count]:
    """Send `values[r]` to rank r, and return what each rank sent here, of the same kinds.

    Ints travel on `device`: by default the current GPU under NCCL alone, and otherwise the CPU.
    """
    _check_one_per_rank("values", values, world_size)
    if world_size == 1:
        return list(values)
    if device is None:
        usual = torch.device("cuda" if dist.get_backend() == "nccl" else "cpu")
        device = next((value.device for value in values if isinstance(value, Tensor)), usual)
    sent = [torch.as_tensor(value, dtype=torch.int64, device=device).view(1) for value in values]
    received = _exchange(torch.cat(sent), [1] * world_size, [1] * world_size)
    return [
        cast(Count, got.to(like) if isinstance(like, Tensor) else int(got))
        for got, like in zip(received, values, strict=True)
    ]


def all_gather_tensor_list(world_size: int, tensor_list: Sequence[Tensor]) -> list[Tensor]:
    """Join each tensor [N, ...] with its fellows on the other ranks, in rank order.

    N may differ between ranks. Floating-point tensors carry gradients.
    """
    if world_size == 1 or not tensor_list:
        return list(tensor_list)
    splits = [_row_count(tensor_list)] * world_size
    copies = [torch.cat([tensor] * world_size) for tensor in tensor_list]
    return all_to_all_tensor_list(world_size, copies, splits)


def all_to_all_tensor_list(
    world_size: int,
    tensor_list: Sequence[Tensor],
    splits: Sequence[int | Tensor],
    output_splits: Sequence[int | Tensor] | None = None,
) -> list[Tensor]:
    """Deal out the rows of each tensor [N, ...]: the first `splits[0]` to rank 0, and so on.

    Returns the rows dealt to this rank, in the order of their senders. Giving their counts as
    `output_splits` saves a round trip. Floating-point tensors carry gradients.
    """
    if world_size == 1 or not tensor_list:
        return list(tensor_list)
    _check_one_per_rank("splits", splits, world_size)
    sent = [int(count) for count in splits]
    if sum(sent) != (rows := _row_count(tensor_list)) or min(sent) < 0:
        raise ValueError(f"splits is {sent}; expected counts that add up to the {rows} rows")
    if output_splits is None:
        output_splits = all_to_all_int32(world_size, sent)
    _check_one_per_rank("output_splits", output_splits, world_size)
    received = [int(count) for count in output_splits]
    return list(_Deal.apply(sent, received, *tensor_list))  # type: ignore[no-untyped-call]


class _Deal(torch.autograd.Function):
    """One node for all the tensors, so that ranks stay in step whichever results they use."""

    @staticmethod
    def forward(
        ctx: Any, sent: list[int], received: list[int], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.counts = sent, received
        # By type, on which ranks agree, and not by `requires_grad`, on which they may not.
        ctx.floating = [tensor.is_floating_point() for tensor in tensors]
        return tuple(_exchange(tensor, sent, received) for tensor in tensors)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        sent, received = ctx.counts
        returned = [
            _exchange(grad, received, sent) if floating else None
            for grad, floating in zip(grads, ctx.floating, strict=True)
        ]
        return None, None, *returned


def _exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    if rows.dtype == torch.bool:  # Gloo has no such type
        return _exchange(rows.byte(), sent, received).bool()
    if rows.is_cpu and "cpu:" not in dist.get_backend_config():  # the group has only NCCL
        return _exchange(rows.cuda(), sent, received).cpu()
    result = rows.new_empty(sum(received), *rows.shape[1:])
    dist.all_to_all_single(result, rows.contiguous(), received, sent)
    return result


def _row_count(tensors: Sequence[Tensor]) -> int:
    counts = [len(tensor) for tensor in tensors]
    if len(set(counts)) > 1:
        raise ValueError(f"tensor_list has tensors of {counts} rows; expected the same in each")
    return counts[0]


def _check_one_per_rank(name: str, values: Sequence[object], world_size: int) -> None:
    if len(values) != world_size:
        raise ValueError(f"{name} has {len(values)} entries; expected {world_size}, one per rank")
