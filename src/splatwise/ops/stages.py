"""Each stage of the pipeline as one autograd node."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Backend,
    Gradients,
    Harmonics,
    Projection,
    Pullback,
    RasterInputs,
    RasterSettings,
    Scene,
    Shading,
    Stage,
)
from splatwise.backends.rows import Rows
from splatwise.core.buffers import new_empty
from splatwise.core.first_order import first_order

_T = TypeVar("_T")


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        run: Callable[[], Stage],
        also_read: Sequence[Tensor | None],
        *inputs: Tensor | None,
    ) -> tuple[Tensor, ...]:
        results, ctx.pullback = _without_autocast(cast(Tensor, inputs[0]), run)
        counts = [x for x in results if not x.is_floating_point()]  # radii say what was culled
        ctx.save_for_backward(*inputs, *also_read, *counts)
        ctx.set_materialize_grads(False)
        # Aliases, so that a pullback which keeps a result does not form a cycle with this node.
        return tuple(map(Tensor.detach, results))

    @staticmethod
    @first_order
    def backward(
        ctx: Any, saved: Sequence[Tensor], *gradients: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        given = [g if g is None else g.contiguous() for g in gradients]
        return None, None, *_without_autocast(saved[0], ctx.pullback, *given)


def _without_autocast(on: Tensor, work: Callable[..., _T], *arguments: object) -> _T:
    """Entering the context costs as much as a launch. The quick test for it leaves out MPS."""
    if not (torch._C._is_any_autocast_enabled() or on.is_mps):
        return work(*arguments)
    with torch.autocast(on.device.type, enabled=False):
        return work(*arguments)


# `_Node.apply` without its preamble for torch.func's transforms, which `backend_for` refuses.
_apply: Callable[..., Sequence[Tensor]] = super(torch.autograd.Function, _Node).apply


def differentiable(
    run: Callable[[], Stage], inputs: Sequence[Tensor | None], *also_read: Tensor | None
) -> Sequence[Tensor]:
    """The results of a stage, joined to its inputs in autograd's graph.

    Autograd refuses a backward pass after a change in place to the inputs, to integer results or
    to what is `also_read`. A pullback must read nothing else that a caller can reach.
    """
    return _apply(run, also_read, *inputs)


def project(
    backend: Backend,
    scene: Scene,
    settings: Projection,
    packed: bool,
    extend: Callable[[Stage], Stage] | None = None,  # adds results to the same node
) -> tuple[Sequence[Tensor], Rows]:
    rows = backend.cull(scene, settings) if packed else scene.dense_rows()

    def run() -> Stage:
        stage = backend.project(scene, settings, rows)
        return extend(stage) if extend else stage

    return differentiable(run, [*scene, settings.intrinsics.Ks], rows.packed_ids), rows


def localize(backend: Backend, scene: Scene, rows: Rows) -> Tensor:
    scene = scene._replace(motions=None)
    return differentiable(lambda: backend.localize(scene, rows), scene, rows.packed_ids)[0]


def shade(backend: Backend, inputs: Harmonics, shading: Shading, rows: Rows) -> Tensor:
    also_read = rows.packed_ids, shading.mask
    return differentiable(lambda: backend.shade(inputs, shading, rows), inputs, *also_read)[0]


class Fork(NamedTuple):
    """A second tensor that stands for an input, and shares its gradient."""

    twin: Tensor
    share: Pullback  # from that gradient, to the input's part and the twin's


def composite(
    backend: Backend,
    inputs: RasterInputs,
    raster: RasterSettings,
    rows: Rows,
    leave: Callable[[Tensor], None] | None = None,
    fork: Fork | None = None,  # of `inputs.shapes`
) -> Sequence[Tensor]:
    """With `raster.absgrad`, the backward pass calls `leave` with the magnitudes [M, 2]."""

    def run() -> Stage:
        results, pullback = backend.composite(inputs, raster, rows)

        def whole_pullback(*gradients: Tensor | None) -> Gradients:
            *d_inputs, absgrads = pullback(*gradients)
            if absgrads is not None and leave:
                leave(absgrads)
            if not fork:
                return d_inputs
            d_inputs[1], d_twin = fork.share(d_inputs[1])
            return *d_inputs, d_twin

        return results, whole_pullback

    return differentiable(run, (*inputs, fork.twin) if fork else inputs)


def leave_absgrad(owner: Tensor, absgrads: Tensor) -> None:
    """Put them where gsplat's strategies look."""
    owner.absgrad = absgrads.view_as(owner)  # type: ignore[attr-defined]


def split_channels(image: Tensor, counts: list[int]) -> Sequence[Tensor]:
    """Like `image.split(counts, -1)`, but contiguous, and free to be changed in place."""

    def run() -> Stage:
        return [new_empty(x, *x.shape).copy_(x) for x in image.split(counts, -1)], pullback

    def pullback(*gradients: Tensor | None) -> Gradients:
        whole = new_empty(image, *image.shape)
        for part, gradient in zip(whole.split(counts, -1), gradients, strict=True):
            if gradient is None:
                part.zero_()
            else:
                part.copy_(gradient)
        return [whole]

    return differentiable(run, [image])


def divide_last_channel(image: Tensor, divisor: Tensor) -> Tensor:
    """Without the fresh images that splitting and joining would take, both ways."""

    def divided(values: Tensor) -> Tensor:
        result = new_empty(values, *values.shape).copy_(values)
        result[..., -1:].div_(divisor)
        return result

    def pullback(gradient: Tensor | None) -> Gradients:
        if gradient is None:
            return None, None
        d_image = divided(gradient)
        return d_image, (image[..., -1:] / divisor).mul_(d_image[..., -1:]).neg_()

    return differentiable(lambda: ([divided(image)], pullback), (image, divisor))[0]


def with_densify(ray_transforms: Tensor, densify: Tensor) -> Tensor:
    """The transforms [M, 3, 3], set to give `densify` the gradient of a shift on the screen."""

    def pullback(gradient: Tensor) -> Gradients:
        shift = gradient[:, :2, 2] * ray_transforms[:, 2:, 2]
        return gradient, shift.view_as(densify)

    return differentiable(lambda: ([ray_transforms], pullback), (ray_transforms, densify))[0]


def with_sparse_gradient(values: Tensor, touched: Callable[[], Tensor]) -> Tensor:
    """The values [N, ...], set to pass on only the gradient's rows `touched()`, as a COO tensor."""

    def pullback(gradient: Tensor | None) -> Gradients:
        if gradient is None:
            return [None]
        ids = touched()
        return [
            torch.sparse_coo_tensor(
                ids[None], gradient[ids], values.shape, is_coalesced=True, check_invariants=False
            )
        ]

    return differentiable(lambda: ([values], pullback), [values])[0]
