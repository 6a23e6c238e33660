"""What a linear map does to a Gaussian's place, shape and harmonics."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatwise.core.errors import InputError
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.harmonics import basis

Array = NDArray[np.float64]

_LOG_SCALE_LIMIT = 80  # stands in for infinity in a decomposition


def affine_parts(matrix: Tensor | ArrayLike) -> tuple[Array, Array | None]:
    """The linear part [3, 3] of a caller's matrix, and the translation [3] if it is [4, 4]."""
    if isinstance(matrix, Tensor):
        if matrix.requires_grad and torch.is_grad_enabled():
            raise InputError("the matrix of a transform takes no gradient; detach it")
        matrix = matrix.detach().cpu().double().numpy()
    values = np.asarray(matrix, np.float64)
    if values.shape not in ((3, 3), (4, 4)):
        raise InputError(f"the matrix has shape {list(values.shape)}; expected [4, 4] or [3, 3]")
    if not np.isfinite(values).all():
        raise InputError("the matrix must be finite, but some of it is NaN or infinite")
    if len(values) == 3:
        return values, None
    if not np.allclose(values[3], [0, 0, 0, 1], rtol=0, atol=1e-5):
        raise InputError(
            f"the matrix's last row is {values[3].tolist()}; expected [0, 0, 0, 1], "
            "with the translation in the last column"
        )
    return values[:3, :3], values[:3, 3]


class LinearMap:
    """An invertible matrix [3, 3]. Each result has the device and the type of what it is given."""

    def __init__(self, matrix: Array) -> None:
        left, stretches, right = np.linalg.svd(matrix)
        if not stretches[2] > 1e-12 * stretches[0]:
            raise InputError("the transform flattens the model: its matrix is singular")
        self.matrix = matrix
        self.turn: Array = (left @ right).round(15)  # the nearest rotation or reflection
        # None if it stretches some directions more than others.
        self.scale = float(stretches[1]) if stretches[2] > (1 - 1e-6) * stretches[0] else None

    def points(self, points: Tensor) -> Tensor:
        return _times(self.matrix, points.double()).to(points.dtype)

    def shapes(self, quats: Tensor, log_scales: Tensor) -> tuple[Tensor, Tensor]:
        """Quaternions [N, 4] and log-scales [N, 3]. An uneven stretch sorts axes, longest first."""
        if self.scale is None:
            return self._sheared(quats, log_scales)
        # A Gaussian is its own mirror image through its centre, so a reflection is a rotation too.
        x, y, z, w = Rotation.from_matrix(self.turn * np.sign(np.linalg.det(self.turn))).as_quat()
        product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
        return _times(product, quats.double()).to(quats.dtype), log_scales + math.log(self.scale)

    def harmonics(self, shN: Tensor) -> Tensor:
        """Coefficients [N, K, 3] of degree 1 and above."""
        if not (count := shN.shape[1]):
            return shN
        # Each degree is closed under rotation, so fitting the turned functions at enough directions
        # gives the Wigner matrices exactly, and in whatever convention the renderer has.
        directions = np.random.default_rng(0).normal(size=(4 * count, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        here, before = (
            basis(torch.from_numpy(points), math.isqrt(count))[:, 1 : count + 1].numpy()
            for points in (directions, directions @ self.turn)
        )
        wigner = np.linalg.lstsq(here, before, rcond=None)[0].round(12).astype(np.float64)
        if np.count_nonzero(wigner) == np.count_nonzero(signs := wigner.diagonal()):
            return (shN.flatten(1) * shN.new_tensor(signs.repeat(3))).view(shN.shape)
        bands = [slice(n * n - 1, n * (n + 2)) for n in range(1, math.isqrt(count) + 1)]
        return torch.cat([_times(wigner[band, band], shN[:, band].mT).mT for band in bands], 1)

    def _sheared(self, quats: Tensor, log_scales: Tensor) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled() and (quats.requires_grad or log_scales.requires_grad):
            raise InputError(
                "an uneven stretch passes no gradient to quats and log_scales, since the new axes "
                "of a round Gaussian are arbitrary; transform under torch.no_grad()"
            )
        scales = log_scales.cpu().double().clamp(max=_LOG_SCALE_LIMIT).exp()
        axes = self.matrix @ (quat_to_rotmat(quats.cpu().double()) * scales[:, None]).numpy()
        frames, lengths, _ = np.linalg.svd(np.nan_to_num(axes))  # longest first
        frames *= np.sign(np.linalg.det(frames))[:, None, None]
        turned = np.roll(Rotation.from_matrix(frames).as_quat(), 1, axis=1)
        return torch.from_numpy(turned).to(quats), torch.from_numpy(lengths).log().to(log_scales)


def _times(matrix: Array, vectors: Tensor) -> Tensor:
    """Not a BLAS product, whose rounding may follow the number of threads."""
    result = torch.zeros_like(vectors)
    for column, coordinate in zip(vectors.new_tensor(matrix).T, vectors.unbind(-1), strict=True):
        result += column * coordinate[..., None]
    return result
