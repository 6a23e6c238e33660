"""Where rays meet a model's surface.

Expected depth mixes in whatever lies before and behind a surface, and a Gaussian's own depth is
that of its centre, so a slanted floor comes out in steps. Here the Gaussian that halves a ray's
transmittance is the surface, and the ray meets it where its density peaks, as in RaDe-GS.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends import home_device
from splatwise.core.camera import EPS2D, Camera
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.splats import Splats, as_ellipsoids
from splatwise.rendering.render import ActivatedSplats

_ONE = 0x3F800000  # the bits of 1.0. Counting on from there gives each Gaussian a float of its own


class RayCaster:
    """Takes any lens. Results are on the CPU."""

    def __init__(self, splats: Splats, scene_scale: float) -> None:
        splats = replace(splats, attributes={}).to(home_device())
        solids = as_ellipsoids(splats)
        self._models = {False: ActivatedSplats(splats), True: ActivatedSplats(solids)}
        self._scale, self._means = scene_scale, splats.means
        self._axes, self._variances = quat_to_rotmat(splats.quats), (2 * solids.log_scales).exp()
        ids = torch.arange(len(splats), dtype=torch.int32, device=splats.means.device)
        self._marks = (ids + _ONE).view(torch.float32)

    @torch.no_grad()
    def depths(self, camera: Camera) -> Tensor:
        """[H, W]: how far along each pixel's ray, or infinity if it is under half covered."""
        drawn = self._model(camera).render(
            camera, ("median_depth", "alpha"), None, self._scale, self._marks
        )
        rows, columns = hit = (drawn.alpha > 0.5).nonzero(as_tuple=True)
        ids = (drawn.median_depth[hit].view(torch.int32) - _ONE).clamp_(min=0)
        starts, directions = rays_of(camera, torch.stack([columns, rows], 1) + 0.5)
        offsets = self._means.index_select(0, ids) - starts
        pixel = 1 / camera.K[0, 0].item()
        blur = EPS2D * pixel**2 * (1 if camera.model == "ortho" else _dot(offsets, offsets))

        axes = self._axes.index_select(0, ids)
        offsets, directions = (_in_frames(axes, x) for x in (offsets, directions))
        whitened = directions / (self._variances.index_select(0, ids) + blur)
        peaks = (_dot(whitened, offsets) / _dot(whitened, directions))[:, 0]
        return torch.full_like(drawn.alpha, torch.inf).index_put_(hit, peaks).cpu()

    @torch.no_grad()
    def colors(self, camera: Camera) -> Tensor:
        """[H, W, 3], from 0 to 1, of the model alone: no background shows through."""
        drawn = self._model(camera).render(camera, ("color", "alpha"), None, self._scale)
        return (drawn.color / drawn.alpha.clamp(min=1e-3)[..., None]).clamp_(0, 1).cpu()

    def _model(self, camera: Camera) -> ActivatedSplats:
        """Discs can be drawn only through a pinhole."""
        return self._models[camera.model != "pinhole"]


def rays_of(camera: Camera, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Starts ([3] or [N, 3]) and unit directions [N, 3] in the world, through pixels [N, 2]."""
    pose, K = camera.camtoworld.to(pixels), camera.K.to(pixels)
    starts = pose[:3, 3]
    if camera.model == "ortho":
        starts = starts + pad((pixels - K[:2, 2]) / K.diagonal()[:2], (0, 1)) @ pose[:3, :3].T
    return starts, camera.rays(pixels) @ pose[:3, :3].T


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """[N, 1]. Written out, as torch is slow to sum over three."""
    x, y, z = (a * b).chunk(3, 1)
    return x + y + z


def _in_frames(axes: Tensor, vectors: Tensor) -> Tensor:
    x, y, z = vectors.chunk(3, 1)
    return (axes[:, 0] * x).addcmul_(axes[:, 1], y).addcmul_(axes[:, 2], z)
