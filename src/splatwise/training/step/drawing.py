"""One view of a `Splats` model, as a tensor to learn from or as a picture to keep."""

from typing import Any

import torch
from torch import Tensor

from splatwise.captures import Camera
from splatwise.core.activations import sigmoid
from splatwise.core.camera import FAR_PLANE, NEAR_PLANE, within_reach
from splatwise.core.errors import InputError
from splatwise.core.splats import Splats
from splatwise.rendering import rasterization, rasterization_2dgs


def draw(
    splats: Splats,
    camera: Camera,
    *,
    scene_scale: float,
    antialiased: bool,
    sh_degree: int | None = None,
    background: Tensor | None = None,
    absgrad: bool = False,
    surface: bool = False,
    depth: bool = False,
    distributed: bool = False,
) -> tuple[Tensor, dict[str, Any]]:
    """The image [H, W, 3], unclamped, and the renderer's dense `meta`.

    The clipping planes follow `scene_scale`, so that the image does not depend on the units. For
    discs, `surface` adds `alpha`, `normals` and `normals_from_depth` to `meta`, each [H, W, ...].
    `depth` adds `alpha` and the expected `depth` [H, W].
    """
    degree = splats.sh_degree if sh_degree is None else sh_degree
    arguments: dict[str, Any] = {
        "means": splats.means,
        "quats": splats.quats,
        "scales": splats.log_scales.exp(),
        "opacities": sigmoid(splats.opacity_logits),
        "colors": torch.cat([splats.sh0, splats.shN], dim=1) if degree else splats.sh0,
        "viewmats": camera.viewmat[None].to(splats.means),
        "Ks": camera.K[None].to(splats.means),
        "width": camera.width,
        "height": camera.height,
        "near_plane": NEAR_PLANE * scene_scale,
        "far_plane": FAR_PLANE * scene_scale,
        "sh_degree": degree,
        "packed": False,
        "backgrounds": None if background is None else background[None].to(splats.means),
        "absgrad": absgrad,
        "render_mode": "RGB+ED" if depth or surface else "RGB",
    }
    if not splats.flat:
        images, alphas, meta = rasterization(
            **arguments,
            rasterize_mode="antialiased" if antialiased else "classic",
            distributed=distributed,
            camera_model="fisheye" if camera.fisheye else "pinhole",
            global_z_order=not camera.fisheye,  # at the side of a fisheye, z says little
        )
        if camera.fisheye:
            images = images * torch.from_numpy(within_reach(camera)).to(images.device)
    elif antialiased or distributed:
        raise InputError("a 2DGS model can be neither antialiased nor shared by ranks")
    elif camera.fisheye:
        raise InputError("a 2DGS model cannot be drawn through a wide fisheye lens; use 3dgs")
    else:
        images, alphas, normals, from_depth, _, _, meta = rasterization_2dgs(
            **arguments, distloss=surface
        )
        if surface:
            meta.update(normals=normals.squeeze(0), normals_from_depth=from_depth)

    image = images.squeeze(0)
    if not (depth or surface):
        return image, meta
    meta.update(alpha=alphas.squeeze(0), depth=image[..., 3])
    return image[..., :3], meta
