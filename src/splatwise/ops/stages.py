"""Each stage of the pipeline as one autograd node."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Backend,
    Gradients,
    Harmonics,
    Projection,
    RasterInputs,
    RasterSettings,
    Scene,
    Shading,
    Stage,
)
from splatwise.backends.rows import Rows
from splatwise.core.buffers import new_empty
from splatwise.core.first_order import first_order


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        run: Callable[[], Stage],
        also_read: Sequence[Tensor | None],
        *inputs: Tensor | None,
    ) -> tuple[Tensor, ...]:
        with torch.autocast(cast(Tensor, inputs[0]).device.type, enabled=False):
            results, ctx.pullback = run()
        counts = [x for x in results if not x.is_floating_point()]  # radii say what was culled
        ctx.save_for_backward(*inputs, *also_read, *counts)
        ctx.set_materialize_grads(False)
        # Aliases, so that a pullback which keeps a result does not form a cycle with this node.
        return tuple(result.detach() for result in results)

    @staticmethod
    @first_order
    def backward(
        ctx: Any, saved: Sequence[Tensor], *gradients: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        with torch.autocast(saved[0].device.type, enabled=False):
            given = (g if g is None else g.contiguous() for g in gradients)
            return None, None, *ctx.pullback(*given)


def differentiable(
    run: Callable[[], Stage], inputs: Sequence[Tensor | None], *also_read: Tensor | None
) -> Sequence[Tensor]:
    """The results of a stage, joined to its inputs in autograd's graph.

    Autograd refuses a backward pass after a change in place to the inputs, to integer results or
    to what is `also_read`. A pullback must read nothing else that a caller can reach.
    """
    return cast(Sequence[Tensor], _Node.apply(run, also_read, *inputs))  # type: ignore[no-untyped-call]


def project(
    backend: Backend, scene: Scene, settings: Projection, packed: bool
) -> tuple[Sequence[Tensor], Rows]:
    rows = scene.dense_rows()
    if packed:
        rows = Rows.packed(rows.batches, rows.cameras, backend.cull(scene, settings))
    inputs = [*scene, settings.intrinsics.Ks]
    results = differentiable(
        lambda: backend.project(scene, settings, rows), inputs, rows.packed_ids
    )
    return results, rows


def localize(backend: Backend, scene: Scene, rows: Rows) -> Tensor:
    scene = scene._replace(motions=None)
    return differentiable(lambda: backend.localize(scene, rows), scene, rows.packed_ids)[0]


def shade(backend: Backend, inputs: Harmonics, shading: Shading, rows: Rows) -> Tensor:
    also_read = rows.packed_ids, shading.mask
    return differentiable(lambda: backend.shade(inputs, shading, rows), inputs, *also_read)[0]


def composite(
    backend: Backend,
    inputs: RasterInputs,
    raster: RasterSettings,
    rows: Rows,
    leave: Callable[[Tensor], None] | None = None,
) -> Sequence[Tensor]:
    """With `raster.absgrad`, the backward pass calls `leave` with the magnitudes [M, 2]."""

    def run() -> Stage:
        results, pullback = backend.composite(inputs, raster, rows)

        def pullback_leaving_absgrad(*gradients: Tensor | None) -> Gradients:
            *d_inputs, absgrads = pullback(*gradients)
            if absgrads is not None and leave:
                leave(absgrads)
            return d_inputs

        return results, pullback_leaving_absgrad

    return differentiable(run, inputs)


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
