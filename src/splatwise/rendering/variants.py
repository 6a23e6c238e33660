"""gsplat's other ways into a render: its Inria wrappers, and its PyTorch twin."""

from typing import Any

import torch
from torch import Tensor

from splatwise.core.depth_maps import depth_to_normal
from splatwise.rendering.gaussians import RenderMode, rasterization
from splatwise.rendering.inria import NEAR_PLANE
from splatwise.rendering.surfels import rasterization_2dgs


def rasterization_inria_wrapper(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 100.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    backgrounds: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None, dict[str, Any]]:
    """`rasterization` as Inria's code would see the scene: only the images, and no alpha or meta.

    As there, the principal point is the image's centre, the near plane is 0.2 whatever is given,
    there is no far plane, and further arguments have no effect.
    """
    scene = means, quats, scales, opacities, colors, viewmats, _centred(Ks, width, height)
    images, _, _ = rasterization(
        *scene, width, height, NEAR_PLANE, eps2d=eps2d, sh_degree=sh_degree, backgrounds=backgrounds
    )
    return images, None, {}


def rasterization_2dgs_inria_wrapper(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 100.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    backgrounds: Tensor | None = None,
    depth_ratio: int = 0,
    **kwargs: Any,
) -> tuple[tuple[Tensor, Tensor], dict[str, Any]]:
    """The same for 2DGS. It returns (images with depth last, alphas), and a dict.

    The depth is the expected one, or with a `depth_ratio` of 1 the median. The dict has
    `rasterization_2dgs`'s meta, `normals_rend`, `normals_surf` and `render_distloss`.
    """
    Ks = _centred(Ks, width, height)
    images, alphas, normals, _, distortion, median, meta = rasterization_2dgs(
        *(means, quats, scales, opacities, colors, viewmats, Ks, width, height, NEAR_PLANE),
        eps2d=eps2d,
        sh_degree=sh_degree,
        backgrounds=backgrounds,
        render_mode="RGB+ED",
        depth_at="intersection",
    )
    depth = images[..., -1:].lerp(median, depth_ratio)
    from_depth = depth_to_normal(depth, viewmats.inverse(), Ks) * alphas.detach()
    meta |= {"normals_rend": normals, "normals_surf": from_depth, "render_distloss": distortion}
    meta["means2d"] = meta["gradient_2dgs"]  # where its callers look for the gradient
    return (torch.cat([images[..., :-1], depth], -1), alphas), meta


def _rasterization(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,
    render_mode: RenderMode = "RGB",
    rasterize_mode: Any = "classic",
    channel_chunk: int = 32,
    batch_per_iter: int = 100,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """A dense `rasterization`. The last two arguments change no result."""
    return rasterization(
        *(means, quats, scales, opacities, colors, viewmats, Ks, width, height),
        *(near_plane, far_plane, 0.0, eps2d, sh_degree, False, tile_size, backgrounds, render_mode),
        rasterize_mode=rasterize_mode,
    )


def _centred(Ks: Tensor, width: int, height: int) -> Tensor:
    centred = Ks.detach().clone()
    centred[..., 0, 2], centred[..., 1, 2] = width / 2, height / 2
    return centred
