"""Any of gsplat's strategies as a densifier."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor
from torch.nn import Parameter

from splatwise.backends.step import ScreenSplats
from splatwise.core.camera import Camera
from splatwise.core.errors import InputError
from splatwise.strategy.base import Optimizers, Params, State
from splatwise.training.densify.base import Densifier
from splatwise.training.model import GaussianModel

_MOMENTS = ("exp_avg", "exp_avg_sq")
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}


@runtime_checkable
class Strategy(Protocol):
    """Ours, gsplat's own, or a subclass of either."""

    def check_sanity(self, params: Params, optimizers: Optimizers) -> None: ...

    def step_pre_backward(self, *args: Any, **kwargs: Any) -> None: ...

    def step_post_backward(self, *args: Any, **kwargs: Any) -> None: ...


class StrategyDensifier(Densifier):
    """Calls both hooks after each step, with what gsplat's example trainer would give them."""

    allows_lazy_adam = False
    wants_screens = True

    def __init__(self, strategy: Strategy, device: torch.device) -> None:
        self._strategy, self._device, self._checked = strategy, device, False

    @cached_property
    def _state(self) -> State:
        initialize = getattr(self._strategy, "initialize_state", None)  # the base class has none
        state: State | None = initialize and _call(initialize, scene_scale=self.plan.scene_scale)
        return state or {}

    def needs_absgrad(self, step: int) -> bool:
        return bool(getattr(self._strategy, "absgrad", False))

    def observe(
        self, rates: Mapping[str, float], cameras: Sequence[Camera], screens: Sequence[ScreenSplats]
    ) -> None:
        self._rates, self._cameras, self._screens = rates, cameras, screens

    def after_step(self, model: GaussianModel, step: int) -> None:
        screen = ScreenSplats._make(map(torch.stack, zip(*self._screens, strict=True)))
        # `info` has one size for all cameras, so the gradients are put in the first one's pixels.
        sizes = screen.means2d.new_tensor([[[x.width, x.height]] for x in self._cameras])
        means2d, first = screen.means2d.requires_grad_(), self._cameras[0]
        info = {name: getattr(screen, name) for name in ("radii", "depths", "opacities")} | {
            **dict.fromkeys(["means2d", "gradient_2dgs"], means2d),
            **dict.fromkeys(["gaussian_ids", "camera_ids"]),
            **{"width": first.width, "height": first.height, "n_cameras": len(sizes)},
        }
        with as_parameters(model, self._rates, step) as (params, optimizers):
            if not self._checked:
                self._strategy.check_sanity(params, optimizers)
                self._checked = True
            given = params, optimizers, self._state, step, info
            self._strategy.step_pre_backward(*given)
            means2d.grad = screen.grad2d * (sizes / sizes[0])
            if self.needs_absgrad(step):
                vars(means2d)["absgrad"] = screen.absgrad2d * (sizes / sizes[0])
            rate = noise_rate(self._rates, self.plan.scene_scale)
            _call(self._strategy.step_post_backward, *given, packed=False, lr=rate)

    def state_dict(self) -> dict[str, Tensor]:
        saved = {}
        for key, value in self._state.items():
            if isinstance(value, Tensor):
                saved[f"tensors/{key}"] = value
            elif type(value) in _NUMBERS:
                saved[f"numbers/{key}"] = torch.tensor(value, dtype=_NUMBERS[type(value)])
            elif value is not None:
                raise InputError(
                    f"a checkpoint holds tensors and numbers, but the strategy's state[{key!r}] "
                    f"is a {type(value).__name__}"
                )
        return saved

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, x in state.items():
            kind, _, key = name.partition("/")
            self._state[key] = x.item() if kind == "numbers" else x.to(self._device)


def noise_rate(rates: Mapping[str, float], scene_scale: float) -> float:
    """MCMC's `lr`. Its noise is that times a covariance: three lengths, where one is wanted."""
    return rates["means"] / scene_scale**2


@contextmanager
def as_parameters(
    model: GaussianModel, rates: Mapping[str, float], step: int
) -> Iterator[tuple[Params, Optimizers]]:
    """Views of the model as parameters with an Adam each. Afterwards it holds their edits."""
    params = {name: Parameter(x, x.is_floating_point()) for name, x in model.parameters().items()}
    optimizers: Optimizers = {}
    for name, first in model.moments(0).items():
        adam = optimizers[name] = torch.optim.Adam([params[name]], rates[name], eps=1e-15)
        moments = dict(zip(_MOMENTS, (first, model.moments(1)[name]), strict=True))
        adam.state[params[name]] = {"step": torch.tensor(step + 1.0), **moments}
    with torch.no_grad():
        yield params, optimizers
        _take_back(model, params, optimizers)


def _take_back(model: GaussianModel, params: dict[str, Parameter], optimizers: Optimizers) -> None:
    counts = {name: len(x) for name, x in params.items()}
    if counts.keys() != model.parameters().keys() or {*counts.values()} != {counts["means"]}:
        raise ValueError(f"the strategy left parameters that do not match the model's: {counts}")
    if not counts["means"]:
        raise InputError("the strategy has pruned every Gaussian")
    if counts["means"] != len(model):
        model.clear(counts["means"])
    for name, values in model.parameters().items():
        _copy(params[name], values)
    for order, key in enumerate(_MOMENTS):
        for name, moments in model.moments(order).items():
            # A parameter that has lost its optimizer's state starts afresh, as in torch.
            kept = optimizers[name].state[params[name]].get(key)
            moments.zero_() if kept is None else _copy(kept, moments)


def _copy(source: Tensor, target: Tensor) -> None:
    if not source.is_set_to(target):
        target.copy_(source)


def _call(hook: Callable[..., Any], *arguments: object, **offered: object) -> Any:
    """Each strategy's hooks take their own keywords."""
    taken = set(_keywords(hook))
    return hook(*arguments, **{name: x for name, x in offered.items() if name in taken})


def _keywords(hook: Callable[..., Any]) -> Iterator[str]:
    """Its own and, if it has `**kwargs` to pass on, those of the methods that it overrides."""
    bases = type(hook.__self__).__mro__ if inspect.ismethod(hook) else ()
    inherited = (getattr(base, hook.__name__, None) for base in bases)
    for method in (hook, *filter(None, inherited)):
        parameters = inspect.signature(method).parameters
        yield from parameters
        if all(x.kind is not x.VAR_KEYWORD for x in parameters.values()):
            return
