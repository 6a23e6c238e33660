"""The Gaussians in training, with all that a step changes: values, moments and tallies."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.interface import FusedBackend
from splatwise.backends.state import COLUMNS, ROW, State, Statistic
from splatwise.backends.stepping import ResidentBackend, ResidentStepper, Stepper, TensorStepper
from splatwise.core.splats import Splats
from splatwise.training.tables import selected, with_room

_NO_THICKNESS = -40.0  # the third log-scale of a disc, which nothing draws and no split picks


class Model:
    """A back end may hold the state in memory of its own. Touching `state` takes it back."""

    def __init__(
        self,
        state: State,
        sh_degree: int,
        origin: tuple[float, float, float],
        flat: bool = False,
        cap: int = 0,
    ) -> None:
        self.sh_degree, self.origin = sh_degree, origin
        self.flat = flat  # discs
        self._cap = cap  # how many Gaussians it may come to have, if that is known
        self._held: State | ResidentStepper = state

    @classmethod
    def of(cls, splats: Splats, cap: int = 0) -> Self:
        """A model that has not been stepped yet."""
        scales = pad(splats.log_scales, (0, int(splats.flat)), value=_NO_THICKNESS)
        values, sh = to_rows(named(splats) | {"scales": scales})
        count = len(values)
        state = State(
            values,
            values.new_zeros(count, 2, ROW),
            sh,
            with_room(sh, (count, 2, *sh.shape[1:]), cap).zero_(),
            values.new_zeros(count, dtype=torch.int32),
            values.new_zeros(count, len(Statistic)),
        )
        return cls(state, splats.sh_degree, splats.origin, splats.flat, cap)

    @property
    def state(self) -> State:
        """The tensors themselves, free to be changed."""
        if not isinstance(self._held, State):
            self._held = State._make(map(self.read, State._fields))
        return self._held

    @state.setter
    def state(self, state: State) -> None:
        self._held = state

    def read(self, name: str) -> Tensor:
        """One field of the state, not to be changed. The state stays where it is."""
        held = self._held
        return cast(Tensor, getattr(held, name)) if isinstance(held, State) else held.read(name)

    @contextmanager
    def editing(self, name: str) -> Iterator[Tensor]:
        """One field, to be changed in place. The state stays where it is."""
        yield (field := self.read(name))
        if not isinstance(self._held, State):
            self._held.write(name, field)

    def stepper(self, backend: FusedBackend | ResidentBackend) -> Stepper:
        if not hasattr(backend, "hold"):
            return TensorStepper(backend, self.state)
        if isinstance(self._held, State):
            self._held = backend.hold(self._held)
        return self._held

    def __len__(self) -> int:
        return len(self._held.values) if isinstance(self._held, State) else self._held.size

    def __getitem__(self, name: str) -> Tensor:
        """A view of one parameter, by the name and in the shape that gsplat's strategies use."""
        return from_rows(self.state.values, self.state.sh, self.sh_degree)[name]

    def splats(self) -> Splats:
        """A copy of the model as it stands."""
        fields = from_rows(self.read("values"), self.read("sh"), self.sh_degree, self.flat)
        copies = {
            name: x.clone(memory_format=torch.contiguous_format) for name, x in fields.items()
        }
        return as_splats(copies, self.origin)

    def select(self, ids: Tensor, fields: Iterable[str] = State._fields) -> None:
        """Keep these Gaussians, in this order. An id may repeat."""
        for name in fields:
            table = selected(getattr(self.state, name), ids, self._cap)
            self.state = self.state._replace(**{name: table})

    def restore(self, read: Callable[[str], Tensor]) -> None:
        """Take up another state, of any size, field by field."""
        # Each is held twice for a moment, so make room, and take the largest early.
        self.state = State._make(table[:0].clone() for table in self.state)
        for name in reversed(State._fields):
            saved = read(name)
            table = with_room(getattr(self.state, name), saved.shape, self._cap).copy_(saved)
            self.state = self.state._replace(**{name: table})
            del saved

    def forget(self, ids: Tensor) -> None:
        """Clear these Gaussians' moments, as for new ones."""
        self.state.moments.index_fill_(0, ids, 0)
        self.state.sh_moments.index_fill_(0, ids, 0)


def named(splats: Splats) -> dict[str, Tensor]:
    return {name: getattr(splats, field) for name, field in _FIELDS.items()}


def as_splats(fields: Mapping[str, Tensor], origin: tuple[float, float, float]) -> Splats:
    tensors: dict[str, Any] = {field: fields[name] for name, field in _FIELDS.items()}
    return Splats(**tensors, origin=origin)


def to_rows(fields: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Parameters, or their gradients, laid out like `State.values` and `State.sh`."""
    count, used = fields["shN"].shape[:2]
    values = fields["means"].new_zeros(count, ROW)
    sh = values.new_zeros(count, 3, -(-used // ROW) * ROW)
    for name, view in from_rows(values, sh, math.isqrt(used + 1) - 1).items():
        view.copy_(fields[name].detach())
    return values, sh


def from_rows(values: Tensor, sh: Tensor, sh_degree: int, flat: bool = False) -> dict[str, Tensor]:
    """The reverse, as views."""
    views = {name: values[:, columns] for name, columns in COLUMNS.items()}
    return views | {
        "opacities": views["opacities"][:, 0],
        "scales": views["scales"][:, : 2 if flat else 3],
        "sh0": views["sh0"][:, None],
        "shN": sh[..., : (sh_degree + 1) ** 2 - 1].mT,
    }


# The strategies' name for each field of `Splats`.
_FIELDS = {
    "means": "means",
    "quats": "quats",
    "scales": "log_scales",
    "opacities": "opacity_logits",
    "sh0": "sh0",
    "shN": "shN",
}
