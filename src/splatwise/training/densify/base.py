"""Densification: deciding which Gaussians to add and which to prune."""

from collections.abc import Mapping, Sequence

from splatwise.backends.step import ScreenSplats
from splatwise.core.camera import Camera
from splatwise.training.component import Policy
from splatwise.training.model import GaussianModel


class Densifier(Policy):
    """Adds, prunes and edits Gaussians between steps. This one leaves them as they are.

    `self.plan` has the run's `steps`, `max_gaussians` and `scene_scale`. What has to outlast a
    resumed run goes through `state_dict` and `load_state_dict`. torch's random numbers are seeded
    from the run's seed and the step.

    Example:
        >>> class Prune(Densifier):
        ...     def after_step(self, model, step):
        ...         if step % 100 == 99:
        ...             model.select(model["opacities"].sigmoid() > 0.01)
    """

    # Adam may put off the steps of a Gaussian that gets no gradient, if rows move only by `select`.
    allows_lazy_adam = True
    wants_screens = False  # for `observe`

    def needs_absgrad(self, step: int) -> bool:
        """Whether this step is to add to `model.absgrad2d`, which costs a little."""
        return False

    def observe(
        self, rates: Mapping[str, float], cameras: Sequence[Camera], screens: Sequence[ScreenSplats]
    ) -> None:
        """What a step did, just before `after_step`."""

    def after_step(self, model: GaussianModel, step: int) -> None:
        """Called after each step, counted from 0. On WebGPU, to read `model` is to copy it."""
