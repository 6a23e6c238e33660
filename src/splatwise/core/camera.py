"""A posed camera with an ideal lens."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

# How far from its axis a fisheye sees. The renderer draws only what lies in front of a camera.
FISHEYE_REACH = math.radians(85)
NEAR_PLANE, FAR_PLANE = 0.01, 1e10  # times the scene's scale


@dataclass(frozen=True, eq=False)
class Camera:
    """Looks along +z with y down. The top left pixel's centre is at (0.5, 0.5)."""

    viewmat: Tensor  # [4, 4] float32, world to camera
    K: Tensor  # [3, 3] float32, in pixels
    width: int
    height: int
    fisheye: bool = False  # equidistant, as `camera_model="fisheye"` is; or else a pinhole

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another grid of pixels."""
        K = self.K.double()
        stretch = K.new_tensor([[width / self.width], [height / self.height], [1]])
        return replace(self, K=(K * stretch).to(self.K.dtype), width=width, height=height)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Where points [..., 3] of the world land, [..., 2], and whether they are seen, [...]."""
        viewmat, K = self.viewmat.to(points), self.K.to(points)
        sideways, depth = (points @ viewmat[:3, :3].T + viewmat[:3, 3]).split(2, dim=-1)
        plane, ahead = sideways / depth, depth > 0
        if self.fisheye:
            angle = torch.atan2(sideways.norm(dim=-1, keepdim=True), depth)
            plane = angle * torch.nn.functional.normalize(sideways, dim=-1)
            ahead = angle < FISHEYE_REACH
        pixels = plane * K.diagonal()[:2] + K[:2, 2]
        seen = ahead & (pixels > 0) & (pixels < K.new_tensor([self.width, self.height]))
        return pixels, seen.all(dim=-1)

    def rays(self, pixels: Tensor) -> Tensor:
        """Unit directions [..., 3] through pixels [..., 2], in the camera's own frame."""
        K = self.K.to(pixels)
        plane = (pixels - K[:2, 2]) / K.diagonal()[:2]
        radius = plane.norm(dim=-1, keepdim=True)
        angle = radius if self.fisheye else radius.atan()
        sideways = angle.sin() * torch.nn.functional.normalize(plane, dim=-1)
        return torch.cat([sideways, angle.cos()], dim=-1)
