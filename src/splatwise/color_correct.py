"""Fitting an image's colours to a reference before it is scored, as on gsplat's main branch.

Images are [..., channels], from 0 to 1. The methods are those of Mip-NeRF 360's evaluation.
"""

import torch
from torch import Tensor

__all__ = ["color_correct_affine", "color_correct_quadratic"]


def color_correct_quadratic(
    img: Tensor, ref: Tensor, num_iters: int = 5, eps: float = 0.5 / 255
) -> Tensor:
    """Each channel as the quadratic in all channels that is nearest to `ref`.

    Pixels within `eps` of 0 or 1, before or after, do not count. That set changes with the fit,
    which is therefore made `num_iters` times.
    """
    colors, targets = _pixels(img, ref)

    def unclipped(values: Tensor) -> Tensor:
        return (values - 0.5).abs() <= 0.5 - eps

    usable, size = unclipped(colors) & unclipped(targets), colors.shape[1] + 1
    first, second = torch.triu_indices(size, size, device=img.device)
    for _ in range(num_iters):
        with_one = torch.nn.functional.pad(colors, (0, 1), value=1)
        terms, fits = with_one[:, first] * with_one[:, second], []
        for counts, target in zip((usable & unclipped(colors)).T, targets.T, strict=True):
            rows = terms[counts]
            fits.append(torch.linalg.pinv(rows.T @ rows, hermitian=True) @ rows.T @ target[counts])
        colors = (terms @ torch.stack(fits, 1)).clamp(0, 1)
    return colors.view(img.shape).to(img.dtype)


def color_correct_affine(img: Tensor, ref: Tensor) -> Tensor:
    """Undo, in each channel, the gain and offset that best take `ref` to `img`."""
    colors, targets = _pixels(img, ref)
    ours, theirs = colors - colors.mean(0), targets - targets.mean(0)
    gains = (ours * theirs).sum(0) / theirs.square().sum(0).clamp(min=1e-20)
    known = gains.abs() >= torch.finfo(img.dtype).eps  # or else the mean is the best guess
    corrected = targets.mean(0) + known * ours / gains.where(known, 1)
    return corrected.clamp(0, 1).view(img.shape).to(img.dtype)


def _pixels(img: Tensor, ref: Tensor) -> tuple[Tensor, Tensor]:
    if img.shape[-1] != ref.shape[-1] or img.numel() != ref.numel():
        raise ValueError(f"img is {list(img.shape)} but ref is {list(ref.shape)}")
    return img.reshape(-1, img.shape[-1]).double(), ref.reshape(-1, ref.shape[-1]).double()
