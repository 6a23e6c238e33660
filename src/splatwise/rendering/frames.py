"""Pictures of one model from many cameras: its colours, its depth or its normals."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.backends import home_device
from splatwise.core.camera import Camera
from splatwise.core.depth_maps import depth_to_normal
from splatwise.core.splats import Splats, Vector
from splatwise.rendering.render import ActivatedSplats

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
        self._model = ActivatedSplats(splats.to(home_device()))
        self._flat, self._scene_scale = splats.flat, scene_scale

    @torch.no_grad()
    def draw(self, camera: Camera, layer: Layer = "color", background: Vector = BLACK) -> Pixels:
        if layer == "color":
            image = self._model.render(camera, ["color"], background, self._scene_scale).color
        else:
            # Ellipsoids do not lie along surfaces, so their depth says more than their own normals.
            plane = "normals" if layer == "normals" and self._flat else "depth"
            view = self._model.render(camera, [plane, "alpha"], None, self._scene_scale)
            if layer == "depth":
                image = _tint(view.depth, view.alpha)
            elif self._flat:
                turn = camera.viewmat[:3, :3].to(view.normals)
                image = _normal_map(normalize(view.normals @ turn.T, dim=-1))
            else:
                pose, K = torch.eye(4).to(view.depth), camera.K.to(view.depth)
                image = _normal_map(depth_to_normal(view.depth[..., None], pose, K))
            image = image.new_tensor(background).lerp(image, view.alpha[..., None])
        return image.clamp_(0, 1).mul_(255).round_().byte().cpu().numpy()


def _normal_map(normals: Tensor) -> Tensor:
    """[H, W, 3], from the camera's frame: red is to the right, green up, blue towards the eye."""
    return (normals * normals.new_tensor([0.5, -0.5, -0.5])).add_(0.5)


def _tint(depth: Tensor, alpha: Tensor) -> Tensor:
    """[H, W, 3]: the ramp, spread by the logarithm of depth over what is in view, less outliers."""
    level = depth.clamp(min=torch.finfo(depth.dtype).tiny).log_()
    every = -(-depth.numel() // _DEPTH_SAMPLES) | 1  # odd, so as not to keep to a few columns
    sample = level.flatten()[::every][alpha.flatten()[::every] > alpha.max() / 2]
    near, far = sample.quantile(level.new_tensor([0.02, 0.98])).tolist() if len(sample) else (0, 0)
    index = level.sub_(near).mul_(255 / max(far - near, 1e-3)).nan_to_num_().clamp_(0, 255)
    return torch.from_numpy(_DEPTH_RAMP).to(depth.device)[index.long()]
