"""Launches `kernels/wgsl/train.wgsl` and all else for one view in training. Nothing comes back."""

from collections.abc import Sequence
from typing import Any

from splatwise.backends.state import State, Update
from splatwise.backends.step import LossTarget, RenderView
from splatwise.backends.webgpu import l1_ssim
from splatwise.backends.webgpu.binning import SPLAT_WORDS, TILE, SplatChunk, Window
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Commands
from splatwise.backends.webgpu.frame import SHAPE_WORDS, Frame
from splatwise.backends.webgpu.projection import camera_arguments
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.sorting import sort
from splatwise.backends.webgpu.state import DeviceState, StatePage, update_arguments
from splatwise.backends.webgpu.tensors import spans

# The words of `Report` in `adam.wgsl`. There is a score, and a gain's gradient, for each channel.
NOT_FINITE, SCORES, D_GAINS, PAIRS, REPORT_WORDS = 0, 1, 4, 7, 9
CAMERA_VECTORS = 5


class Passes:
    """Making one draws the view. `given` are more buffers for `preprocess`."""

    def __init__(
        self, device: Commands, state: DeviceState, view: RenderView, **given: Buffer | None
    ) -> None:
        self._device, self._state, self._view = device, state, view
        size, channels, intrinsics = state.size, view.channels.total, view.projection.intrinsics
        splats, colors = device.empty(size * SPLAT_WORDS), device.empty(size * channels)
        self._keys = device.empty(size)
        given |= {"splats": splats, "colors": colors, "keys": self._keys}
        for page in state.pages:
            self._run("preprocess", page, ("values", "sh"), **given)
        self.behind = [*view.behind[:3], *[0.0] * (channels - 3)]
        window = Window(0, 0, intrinsics.width, intrinsics.height)
        chunk = SplatChunk(splats, colors, sort(device, self._keys)[1])
        self.frame = Frame(device, [chunk], window, self.behind, view.surface)
        self.image = self.frame.draw()

    def l1_ssim_loss(self, target: LossTarget, photo: Buffer, report: Buffer) -> Buffer:
        """The image's gradient. `photo` holds the storage that the target's is a view of."""
        device, window, gains = self._device, self.frame.window, target.gains
        channels = self._view.channels.total
        d_image = (device.empty if channels == 3 else device.zeros)(len(self.image))
        given: dict[str, Any] = {
            "image": self.image,
            "image_channels": channels,
            "photo": photo,
            "first_byte": target.photo.storage_offset(),
            "photo_layout": (*target.photo.stride(), target.photo.shape[2]),
            "masked": target.masked,
            "exposure": [1.0] * 4 if gains is None else [*gains.tolist(), 1.0],
            "background": self._view.behind,
            "l1_weight": target.l1_weight / (3 * window.pixels),
            "ssim_weight": target.ssim_weight / (3 * window.pixels),
        }
        places = [SCORES] if gains is None else [SCORES, D_GAINS]
        for planes in spans(3, device.limits.words // (l1_ssim.SLOPE_WORDS * window.pixels)):
            count, size = planes.stop - planes.start, (window.width, window.height)
            sums = d_image, report, [place + planes.start for place in places]
            l1_ssim.l1_ssim_planes(device, count, size, *sums, first_plane=planes.start, **given)
        return d_image

    def thinness(self, weight: float, report: Buffer) -> Buffer:
        """The distortion's gradient. The loss is added to a score that `l1_ssim_loss` has left."""
        device, frame, pixels = self._device, self.frame, self.frame.window.pixels
        d_distortion, partials = device.empty(pixels), device.empty(groups_for(pixels))
        device.run(
            kernel("thinness.wgsl", "thinness", LANES=LANES),
            len(partials),
            count=pixels,
            weight=weight / pixels,
            image=self.image,
            final_transmittances=frame.final_transmittances,
            distortion=frame.distortion,
            d_distortion=d_distortion,
            partials=partials,
        )
        l1_ssim.add_to(device, report, SCORES, partials)
        return d_distortion

    def composite_backward(
        self, d_image: Buffer, d_transmittances: Buffer | None = None, *d_surface: Buffer | None
    ) -> Buffer:
        """Each splat's gradients."""
        view = self._view
        gradients = self._device.zeros(self._state.size * (SHAPE_WORDS + view.channels.total))
        self.frame.backward(d_image, d_transmittances, view.absgrad, [gradients], *d_surface)
        return gradients

    def camera_shares(self, gradients: Buffer) -> list[Buffer]:
        """For each page, its workgroups' sums. The state must not have been stepped yet."""
        shares = []
        for page in self._state.pages:
            shares.append(own := self._device.empty(4 * CAMERA_VECTORS * groups_for(page.size)))
            given = {"gradients": gradients, "camera_shares": own}
            self._run("camera_backward", page, ("values", "sh"), **given)
        return shares

    def step(self, gradients: Buffer, update: Update, report: Buffer) -> None:
        """Gather the statistics, and then take Adam's step or add to a batch's sums."""
        state, given = self._state, update_arguments(update) | {"gradients": gradients}
        counts = {"keys": self._keys, "listed": self.frame.listed}
        for page in state.pages:
            self._run("admit", page, ["statistics"], **counts, report=report)
        for page in state.pages:
            if self._view.batch > 1:
                fields = "values", "sh", "statistics"
                self._run("accumulate", page, fields, **given, **state.sums(page), report=report)
            else:
                self._run("backward_and_step", page, State._fields, **given, report=report)

    def _run(self, entry: str, page: StatePage, fields: Sequence[str], **given: Any) -> None:
        view, used = self._view, (self._view.degree + 1) ** 2 - 1
        if used > self._state.sh_width:
            raise ValueError("the model lacks that SH degree")
        constants = {"USED": used, "VECTORS": -(-used // 4), "LANES": LANES, "TILE": TILE}
        constants |= {"CHANNELS": view.channels.total, "BATCH": view.batch}
        constants |= {"NORMALS": view.channels.normals, "DEPTH": view.channels.depth}
        given |= view_arguments(view) | self._state.arguments(page, *fields)
        job = kernel("train.wgsl", entry, **constants)
        self._device.run(job, groups_for(page.size), **given, first=page.span.start)


def view_arguments(view: RenderView) -> dict[str, Any]:
    camera = camera_arguments(
        view.viewmat.numpy(), view.projection.intrinsics.Ks.numpy()[0], view.projection
    )
    return camera | {"eye": [*view.eye.tolist(), 0.0]}
