"""Spherical harmonics on their own."""

from torch import Tensor

from splatwise.backends import backend_for
from splatwise.backends.interface import Harmonics, Shading
from splatwise.backends.rows import Rows
from splatwise.core.rules import MAX_SH_DEGREE
from splatwise.ops import stages
from splatwise.ops.checks import ArgumentChecker, whole_number


def spherical_harmonics(
    degrees_to_use: int,
    dirs: Tensor,  # [..., 3], of any length
    coeffs: Tensor,  # [..., K, D]
    masks: Tensor | None = None,  # [...] bool
) -> Tensor:
    """Evaluate spherical harmonics up to degree 4, giving [..., D]; zero where `masks` is False."""
    checker = ArgumentChecker("dirs", dirs)
    leading = dirs.shape[:-1]
    dirs = checker.floats("dirs", dirs, (*leading, 3))
    backend = backend_for(dirs)
    coeffs = checker.colors("coeffs", coeffs, (*leading, "K", "D"), keep=backend.coefficient_types)
    degree = checked_degree("degrees_to_use", degrees_to_use, "coeffs", coeffs)
    mask = None if masks is None else checker.flags("masks", masks, tuple(leading)).flatten()

    count = leading.numel()
    inputs = Harmonics(
        dirs.view(count, 3), dirs.new_zeros(1, 1, 3), coeffs.view(count, *coeffs.shape[-2:])
    )
    shading = Shading(degree, as_color=False, mask=mask)
    values = stages.shade(backend, inputs, shading, Rows.dense(1, 1, count, dirs.device))
    return values.view(*leading, coeffs.shape[-1])


def checked_degree(name: str, degree: int, coeffs_name: str, coeffs: Tensor) -> int:
    degree = whole_number(name, degree, 0, MAX_SH_DEGREE)
    if coeffs.shape[-2] < (degree + 1) ** 2:
        raise ValueError(
            f"{coeffs_name} has {coeffs.shape[-2]} coefficients a channel; "
            f"expected at least {(degree + 1) ** 2} for {name}={degree}"
        )
    return degree
