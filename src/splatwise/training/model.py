"""The Gaussians in training, with all that a step changes: values, moments and statistics."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.state import ROW, State, Statistic, from_rows, to_rows
from splatwise.backends.step import Stepper, TrainingBackend
from splatwise.backends.step_queue import StepQueue
from splatwise.core.splats import Splats
from splatwise.training.adam import adam_step
from splatwise.training.tables import selected, with_room

_NO_THICKNESS = -40.0  # the third log-scale of a disc, which nothing draws and no split picks

# The name that gsplat's strategies have for each field of `Splats`.
_FIELDS = {
    "means": "means",
    "quats": "quats",
    "scales": "log_scales",
    "opacities": "opacity_logits",
    "sh0": "sh0",
    "shN": "shN",
}


class GaussianModel:
    """The Gaussians in training, as a `Densifier` edits them.

    `model[name]` is a parameter before its activation, to be read or changed in place: "means"
    [N, 3], "quats" [N, 4], "scales" [N, 3] (logarithms; a disc's third is not used), "opacities"
    [N] (logits), "sh0" [N, 1, 3], "shN" [N, K, 3], or one of the model's attributes. Such a
    tensor is valid until the next `select` or step.

    The statistics, each [N], are sums over the views since `reset_statistics`. Gradients on the
    screen are per half image, as in gsplat.
    """

    def __init__(self, splats: Splats, cap: int = 0) -> None:
        """`cap` is how many Gaussians it may come to have, if that is known."""
        self.sh_degree, self.flat, self.origin = splats.sh_degree, splats.flat, splats.origin
        self._cap, self._pairs = cap, 0
        scales = pad(splats.log_scales, (0, int(splats.flat)), value=_NO_THICKNESS)
        values, sh = to_rows(named(splats) | {"scales": scales})
        count = len(values)
        # A back end may hold the state in memory of its own. Touching `state` takes it back.
        self._held: State | Stepper = State(
            values,
            values.new_zeros(count, 2, ROW),
            sh,
            with_room(sh, (count, 2, *sh.shape[1:]), cap).zero_(),
            values.new_zeros(count, dtype=torch.int32),
            values.new_zeros(count, len(Statistic)),
        )
        self.attributes = {name: _copy(x.detach()) for name, x in splats.attributes.items()}
        self._attribute_moments = {
            name: values.new_zeros(count, 2, *x.shape[1:])
            for name, x in self.attributes.items()
            if x.is_floating_point()
        }

    def __len__(self) -> int:
        return len(self._held.values) if isinstance(self._held, State) else self._held.size

    def __getitem__(self, name: str) -> Tensor:
        return self.parameters()[name]

    def __setitem__(self, name: str, values: Tensor) -> None:
        self[name].copy_(values)

    @property
    def grad2d(self) -> Tensor:
        """The length of each Gaussian's gradient on the screen."""
        return self.state.statistics[:, Statistic.GRAD2D]

    @property
    def absgrad2d(self) -> Tensor:
        """The same of its pixels' absolute gradients (AbsGS), where `Densifier.needs_absgrad`."""
        return self.state.statistics[:, Statistic.ABSGRAD2D]

    @property
    def times_drawn(self) -> Tensor:
        """The views in which it was not culled."""
        return self.state.statistics[:, Statistic.DRAWN]

    @property
    def times_blended(self) -> Tensor:
        """The views in which it got a gradient."""
        return self.state.statistics[:, Statistic.BLENDED]

    def splats(self) -> Splats:
        """A copy of the model as it stands."""
        fields = from_rows(self.read("values"), self.read("sh"), self.sh_degree, self.flat)
        return as_splats(
            {name: _copy(x) for name, x in (fields | self.attributes).items()}, self.origin
        )

    def select(self, ids: Tensor) -> None:
        """Keep the Gaussians at `ids` [M], in that order, or those in a mask [N].

        An id that repeats makes copies. Moments, statistics and attributes follow.
        """
        ids = torch.arange(len(self), device=self.state.values.device)[ids]
        if ids.ndim != 1 or not len(ids):
            raise ValueError(f"that selects {list(ids.shape)} Gaussians; expected one or more")
        self._remake(lambda table: selected(table, ids, self._cap))

    def reset_moments(self, ids: Tensor) -> None:
        """Clear Adam's memory of the Gaussians at these ids or in this mask, as for new ones."""
        for moments in (
            self.state.moments,
            self.state.sh_moments,
            *self._attribute_moments.values(),
        ):
            moments[ids] = 0

    def reset_statistics(self) -> None:
        self.state.statistics.zero_()

    # The rest is for the trainer's own use.

    @property
    def state(self) -> State:
        """The tensors themselves, free to be changed."""
        if not isinstance(self._held, State):
            state = State._make(map(self._held.read, State._fields))
            self._pairs = self._held.pairs if isinstance(self._held, StepQueue) else 0
            self._held = state
        return self._held

    def stepper(self, backend: TrainingBackend) -> Stepper:
        if isinstance(self._held, State):
            self._held = backend.hold(self._held)
            if isinstance(self._held, StepQueue):
                self._held.pairs = self._pairs
        return self._held

    def held(self) -> State | Stepper:
        """The state where it is now, for a densifier that can change it there."""
        return self._held.settled() if isinstance(self._held, StepQueue) else self._held

    def parameters(self) -> dict[str, Tensor]:
        return from_rows(self.state.values, self.state.sh, self.sh_degree) | self.attributes

    def moments(self, order: int) -> dict[str, Tensor]:
        """Views of Adam's first (0) or second (1) moments of the floating-point `parameters`."""
        own = from_rows(
            self.state.moments[:, order], self.state.sh_moments[:, order], self.sh_degree
        )
        return own | {name: x[:, order] for name, x in self._attribute_moments.items()}

    def step_attribute(self, name: str, gradient: Tensor, count: int, rate: float) -> None:
        values, (first, second) = self.attributes[name], self._attribute_moments[name].unbind(1)
        adam_step(values, gradient.reshape(values.shape), (first, second), count, rate)

    def table_names(self) -> list[str]:
        """Those of all the arrays that have a row for each Gaussian."""
        attributes = [f"attributes/{name}" for name in self.attributes]
        return [
            *State._fields,
            *attributes,
            *(f"moments/{name}" for name in self._attribute_moments),
        ]

    def read(self, name: str) -> Tensor:
        """One table, not to be changed. The state stays where it is."""
        in_stepper = name in State._fields and not isinstance(self._held, State)
        return cast(Stepper, self._held).read(name) if in_stepper else self._table(name)

    @contextmanager
    def editing(self, name: str) -> Iterator[Tensor]:
        """One field of `State`, to be changed in place. The state stays where it is."""
        yield (field := self.read(name))
        if not isinstance(self._held, State):
            self._held.write(name, field)

    def clear(self, count: int) -> None:
        """Start again with so many rows of zeros."""

        def zeros(like: Tensor) -> Tensor:
            return with_room(like, (count, *like.shape[1:]), self._cap).zero_()

        if self.state.values.is_cpu:
            self._rebuild(lambda _, like: zeros(like))
        else:
            self._remake(zeros)

    def restore(self, read: Callable[[str], Tensor]) -> None:
        """Take up other tables, of any length."""
        self._rebuild(
            lambda name, like: with_room(like, (x := read(name)).shape, self._cap).copy_(x)
        )

    def shrink(self, count: int) -> None:
        """Keep the most opaque. They go by way of the host, as the device has no room to spare."""
        self._held = self.held()  # which frees the queue's buffers
        ids = self["opacities"].cpu().argsort(descending=True, stable=True)[:count].sort().values
        self.restore({name: self._table(name).cpu()[ids] for name in self.table_names()}.pop)

    def _remake(self, make: Callable[[Tensor], Tensor]) -> None:
        """A GPU may run out of memory, so there all tables are made before any is replaced."""
        tables = ((name, make(self._table(name))) for name in self.table_names())
        for name, table in tables if self.state.values.is_cpu else [*tables]:
            self._replace(name, table)

    def _rebuild(self, make: Callable[[str, Tensor], Tensor]) -> None:
        # A table that is read is held twice for a moment, so make room, and take the largest early.
        for name in self.table_names():
            self._replace(name, self._table(name)[:0].clone())
        for name in reversed(self.table_names()):
            self._replace(name, make(name, self._table(name)))

    def _table(self, name: str) -> Tensor:
        kind, _, attribute = name.partition("/")
        return self._attribute_tables(kind)[attribute] if attribute else getattr(self.state, name)

    def _replace(self, name: str, table: Tensor) -> None:
        kind, _, attribute = name.partition("/")
        if attribute:
            self._attribute_tables(kind)[attribute] = table
        else:
            self._held = self.state._replace(**{name: table})

    def _attribute_tables(self, kind: str) -> dict[str, Tensor]:
        return self.attributes if kind == "attributes" else self._attribute_moments


def named(splats: Splats) -> dict[str, Tensor]:
    """A model's tensors, by the names of `GaussianModel`."""
    return {name: getattr(splats, field) for name, field in _FIELDS.items()} | {**splats.attributes}


def as_splats(fields: Mapping[str, Tensor], origin: tuple[float, float, float]) -> Splats:
    tensors: dict[str, Any] = {field: fields[name] for name, field in _FIELDS.items()}
    attributes = {name: x for name, x in fields.items() if name not in _FIELDS}
    return Splats(**tensors, origin=origin, attributes=attributes)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
