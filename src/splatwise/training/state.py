"""All that training changes, and the step that changes it."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from splatwise.backends import backend_for, home_device
from splatwise.backends.state import COLUMNS, Skipped, Update, rates_row
from splatwise.captures import Camera, View
from splatwise.core.ranks import Ranks
from splatwise.core.splats import Splats, with_sh_degree
from splatwise.training.config import TrainConfig
from splatwise.training.device_memory import OUT_OF_MEMORY
from splatwise.training.model import GaussianModel, as_splats, named
from splatwise.training.parts import Parts, given_or
from splatwise.training.photo_cache import Wanted
from splatwise.training.plan import Plan
from splatwise.training.recipes import RECIPES
from splatwise.training.sample import Sample
from splatwise.training.step import LateResult, StepInputs, StepResult, train_step
from splatwise.training.striding import strided

T = TypeVar("T")

_AFTER_A_CUT, _MOST_CUTS = 0.8, 5  # the share of the Gaussians that stays; cuts in a row


class TrainState:
    """On several ranks, `model` is this rank's share, and every rank makes the same calls."""

    def __init__(
        self, start: Splats, views: Sequence[View], config: TrainConfig, plan: Plan, parts: Parts
    ) -> None:
        self._views, self._config, self.plan, self.parts = views, config, plan, parts
        self._ranks = ranks = Ranks.current()
        own = with_sh_degree(start[ranks.deal(len(start))], config.sh_degree).to(home_device())
        self._device, self._backend = own.means.device, backend_for(own.means)
        self._total, self._first_degree = len(start), start.sh_degree
        self.model = GaussianModel(own, ranks.share(plan.max_gaussians))
        self._first_rates = self._scheduled_rates(0)
        # Other ranks would have to agree, and a densifier of the caller's may keep rows too.
        is_alone = ranks.count == 1 and not parts.has_own_densifier
        self._may_shrink = is_alone and self._backend.memory() is not None

    def __len__(self) -> int:
        """The Gaussians of all ranks."""
        return self._total

    def wanted(self, step: int) -> list[Wanted]:
        """The views that a step learns from, each with its width and height."""
        batch, factor = self._config.batch_size, self.parts.schedule.resolution(step)
        if not 0 < factor <= 1:
            raise ValueError(f"the schedule's resolution is {factor}; expected above 0, up to 1")
        chosen = []
        for serial in range(step * batch, (step + 1) * batch):
            epoch, turn = divmod(serial, len(self._views))  # all in turn, shuffled for each pass
            index = _shuffled(len(self._views), self._config.seed, epoch)[turn]
            camera = self._views[index].camera
            size = max(round(factor * camera.width), 1), max(round(factor * camera.height), 1)
            chosen.append((index, size))
        return chosen

    def step(self, step: int, photos: Sequence[tuple[int, Tensor]]) -> StepResult | LateResult:
        """Learn from the `wanted` photos, each with its view's index, as `Matting.decode` gives."""
        parts = self.parts
        with _seeded(self._config.seed, step, self._device) if parts.any_own else nullcontext():
            inputs, result = self._within_memory(self._learn, step, photos)
            with torch.no_grad():
                parts.after_step(step)
                cameras = [sample.camera for sample in inputs.samples]
                parts.densifier.observe(inputs.attribute_rates, cameras, result.screens)
                self._within_memory(parts.densifier.after_step, self.model, step)
        if self._ranks.count == 1:
            self._total = len(self.model)
            return result
        totals = self._ranks.collect(len(self.model), result.not_finite).sum(0)
        self._total, not_finite = totals.tolist()
        return StepResult(result.loss, not_finite)

    def splats(self) -> Splats:
        """A copy of the whole model as it stands, on the CPU."""
        own = named(self.model.splats().to("cpu"))
        whole = dict(zip(own, self._ranks.join(list(own.values())), strict=True))
        return as_splats(whole, self.model.origin)

    def cameras(self) -> list[Camera]:
        """Each view's camera, with its refined pose if poses are being refined."""
        cameras, poses = [view.camera for view in self._views], self.parts.poses
        return [poses.refined(*pair) for pair in enumerate(cameras)] if poses else cameras

    def gains(self) -> Tensor:
        """The factors [views, 3] from the model's red, green and blue to each photo's."""
        exposure = self.parts.exposure
        return exposure.values.exp() if exposure else torch.ones(len(self._views), 3)

    def arrays(self, own: bool = True) -> Iterator[tuple[str, Tensor]]:
        """The whole state, for a checkpoint; or without that of the caller's `own` parts.

        Each is fetched as it is asked for, and only the first rank gets the Gaussians. The next
        step may change these tensors.
        """
        for name in self.model.table_names():
            yield name, self._ranks.to_first(self.model.read(name))
        yield "shares", self._ranks.collect(len(self.model))[:, 0]
        for prefix, part in (
            self.parts.built_in_state | (self.parts.own_state if own else {})
        ).items():
            yield from ((prefix + name, x) for name, x in part.state_dict().items())

    def restore(self, names: Iterable[str], read: Callable[[str], Tensor]) -> None:
        """Exact on as many ranks as saved the state. On others, the Gaussians are dealt anew."""
        shares, rank = read("shares").tolist(), self._ranks.own
        self._total = sum(shares)
        if len(shares) == self._ranks.count:
            rows = slice(sum(shares[:rank]), sum(shares[: rank + 1]))
        else:
            rows = self._ranks.deal(self._total)
        self.model.restore(lambda name: read(name)[rows])
        for prefix, part in (self.parts.built_in_state | self.parts.own_state).items():
            part.load_state_dict(
                {x.removeprefix(prefix): read(x) for x in names if x.startswith(prefix)}
            )

    def _learn(
        self, step: int, photos: Sequence[tuple[int, Tensor]]
    ) -> tuple[StepInputs, StepResult | LateResult]:
        parts, config = self.parts, self._config
        numbered = enumerate(photos, step * config.batch_size)
        samples = [self._sample(step, serial, *photo) for serial, photo in numbered]
        rates = self._rates(step)
        degree = max(parts.schedule.sh_degree(step), self._first_degree)
        inputs = StepInputs(
            samples,
            parts.losses,
            self._update(step, rates),
            min(degree, config.sh_degree),
            self.plan.scene_scale,
            modules=parts.modules,
            attribute_rates=rates,
            antialiased=config.antialiased,
            absgrad=parts.densifier.needs_absgrad(step),
            wants_screens=parts.densifier.wants_screens,
            ranks=self._ranks,
        )
        return inputs, train_step(self._backend, self.model, inputs)

    def _within_memory(self, job: Callable[..., T], *given: object) -> T:
        """If the GPU runs out, the model loses its faintest Gaussians and grows no further."""
        for _ in range(_MOST_CUTS * self._may_shrink):
            with suppress(*OUT_OF_MEMORY):
                return job(*given)
            count = len(self.model)
            self.model.shrink(budget := math.ceil(_AFTER_A_CUT * count))
            self._total, self.plan = budget, replace(self.plan, max_gaussians=budget)
            self.parts.schedule.plan = self.parts.densifier.plan = self.plan
            message = f"the GPU ran out of memory with {count:,} Gaussians"
            warnings.warn(f"{message}; going on with at most {budget:,}", stacklevel=1)
        return job(*given)

    def _sample(self, step: int, serial: int, index: int, pixels: Tensor) -> Sample:
        view, (height, width, _) = self._views[index], pixels.shape
        # The filter of discs is a pixel wide whatever the grid, so a stride would widen it.
        stride = 1 if self.model.flat else self.parts.schedule.stride(step)
        if not isinstance(stride, int) or stride < 1:
            raise ValueError(f"the schedule's stride is {stride}; expected a whole number from 1")
        stride, turn = min(stride, width, height), serial // len(self._views) + index
        camera, picked = strided(view.camera, pixels, stride, turn)
        done = step / self.plan.steps
        return Sample(
            *(camera, picked, self._device, index, view.name, step, done, serial),
            stride=stride,
            whole=pixels,
        )

    def _scheduled_rates(self, step: int) -> dict[str, float]:
        rates, needed = self.parts.schedule.rates(step), {*COLUMNS, "shN"}
        if not needed <= rates.keys() <= needed | self.model.attributes.keys():
            raise ValueError(
                f"the schedule has rates for {sorted(rates)}; expected {sorted(needed)}, "
                "and perhaps the model's attributes"
            )
        if not all(0 <= rate < math.inf for rate in rates.values()):
            raise ValueError(f"the schedule's rates at step {step} are {rates}; expected 0 or more")
        return dict.fromkeys(self.model.attributes, rates["sh0"]) | rates

    def _rates(self, step: int) -> dict[str, float]:
        """The schedule's, scaled to start from the config's where that has any."""
        rates = self._scheduled_rates(step)
        for name, first in self._first_rates.items():
            if (
                name not in self.model.attributes
                and (given := getattr(self._config.lr, name)) is not None
            ):
                rates[name] = given * rates[name] / first if first else given
            rates[name] *= self._config.batch_size**0.5
        rates["means"] *= self.plan.scene_scale
        return rates

    def _update(self, step: int, rates: dict[str, float]) -> Update:
        config, weight = self._config, RECIPES[self._config.strategy].regularization
        if len(betas := self.parts.schedule.betas) != 2 or not all(0 < x < 1 for x in betas):
            raise ValueError(f"the schedule's betas are {betas}; expected two, between 0 and 1")
        skipped = Skipped.DEFERRED if self.parts.densifier.allows_lazy_adam else Skipped.STEPPED
        return Update(
            step + 1,
            rates_row(rates),
            rates["shN"],
            Skipped.FORGOTTEN if config.selective_adam else skipped,
            given_or(config.opacity_reg, weight) / len(self),
            given_or(config.scale_reg, weight) / (3 * len(self) * self.plan.scene_scale),
            *betas,
        )


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> list[int]:
    return list(np.random.default_rng([seed, epoch]).permutation(count).tolist())


@contextmanager
def _seeded(seed: int, step: int, device: torch.device) -> Iterator[None]:
    """torch's random numbers follow from these alone, and are as they were afterwards."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    before = [generator.get_state() for generator in generators]
    (derived,) = np.random.SeedSequence([seed, step]).generate_state(1).tolist()
    try:
        for generator in generators:
            generator.manual_seed(derived)
        yield
    finally:
        for generator, state in zip(generators, before, strict=True):
            generator.set_state(state)
