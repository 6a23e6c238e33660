"""A model with the photos that it was trained on, in one frame: what each of them shows of it."""

from functools import cached_property
from statistics import median

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from splatwise.backends.cpu.fusion import DepthView
from splatwise.captures import Capture, View
from splatwise.captures.landmarks import following
from splatwise.captures.masks import masks_for, read_kept
from splatwise.captures.photos import bounded
from splatwise.captures.staging import staging_of
from splatwise.core.background import without_background
from splatwise.core.errors import InputError
from splatwise.core.progress import each
from splatwise.core.rules import MIN_ALPHA
from splatwise.core.splats import Splats
from splatwise.ops.rig import intrinsics_of
from splatwise.rendering.hits import RayCaster, rays_of

_CHECKED, _CHECK_SIDE = 7, 400  # photos, and pixels along their longer side
_CHECK_CELL = 4  # pixels
_LEAST_LIKENESS = 0.6  # the correlation of a photo with its render
_ROUGHNESS_SIDE = 1000  # pixels
_FARTHEST = 2.5  # times the usual distance; what lies beyond is background
_SAMPLES = 4_000_000  # in all views
_TONE_CELLS = 24  # along a photo's longer side; coarser differences are of exposure, not of detail


class Scan:
    """All places are relative to the model's origin."""

    def __init__(self, splats: Splats, capture: Capture) -> None:
        if not (splats.opacity_logits.sigmoid() >= MIN_ALPHA).any():
            raise InputError("the model has no visible Gaussians")
        capture = following(capture, splats)
        self.views = capture.train_views or capture.views
        self.origin, self.crs = capture.origin, splats.staging.crs
        if splats.staging.poses is None:  # another tool's model, in the capture's coordinates
            self.crs = self.crs or capture.crs
        self.up = np.array(splats.staging.up or staging_of(capture).up or (0.0, -1.0, 0.0))
        self.scale = capture.scale
        self.tie_points = capture.points[:0] if capture.guessed else capture.points
        self.caster = RayCaster(without_background(splats), self.scale)
        self._masks = masks_for(capture, self.views, None, auto=True)
        # The usual distance from a camera to what it sees, and the length there of a pixel.
        self.distance, self.pixel = self._measured()

    def depth_view(self, view: View, longest: int | None = None) -> DepthView:
        """With at most so many pixels on its longer side. Masked pixels have no depth."""
        small = _shrunk(view, longest)
        depths = self.caster.depths(camera := small.camera)
        if self._has_alpha and (photo := small.pixels()).shape[2] == 4:
            depths[torch.from_numpy(photo[..., 3] < 128)] = torch.inf
        if view in self._masks:
            kept = small.rectify(read_kept(self._masks[view]))[..., 0] >= 128
            depths[torch.from_numpy(~kept) & depths.isfinite()] = torch.nan
        return DepthView(camera.viewmat.contiguous(), intrinsics_of(camera), depths)

    def samples(self, farthest: float = _FARTHEST) -> list[Tensor]:
        """Points [N, 3] of the surface that each view shows, up to so many usual distances away."""
        pixels = sum(view.camera.width * view.camera.height for view in self.views)
        longest = self.side(min(max((_SAMPLES / pixels) ** 0.5, 0.1), 0.5))
        return [self._points(x, longest, farthest) for x in each("Finding the surface", self.views)]

    def roughness(self) -> float:
        """The median length by which neighbouring views disagree on where the surface is."""
        eyes = torch.stack([view.camera.camtoworld[:3, 3] for view in self.views])
        gaps = []
        for index in range(0, len(eyes), -(-len(eyes) // _CHECKED)):
            near = int((eyes - eyes[index]).norm(dim=1).argsort(stable=True)[:3][-1])
            points = self._points(self.views[index], _ROUGHNESS_SIDE, _FARTHEST)
            camera = _shrunk(self.views[near], _ROUGHNESS_SIDE).camera
            depths = self.depth_view(self.views[near], _ROUGHNESS_SIDE).depths
            x, y = camera.project(points)[0].nan_to_num_(-1).floor_().long().unbind(1)
            inside = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
            gaps.append(depths[y[inside], x[inside]] - (points[inside] - eyes[near]).norm(dim=1))
        return float(
            torch.cat(gaps).abs_().nan_to_num_(torch.nan, torch.nan).nanmedian().nan_to_num()
        )

    def side(self, share: float) -> int:
        """So much of the largest photo's longer side, in pixels."""
        side = max(max(view.camera.width, view.camera.height) for view in self.views)
        return max(round(min(share, 1) * side), 16)

    def photo(self, view: View, depths: Tensor) -> Tensor:
        """[H, W, 3] uint8: the photo's detail in the model's tones, which all photos agree on."""
        height, width = depths.shape
        photo = view.resized(width, height).photo(alpha=True)[..., :3].float()
        drawn = 255 * self.caster.colors(view.camera.resized(width, height))
        shown = depths.isfinite()[..., None]
        gaps = torch.cat([drawn - photo, torch.ones_like(drawn[..., :1])], 2) * shown
        cells = bounded((width, height), _TONE_CELLS)[::-1]
        coarse = interpolate(gaps.permute(2, 0, 1)[None], cells, mode="area")
        smooth = interpolate(coarse, (height, width), mode="bilinear")[0].permute(1, 2, 0)
        evened = photo + smooth[..., :3] / smooth[..., 3:].clamp(min=1e-6)
        return evened.round_().clamp_(0, 255).byte().contiguous()

    def _points(self, view: View, longest: int, farthest: float) -> Tensor:
        depths = self.depth_view(view, longest).depths
        rows, columns = near = (depths < farthest * self.distance).nonzero(as_tuple=True)
        camera, centres = _shrunk(view, longest).camera, torch.stack([columns, rows], 1) + 0.5
        starts, directions = rays_of(camera, centres)
        return starts + depths[near][:, None] * directions

    @cached_property
    def _has_alpha(self) -> bool:
        return bool(self.views[0].pixels().shape[2] == 4)

    def _measured(self) -> tuple[float, float]:
        """From a few views, which also show whether the photos are this model's at all."""
        likenesses, distances, pixels = [], [], []
        for view in self.views[:: -(-len(self.views) // _CHECKED)]:
            depths, small = self.depth_view(view, _CHECK_SIDE).depths, _shrunk(view, _CHECK_SIDE)
            shown = depths.isfinite()
            likenesses.append(_likeness(self.caster.colors(small.camera), small.photo(), shown))
            if shown.any():
                distances.append(depths[shown].median().item())
                pixels.append(distances[-1] / view.camera.K[0, 0].item())
        if median(likenesses) < _LEAST_LIKENESS:
            raise InputError(
                "the model does not look like the photos from where they were taken: name the "
                "capture that it was trained on, in the same coordinates"
            )
        return median(distances), median(pixels)


def _shrunk(view: View, longest: int | None) -> View:
    size = view.camera.width, view.camera.height
    return view.resized(*bounded(size, longest or max(size)))


def _likeness(drawn: Tensor, photo: Tensor, shown: Tensor) -> float:
    """The correlation of two pictures [H, W, 3] where `shown`, or 0 if either is all alike.

    It is taken over cells of pixels, since a model drawn small has other detail than its photo.
    """
    planes = torch.cat([drawn, photo, shown[..., None]], 2).permute(2, 0, 1).double()
    cells = avg_pool2d(planes, _CHECK_CELL, ceil_mode=True).flatten(1)
    a, b = (x - x.mean(1, keepdim=True) for x in cells[:6, cells[6] == 1].split(3))
    return float(((a * b).sum() / (a.norm() * b.norm())).nan_to_num())
