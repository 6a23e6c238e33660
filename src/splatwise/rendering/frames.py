"""Pictures of one model from many cameras: its colours, its depth or its normals."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.backends import home_device
from splatwise.core.activations import sigmoid
from splatwise.core.camera import FAR_PLANE, NEAR_PLANE, Camera
from splatwise.core.depth_maps import depth_to_normal
from splatwise.core.splats import Splats, Vector
from splatwise.rendering import rasterization, rasterization_2dgs

Layer = Literal["color", "depth", "normals"]
Pixels = NDArray[np.uint8]  # [H, W, 3]

BLACK = (0.0, 0.0, 0.0)

# From near to far. Lightness falls all the way, so the order can be read without the hues.
_DEPTH_STOPS = [(255, 246, 178), (250, 160, 70), (205, 70, 105), (100, 40, 140), (20, 25, 80)]
_DEPTH_RAMP = np.stack(
    [np.interp(np.linspace(0, 4, 256), range(5), c) / 255 for c in zip(*_DEPTH_STOPS, strict=True)],
    axis=1,
    dtype=np.float32,
)
_DEPTH_SAMPLES = 4096


class FrameRenderer:
    """Activates a model once, on the chosen back end's device, to draw it many times.

    The clipping planes follow `scene_scale`, so that pictures do not depend on the units.
    """

    def __init__(self, splats: Splats, scene_scale: float) -> None:
        self._device, self._flat = home_device(), splats.flat
        antialiased = splats.staging.antialiased and not splats.flat
        splats = splats.to(self._device)
        self._arguments: dict[str, Any] = {
            "means": splats.means,
            "quats": splats.quats,
            "scales": splats.log_scales.exp(),
            "opacities": sigmoid(splats.opacity_logits),
            "colors": torch.cat([splats.sh0, splats.shN], dim=1),
            "sh_degree": splats.sh_degree,
            "near_plane": NEAR_PLANE * scene_scale,
            "far_plane": FAR_PLANE * scene_scale,
            "packed": False,
        }
        if antialiased:
            self._arguments["rasterize_mode"] = "antialiased"

    @torch.no_grad()
    def paint(self, camera: Camera, layer: Layer = "color", background: Vector = BLACK) -> Pixels:
        if layer == "color":
            image, alpha, _ = self._blend(camera, "RGB")
        else:
            depth, alpha, normals = self._blend(camera, "ED")
            image = _tint(depth, alpha) if layer == "depth" else _normal_map(depth, normals, camera)
            image.mul_(alpha)
        if any(background):
            image.addcmul_(1 - alpha, image.new_tensor(background))
        return image.clamp_(0, 1).mul_(255).round_().byte().cpu().numpy()

    def _blend(self, camera: Camera, mode: str) -> tuple[Tensor, Tensor, Tensor | None]:
        """The image over nothing, its alpha and, of discs, their normals; each [H, W, ...]."""
        arguments: dict[str, Any] = self._arguments | {
            "viewmats": camera.viewmat[None].to(self._device),
            "Ks": camera.K[None].to(self._device),
            "width": camera.width,
            "height": camera.height,
            "render_mode": mode,
        }
        if self._flat:
            images, alphas, normals, *_ = rasterization_2dgs(**arguments)
            return images[0], alphas[0], normals[0]
        images, alphas, _ = rasterization(**arguments)
        return images[0], alphas[0], None


def _normal_map(depth: Tensor, normals: Tensor | None, camera: Camera) -> Tensor:
    """[H, W, 3]: red is to the right, green up and blue towards the eye."""
    if normals is None:  # ellipsoids do not lie along surfaces, so their depth says more
        local = depth_to_normal(depth, torch.eye(4).to(depth), camera.K.to(depth))
    else:
        local = normalize(normals @ camera.viewmat[:3, :3].T.to(normals), dim=-1)
    return (local * local.new_tensor([0.5, -0.5, -0.5])).add_(0.5)


def _tint(depth: Tensor, alpha: Tensor) -> Tensor:
    """[H, W, 3]: the ramp, spread by the logarithm of depth over what is in view, less outliers."""
    level = depth[..., 0].clamp(min=torch.finfo(depth.dtype).tiny).log_()
    every = -(-depth.numel() // _DEPTH_SAMPLES) | 1  # odd, so as not to keep to a few columns
    sample = level.flatten()[::every][alpha.flatten()[::every] > alpha.max() / 2]
    near, far = sample.quantile(level.new_tensor([0.02, 0.98])).tolist() if len(sample) else (0, 0)
    index = level.sub_(near).mul_(255 / max(far - near, 1e-3)).nan_to_num_().clamp_(0, 255)
    return torch.from_numpy(_DEPTH_RAMP).to(depth.device)[index.long()]
