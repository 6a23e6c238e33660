"""The losses of gsplat's main branch for images, depths and Gaussians.

Those that say "each" give a value for each element. The others give a scalar.
"""

import torch
from torch import Tensor
from torch.nn import functional

from splatwise.core.rules import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_SIGMA
from splatwise.ops.losses import ssim

__all__ = [
    "bce_clipped",
    "bce_loss",
    "bce_with_logits_loss",
    "binocular_disparity_l1",
    "create_ssim_window",
    "cross_entropy_loss",
    "depth_inverse_mse",
    "depth_l1_loss",
    "huber_loss",
    "l1_loss",
    "log_l1",
    "masked_l1",
    "masked_ssim",
    "mse_loss",
    "normal_cosine_loss",
    "opacity_reg_loss",
    "pearson_depth_loss",
    "scale_reg_loss",
    "smooth_l1_loss",
    "ssim_loss",
    "torch_ssim_loss",
    "total_variation_loss",
]


def l1_loss(pred: Tensor, target: Tensor) -> Tensor:
    """Each absolute difference."""
    return (pred - target).abs()


def mse_loss(pred: Tensor, target: Tensor) -> Tensor:
    """Each squared difference."""
    return (pred - target).square()


def log_l1(pred: Tensor, target: Tensor) -> Tensor:
    """Each log(1 + |difference|)."""
    return l1_loss(pred, target).log1p()


def huber_loss(pred: Tensor, target: Tensor, delta: float = 1.0) -> Tensor:
    """Each difference's Huber loss, which is quadratic up to `delta`."""
    return functional.huber_loss(pred, target, "none", delta)


def smooth_l1_loss(pred: Tensor, target: Tensor, beta: float = 1.0) -> Tensor:
    """Each one's Huber loss over `beta`."""
    return functional.smooth_l1_loss(pred, target, reduction="none", beta=beta)


def bce_loss(pred: Tensor, target: Tensor) -> Tensor:
    """Each probability's binary cross-entropy."""
    return functional.binary_cross_entropy(pred, target, reduction="none")


def bce_clipped(input: Tensor, target: Tensor, eps: float = 0.001) -> Tensor:
    """The same in float32, of probabilities that are kept `eps` from 0 and 1."""
    return bce_with_logits_loss(input.float().clamp(eps, 1 - eps).logit(), target.float())


def bce_with_logits_loss(pred: Tensor, target: Tensor) -> Tensor:
    """The same of logits."""
    return functional.binary_cross_entropy_with_logits(pred, target, reduction="none")


def cross_entropy_loss(pred: Tensor, target: Tensor) -> Tensor:
    """Each row's, of logits [N, classes] and classes [N]."""
    return functional.cross_entropy(pred, target, reduction="none")


def masked_l1(pred: Tensor, gt: Tensor, mask: Tensor) -> Tensor:
    """The mean absolute difference where `mask`, which is broadcast, is not zero; or else 0."""
    ours, theirs = _selected(pred, gt, mask)
    return l1_loss(ours, theirs).sum() / max(len(ours), 1)


def ssim_loss(img1: Tensor, img2: Tensor, window_size: int = 11) -> Tensor:
    """1 - SSIM of images [B, C, H, W], with zeros outside them. The usual window takes a kernel."""
    if window_size == 2 * SSIM_RADIUS + 1:
        return 1 - ssim(img1.movedim(1, -1), img2.movedim(1, -1))
    window = create_ssim_window(window_size, img1.shape[1]).to(img1)
    return 1 - torch_ssim_loss(img1, img2, window, window_size, img1.shape[1]).mean()


def masked_ssim(pred: Tensor, gt: Tensor, mask: Tensor) -> Tensor:
    """`ssim_loss` of both images times `mask`."""
    _check_shapes(pred, gt)
    return ssim_loss(pred * mask, gt * mask)


def create_ssim_window(
    window_size: int, channel: int, device: torch.device | str = "cpu"
) -> Tensor:
    """[channel, 1, window_size, window_size]: a Gaussian of sigma 1.5 that sums to 1."""
    offsets = (torch.arange(window_size, device=device) - window_size // 2) / SSIM_SIGMA
    taps = (-offsets.square() / 2).softmax(0)
    return taps.outer(taps).repeat(channel, 1, 1, 1)


def torch_ssim_loss(
    img1: Tensor, img2: Tensor, window: Tensor, window_size: int = 11, channel: int = 3
) -> Tensor:
    """Each pixel's SSIM itself, [B, C, H, W], in plain PyTorch."""
    x, y, xy, squares = (
        functional.conv2d(plane, window, padding=window_size // 2, groups=channel)
        for plane in (img1, img2, img1 * img2, img1 * img1 + img2 * img2)
    )
    cross, own = 2 * x * y, x * x + y * y
    return (
        (cross + SSIM_C1) / (own + SSIM_C1) * (2 * xy - cross + SSIM_C2) / (squares - own + SSIM_C2)
    )


def depth_l1_loss(pred_depth: Tensor, gt_depth: Tensor, scene_scale: float = 1.0) -> Tensor:
    """The mean L1 of inverse depths, times `scene_scale`. A depth of zero or less is infinite."""
    ours, theirs = (x.where(x > 0, torch.inf).reciprocal() for x in (pred_depth, gt_depth))
    return scene_scale * l1_loss(ours, theirs).mean()


def depth_inverse_mse(pred: Tensor, target: Tensor, eps: float = 1e-6) -> Tensor:
    """Each squared difference of inverse depths. No depth counts as less than `eps`."""
    return mse_loss(1 / pred.clamp(min=eps), 1 / target.clamp(min=eps))


def binocular_disparity_l1(
    pred_depth: Tensor, gt_depth: Tensor, mask: Tensor | None = None, eps: float = 1e-7
) -> Tensor:
    """The mean L1 of inverse depths, where both are over `eps` in size and `mask` is not zero."""
    _check_shapes(pred_depth, gt_depth)
    known = (pred_depth.abs() > eps) & (gt_depth.abs() > eps)
    ours, theirs = (1 / x.where(known, 1) for x in (pred_depth, gt_depth))
    return masked_l1(ours, theirs, known if mask is None else known & (mask != 0))


def pearson_depth_loss(pred_depth: Tensor, gt_depth: Tensor, mask: Tensor | None = None) -> Tensor:
    """1 - their correlation where `mask` is not zero; 0 if that leaves under two depths."""
    ours, theirs = _selected(
        pred_depth, gt_depth, pred_depth.new_ones(()) if mask is None else mask
    )
    if len(ours) < 2:
        return 0 * ours.sum()
    ours, theirs = ours - ours.mean(), theirs - theirs.mean()
    return 1 - ours.dot(theirs) * (ours.dot(ours) * theirs.dot(theirs)).clamp(min=1e-12).rsqrt()


def normal_cosine_loss(pred_normal: Tensor, gt_normal: Tensor) -> Tensor:
    """Each 1 - cosine, of unit normals [..., 3]."""
    _check_shapes(pred_normal, gt_normal)
    return 1 - (pred_normal * gt_normal).sum(-1)


def total_variation_loss(x: Tensor) -> Tensor:
    """Of [B, C, ...]: the mean squared step along each axis after C, summed over those axes."""
    steps = (x.diff(dim=axis) for axis in range(2, x.ndim))
    return sum((step.square().sum() / max(step.numel(), 1) for step in steps), x.new_zeros(()))


def opacity_reg_loss(opacities: Tensor) -> Tensor:
    """The mean opacity, from logits."""
    return opacities.sigmoid().mean()


def scale_reg_loss(log_scales: Tensor) -> Tensor:
    """The mean scale."""
    return log_scales.exp().mean()


def _selected(ours: Tensor, theirs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    _check_shapes(ours, theirs)
    chosen = (mask != 0).expand_as(ours)
    return ours[chosen], theirs[chosen]


def _check_shapes(ours: Tensor, theirs: Tensor) -> None:
    if ours.shape != theirs.shape:
        raise ValueError(f"the shapes {list(ours.shape)} and {list(theirs.shape)} must be equal")
