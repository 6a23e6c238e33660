"""The Gaussians and cameras of one call, checked, and the layouts that callers see."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from splatwise.backends import backend_for
from splatwise.backends.interface import Feature, Projection, Scene, Stage
from splatwise.backends.intrinsics import LensKind
from splatwise.backends.rows import Rows
from splatwise.core.geometry import upper_triangle
from splatwise.ops import stages
from splatwise.ops.checks import ArgumentChecker
from splatwise.ops.rig import Cameras


class Setup:
    """With `covars`, `quats` and `scales` are not read, as in gsplat."""

    def __init__(
        self,
        means: Tensor,
        quats: Tensor | None,
        scales: Tensor | None,
        covars: Tensor | None,
        cameras: Cameras,
        packed: bool = False,
        sparse_grad: bool = False,
        needs: Sequence[Feature] = (),
    ) -> None:
        self.checker = checker = ArgumentChecker("means", means)
        self.batch, self.packed = means.shape[:-2], packed
        means = checker.floats("means", means, (*self.batch, "N", 3))
        self.each = means.shape[:-1]  # the shape of one value per Gaussian
        self.rig = cameras.checked(checker, self.batch)
        lenses = [] if self.rig.intrinsics.lens is LensKind.PINHOLE else [Feature.LENSES]
        self.backend = backend_for(means, *needs, *lenses)

        if covars is None:
            quats = checker.floats("quats", quats, (*self.each, 4))
            scales = checker.floats("scales", scales, (*self.each, 3))
        else:
            quats = scales = None
            covars = checker.floats("covars", covars, (*self.each, 3, 3), (*self.each, 6))
        if sparse_grad and (not packed or self.batch):
            raise ValueError("sparse_grad=True needs packed=True and no batch dimensions")
        # The pullbacks hold this list, and not `self`, which would tie their graph into a cycle.
        self._drawn: list[Tensor] = []
        drawn = self._drawn

        def admit(values: Tensor) -> Tensor:
            if sparse_grad:
                values = stages.with_sparse_gradient(values, lambda: drawn[0].unique())
            if values.dim() > len(self.each) + 1:
                values = upper_triangle(values)
            return self._flat(values)

        # In this view the stages' gradients are summed, before they meet any of the caller's.
        self.means = admit(means).view(-1, 3)
        self._forms = [None if x is None else admit(x) for x in (quats, scales, covars)]

    @property
    def images(self) -> tuple[int, ...]:
        """The batch axes, then the cameras."""
        return (*self.batch, self.rig.viewmats.shape[1])

    @property
    def scene(self) -> Scene:
        quats, scales, covars = self._forms
        return Scene(self.means, quats, scales, covars, self.rig.viewmats, self.rig.motions())

    def opacities(self, opacities: Tensor) -> Tensor:
        return self._flat(self.checker.floats("opacities", opacities, self.each))

    def project(
        self, settings: Projection, extend: Callable[[Stage], Stage] | None = None
    ) -> tuple[Sequence[Tensor], Rows]:
        if settings.unscented and self._forms[2] is not None:
            raise ValueError("covars cannot be used with with_ut; give quats and scales")
        if self.rig.end_viewmats is not None and not settings.unscented:
            raise ValueError("rolling_shutter needs with_ut=True")
        results, rows = stages.project(self.backend, self.scene, settings, self.packed, extend)
        if rows.packed_ids is not None:
            self._drawn.append(rows.packed_ids)
        return results, rows

    def shown(self, per_row: Tensor) -> Tensor:
        """[M, ...] in the caller's layout: as it is if packed, or else [..., C, N, ...]."""
        if self.packed:
            return per_row
        return torch.unflatten(per_row, 0, (*self.images, self.each[-1]))

    def per_row(self, shown: Tensor) -> Tensor:
        """The way back, which keeps `shown` on the path of the gradient."""
        return shown if self.packed else shown.flatten(0, len(self.batch) + 1)

    def _flat(self, values: Tensor) -> Tensor:
        return values.flatten(0, len(self.batch)) if self.batch else values
