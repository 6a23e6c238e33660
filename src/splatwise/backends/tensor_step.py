"""The training step of the back ends that compute on torch's own tensors."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends import bands
from splatwise.backends.gains import times_gains
from splatwise.backends.interface import (
    Backend,
    Footprint,
    Gradients,
    RasterInputs,
    RasterSettings,
)
from splatwise.backends.photos import pixels_on
from splatwise.backends.rows import Rows, spread
from splatwise.backends.state import State, Update
from splatwise.backends.step import LossTarget, RenderView, ScreenSplats, ViewResult
from splatwise.core.buffers import new_empty, product
from splatwise.core.pictures import to_floats

GradientSums = tuple[Tensor, Tensor]  # shaped like `State.values` and `State.sh`


class Preprocessed(NamedTuple):
    """A state's Gaussians as one view's splats. The features' channels are left to be filled."""

    inputs: RasterInputs
    raster: RasterSettings
    rows: Rows
    # From the compositor's gradients it gathers statistics, and then steps, or else adds to the
    # sums. Returns `ViewResult.not_finite` and `ViewResult.d_camera`.
    pullback: Callable[[Gradients, Update, GradientSums | None], tuple[int, Tensor | None]]


class TensorBackend(Backend, Protocol):
    def preprocess(self, state: State, view: RenderView) -> Preprocessed:
        """Activate, cull, project and shade."""

    def adam(self, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
        """Step by gradients shaped like `values` and `sh`. Returns the count not finite."""


def empty_splats(
    view: RenderView, count: int, empty: Callable[..., Tensor]
) -> tuple[RasterInputs, RasterSettings]:
    """Room for what a `preprocess` kernel writes."""
    shapes = empty(count, 3, 3) if view.projection.surfels else empty(count, 3)
    inputs = RasterInputs(empty(count, 2), shapes, empty(count), empty(count, view.channels.total))
    return inputs, raster_settings(view, empty(count), empty(count, 2, dtype=torch.int32))


def raster_settings(view: RenderView, depths: Tensor, radii: Tensor) -> RasterSettings:
    intrinsics, surfels = view.projection.intrinsics, view.projection.surfels
    return RasterSettings(
        *(intrinsics.width, intrinsics.height, 16, depths, radii),
        footprint=Footprint.SURFEL if surfels else Footprint.CONIC,
        absgrad=view.absgrad,
        whole_absgrad=surfels and view.absgrad,
        surface=view.surface,
    )


class TensorStepper:
    def __init__(self, backend: TensorBackend, state: State) -> None:
        self.backend, self.state, self.size = backend, state, len(state.values)

    @cached_property
    def sums(self) -> GradientSums:
        return torch.zeros_like(self.state.values), torch.zeros_like(self.state.sh)

    def read(self, name: str) -> Tensor:
        field: Tensor = getattr(self.state, name)
        return field

    def write(self, name: str, whole: Tensor) -> None:
        self.read(name).copy_(whole)

    def has_kernel_for(self, view: RenderView, target: LossTarget) -> bool:
        exposes_background = target.gains is not None and view.background is not None
        return target.photo.shape[2] == 3 or target.masked or not exposes_background

    def draw(self, view: RenderView) -> "_Drawing":
        return _Drawing(self, view)

    def adam(self, update: Update) -> int:
        d_values, d_sh = self.sums
        not_finite = self.backend.adam(self.state, d_values, d_sh, update)
        d_values.zero_()
        if update.sh_rate:
            d_sh.zero_()
        return not_finite


class _Drawing:
    def __init__(self, stepper: TensorStepper, view: RenderView) -> None:
        self._stepper, self._view = stepper, view
        self._splats = inputs, raster, rows, _ = stepper.backend.preprocess(stepper.state, view)
        if view.features is not None:
            inputs.colors[:, view.channels.feature_columns] = rows.gather(view.features)
        if view.background is not None:
            behind = pad(view.background, (0, view.channels.total - 3))[None]
            inputs = inputs._replace(backgrounds=behind.to(rows.device, non_blocking=True))
        self._planes, self._pullback = bands.composite(
            stepper.backend, inputs, raster, rows, view.ranks
        )

    def planes(self) -> Sequence[Tensor]:
        return self._planes

    def backward(self, upstream: Gradients | LossTarget, update: Update) -> ViewResult:
        view, score = self._view, None
        if isinstance(upstream, LossTarget):
            score, d_image = self._l1_ssim_loss(upstream)
            upstream = d_image, None
        d = self._pullback(*upstream)
        sums = self._stepper.sums if view.batch > 1 else None
        not_finite, d_camera = self._splats.pullback(d, update, sums)
        if d_camera is not None:
            d_camera = view.ranks.sum(d_camera.cpu())
        d_features = None
        if view.features is not None and (d_colors := d[3]) is not None:
            d_features = self._per_gaussian(d_colors[:, view.channels.feature_columns])
        screen = self._screen(d) if view.wants_screen else None
        # Read last, as on a GPU that is a wait.
        score_value = 0.0 if score is None else float(score)
        return ViewResult(not_finite, score_value, d_camera, d_features, screen)

    def _l1_ssim_loss(self, target: LossTarget) -> tuple[Tensor, Tensor | None]:
        if target.gains is None:
            return self._compared(self._planes[0], target)
        (exposed,), pullback = times_gains(self._planes[0], target.gains)
        score, d_exposed = self._compared(exposed, target)
        assert d_exposed is not None
        d_image, d_gains = pullback(d_exposed)
        target.gains.backward(d_gains)
        return score, d_image

    def _compared(self, image: Tensor, target: LossTarget) -> tuple[Tensor, Tensor | None]:
        pixels, weights = pixels_on(image.device, target.photo)[None], None
        if target.masked and pixels.shape[-1] == 4:
            weights = to_floats(pixels[..., 3:].expand_as(image))
            image, photo = product(image, weights), to_floats(pixels[..., :3]).mul_(weights)
        else:
            photo = _over(pixels, self._view.background)
        (score,), pullback = self._stepper.backend.l1_ssim_loss(
            image.detach().requires_grad_(), photo, target.l1_weight, target.ssim_weight
        )
        d_image = pullback(torch.ones_like(score))[0]
        return score, d_image if d_image is None or weights is None else product(d_image, weights)

    def _screen(self, d: Gradients) -> ScreenSplats:
        (inputs, raster, *_), (d_means2d, d_shapes, *_, absgrads) = self._splats, d
        assert raster.radii is not None
        assert d_means2d is not None
        assert d_shapes is not None
        fields = [raster.radii, inputs.means2d, raster.depths, inputs.opacities]
        fields.append(shift_gradient(inputs.shapes, d_means2d, d_shapes))
        fields.append(torch.zeros_like(d_means2d) if absgrads is None else absgrads)
        drawn = raster.radii[:, :1] > 0
        return ScreenSplats._make(
            self._per_gaussian(x.where(drawn if x.ndim == 2 else drawn[:, 0], 0)) for x in fields
        )

    def _per_gaussian(self, per_row: Tensor) -> Tensor:
        ids = self._splats.rows.packed_ids
        return per_row if ids is None else spread(per_row, ids, self._stepper.size)


def _over(pixels: Tensor, background: Tensor | None) -> Tensor:
    """[..., 3] floats, from 8-bit RGB or premultiplied RGBA."""
    if pixels.shape[-1] == 3 or background is None:
        return to_floats(pixels[..., :3])
    color, alpha = to_floats(pixels).split(3, -1)
    behind = background.to(pixels.device, non_blocking=True)
    return torch.addcmul(color, alpha.neg_().add_(1), behind, out=new_empty(color, *color.shape))


def shift_gradient(shapes: Tensor, d_means2d: Tensor, d_shapes: Tensor) -> Tensor:
    """Of moving each splat on the screen, [M, 2]. A surfel's ray transform moves with it."""
    if shapes.ndim == 2:
        return d_means2d
    return d_means2d + (d_shapes[:, :2] * shapes[:, 2:]).sum(-1)
