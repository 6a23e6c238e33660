"""Taking a model from one frame to another: its shapes, harmonics, origin and staging together."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.harmonics import basis
from splatwise.core.splats import Splats, Staging, as_ellipsoids, choose_origin, vector

Array = NDArray[np.float64]

_LOG_SCALE_LIMIT = 80  # stands in for infinity in a decomposition
_SAMPLES = 16_384  # Gaussians by which a model's place and size are judged


def transformed(splats: Splats, matrix: Array) -> Splats:
    """Under an invertible linear map [3, 3] about the world's zero. The model is on the CPU."""
    left, stretches, right = np.linalg.svd(matrix)
    if not stretches[2] > 1e-12 * stretches[0]:
        raise ValueError("its transform flattens it")
    turn = (left @ right).round(15)  # the nearest rotation or reflection

    if stretches[2] > (1 - 1e-6) * stretches[0]:
        # A Gaussian is its own mirror image through its centre, so a reflection is a rotation too.
        x, y, z, w = Rotation.from_matrix(turn * np.sign(np.linalg.det(turn))).as_quat()
        product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
        quats = _times(product, splats.quats)
        log_scales = splats.log_scales + math.log(stretches[1])
    else:
        quats, log_scales = _sheared(splats, matrix)
    staging = _restaged(splats.staging, lambda point: matrix @ point)
    return replace(
        splats,
        means=_times(matrix, splats.means),
        quats=quats,
        log_scales=log_scales,
        shN=_turned_harmonics(splats.shN, turn),
        origin=vector(matrix @ splats.origin + 0.0),
        staging=replace(staging, up=staging.up and vector(turn @ staging.up + 0.0)),
    )


def moved(splats: Splats, offset: ArrayLike) -> Splats:
    """Shifted by `offset` [3]. It goes into the origin if float32 cannot hold the new place."""
    origin = np.add(splats.origin, offset)
    splats = replace(splats, origin=vector(origin))
    step = len(splats) // _SAMPLES + 1
    means = splats.means[::step].double()
    if not origin.any() or not len(means):
        return splats
    centre = means.nanmedian(dim=0).values
    reach = (means - centre).norm(dim=1) + splats.log_scales[::step].amax(dim=1).exp()
    far = any(choose_origin(origin + centre.numpy(), float(reach.nanmedian())))
    return splats if far else rebased(splats, np.zeros(3))


def rebased(splats: Splats, origin: ArrayLike) -> Splats:
    """The same Gaussians in the same place, relative to another origin."""
    shift = np.subtract(splats.origin, origin)
    return replace(
        splats,
        means=(splats.means + torch.from_numpy(shift)).float(),
        origin=vector(np.asarray(origin)),
        staging=_restaged(splats.staging, lambda point: point + shift),
    )


def _times(matrix: Array, rows: Tensor) -> Tensor:
    # Not a BLAS product, whose rounding may follow the number of threads.
    return torch.from_numpy(np.einsum("ij,nj->ni", matrix, rows.double().numpy())).float()


def _turned_harmonics(shN: Tensor, turn: Array) -> Tensor:
    if not (count := shN.shape[1]):
        return shN
    # Each degree is closed under rotation, so fitting the turned functions at enough directions
    # gives the Wigner matrices exactly, and in whatever convention the renderer has.
    directions = np.random.default_rng(0).normal(size=(4 * count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    here, before = (
        basis(torch.from_numpy(points), math.isqrt(count))[:, 1 : count + 1].numpy()
        for points in (directions, directions @ turn)
    )
    wigner = np.linalg.lstsq(here, before, rcond=None)[0].round(12).astype(np.float32)
    if np.count_nonzero(wigner) == np.count_nonzero(signs := wigner.diagonal()):
        return (shN.flatten(1) * torch.from_numpy(signs.repeat(3))).view(shN.shape)
    return torch.from_numpy(wigner @ shN.numpy())


def _sheared(splats: Splats, matrix: Array) -> tuple[Tensor, Tensor]:
    """The quaternions and log-scales of Gaussians that are stretched unevenly."""
    scales = as_ellipsoids(splats).log_scales.double().clamp(max=_LOG_SCALE_LIMIT).exp()
    axes = matrix @ (quat_to_rotmat(splats.quats.double()) * scales[:, None]).numpy()
    frames, lengths, _ = np.linalg.svd(np.nan_to_num(axes))  # longest first
    frames *= np.sign(np.linalg.det(frames))[:, None, None]
    quats = np.roll(Rotation.from_matrix(frames).as_quat(), 1, axis=1)
    log_scales = torch.from_numpy(lengths[:, : splats.log_scales.shape[1]]).log()
    return torch.from_numpy(quats).float(), log_scales.float()


def _restaged(staging: Staging, carry: Callable[[Array], Array]) -> Staging:
    if not (view := staging.view):
        return staging
    eye, target = (vector(carry(np.array(point)) + 0.0) for point in (view.eye, view.target))
    return replace(staging, view=replace(view, eye=eye, target=target))
