"""The training loop: fetching photos, scoring, saving, and when to stop."""

import os
import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from splatwise.backends import home_device, use_backend
from splatwise.captures import Camera, Capture, View
from splatwise.captures.masks import find_masks
from splatwise.captures.photos import read_mask
from splatwise.captures.staging import staging_of
from splatwise.core import ranks
from splatwise.core.errors import InputError
from splatwise.core.signals import HeldSignals
from splatwise.core.splats import Splats
from splatwise.priors.depth import Priors
from splatwise.priors.seeding import fill_holes
from splatwise.training.checkpoint import Checkpoint, Header, write_checkpoint
from splatwise.training.config import TrainConfig, check_together
from splatwise.training.held_out import evaluate, hold_out
from splatwise.training.photo_cache import PhotoCache, Wanted, cache_budget, decode
from splatwise.training.plan import Plan
from splatwise.training.provenance import Provenance, check_settings
from splatwise.training.start import starting_splats, with_init
from splatwise.training.state import TrainState
from splatwise.training.step.backend_selection import choose_backend

_PHOTOS_AHEAD = 8

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class StepReport:
    """What a callback is told after each step."""

    step: int  # steps done, from 1
    loss: float
    gaussians: int
    not_finite: int  # gradients of Gaussians that were not finite and were held back, so far
    seconds: float  # spent in steps, so far
    scores: dict[str, Any] | None  # as from `Trainer.evaluate`, at the config's `eval_steps`


class Trainer:
    """Fits Gaussians to a capture's photos, in the capture's own coordinates.

    >>> splats = Trainer(load_capture("garden"), TrainConfig(steps=3000)).train()

    `resume` is a checkpoint to go on from; `config` then defaults to the one saved in it. In a
    process group, every rank must make the same calls.
    """

    def __init__(
        self, capture: Capture, config: TrainConfig | None = None, *, resume: AnyPath | None = None
    ) -> None:
        with nullcontext() if resume is None else Checkpoint(Path(resume)) as saved:
            self.config = config = config or (saved.header.config if saved else TrainConfig())
            if saved:
                check_settings(config, saved.header.config, saved.path)
            check_together(config)
            self._views, self._held_out = (
                hold_out(capture.views) if config.eval else (list(capture.views), [])
            )
            self._masks = find_masks(config.masks, capture.views) if config.masks else {}
            self.plan = self._begin(capture, saved)
            self.steps_done, self.seconds, self._not_finite = 0, 0.0, 0
            if saved and saved.header.step:
                self._restore(saved)

        views, masks = self._views, self._masks
        self._photos = PhotoCache(
            lambda index: decode(views[index], masks.get(views[index]), config),
            cache_budget(config),
        )
        self._upcoming: deque[list[Wanted]] = deque()  # from step `steps_done` on

    @property
    def num_gaussians(self) -> int:
        return len(self._train_state)

    def splats(self) -> Splats:
        """A copy of the model as it stands."""
        return replace(self._train_state.splats(), staging=self._staging)

    def cameras(self) -> dict[str, Camera]:
        """Each training photo's camera, by name. With `refine_poses`, as refined so far."""
        return dict(
            zip((view.name for view in self._views), self._train_state.cameras(), strict=True)
        )

    def gains(self) -> dict[str, list[float]]:
        """By name, the factors from the model's red, green and blue to each training photo's."""
        gains = self._train_state.gains().tolist()
        return dict(zip((view.name for view in self._views), gains, strict=True))

    def describe(self) -> str:
        """One line on what is to be done, and how."""
        plan = self.plan
        start = f"Resuming after {self.steps_done:,} of " if self.steps_done else ""
        with self._backend():
            return (
                f"{start}{plan.steps:,} steps on {plan.views:,} photos, "
                f"with at most {plan.max_gaussians:,} Gaussians. {self._train_state.describe()}"
            )

    def step(self) -> float:
        """Learn from the next photos, and return the loss on them."""
        if self.steps_done == self.plan.steps:
            raise ValueError(f"All {self.plan.steps} steps have been taken.")
        start = time.perf_counter()
        self._look_ahead()
        photos = [self._photos.take(wanted) for wanted in self._upcoming[0]]
        with self._backend():
            result = self._train_state.step(self.steps_done, photos)
        self._upcoming.popleft()
        self.steps_done += 1
        self._not_finite += result.not_finite
        self.seconds += time.perf_counter() - start
        return result.loss

    def train(
        self,
        callback: Callable[[StepReport], object] | None = None,
        *,
        checkpoint: AnyPath | None = None,
    ) -> Splats:
        """Take the steps that remain, calling `callback` after each, and return the model.

        The file `checkpoint`, if given, is written every `config.checkpoint_every` steps, and on
        Ctrl-C or SIGTERM, which then take their usual course.
        """
        every = self.config.checkpoint_every
        while self.steps_done < self.plan.steps:  # again if the caller's handler lets us go on
            if checkpoint is None:
                self._reported_step(callback)
                continue
            with HeldSignals() as signals:
                stopping = False
                while self.steps_done < self.plan.steps and not stopping:
                    self._reported_step(callback)
                    stopping = signals.came()
                    if stopping or (every and self.steps_done % every == 0):
                        self.save(checkpoint)
        return self.splats()

    def save(self, path: AnyPath) -> None:
        """Write a checkpoint, whole or not at all."""
        progress = self.steps_done, self.seconds, self._not_finite
        header = Header(*progress, self.config, self.plan, self._provenance.inputs)
        state = self._train_state.arrays() if self.steps_done else ()
        with ranks.together():
            try:
                if ranks.is_first():
                    write_checkpoint(Path(path), header, self._provenance.cameras, state)
            finally:
                deque(state, maxlen=0)  # every rank has a part in every array, written or not

    def evaluate(self, pictures: AnyPath | None = None) -> dict[str, Any]:
        """Mean `psnr` and `ssim` on the held-out photos, and those of each under `views`.

        The folder `pictures`, if given, gets each photo beside its render.
        """
        return self.score(self.splats(), pictures if ranks.is_first() else None)

    def score(self, splats: Splats, pictures: AnyPath | None = None) -> dict[str, Any]:
        """As `evaluate`, for any model of this capture. One rank may call this alone."""
        if not self._held_out:
            raise ValueError("No photos were held out: use TrainConfig(eval=True).")
        with self._backend():
            return evaluate(
                splats.to(home_device()),
                self._held_out,
                scene_scale=self.plan.scene_scale,
                antialiased=self.config.antialiased,
                pictures=None if pictures is None else Path(pictures),
                config=self.config,
                photo_of=self._held_out_photo,
            )

    def _held_out_photo(self, view: View) -> torch.Tensor:
        return torch.from_numpy(decode(view, self._masks.get(view), self.config))

    def _reported_step(self, callback: Callable[[StepReport], object] | None) -> None:
        loss = self.step()
        scores = self.evaluate() if self.steps_done in self.config.eval_steps else None
        if callback:
            totals = self.num_gaussians, self._not_finite, self.seconds
            callback(StepReport(self.steps_done, loss, *totals, scores))

    def _look_ahead(self) -> None:
        steps = 1 + max(1, _PHOTOS_AHEAD // self.config.batch_size)
        end = min(self.steps_done + steps, self.plan.steps)
        for step in range(self.steps_done + len(self._upcoming), end):
            self._upcoming.append(self._train_state.wanted(step))
            self._photos.expect(self._upcoming[-1])

    def _backend(self) -> AbstractContextManager[None]:
        return use_backend(self._backend_name)

    def _begin(self, capture: Capture, saved: Checkpoint | None) -> Plan:
        """Make the learner as it is before the first step, and return its plan."""
        config, views, masks = self.config, self._views, self._masks
        if masks and not any(read_mask(masks[view]).any() for view in views):
            raise InputError(f"the masks in {config.masks} are all black, which hides everything")
        priors = None
        if config.depth:
            measured = capture.points[:0] if capture.guessed else capture.points
            priors = Priors(config.depth, views, measured, config.depth_kind)
        maps = list(priors.files.values()) if priors else []
        seeded, given = with_init(capture, config)
        self._provenance = Provenance.of(capture, list(masks.values()), maps, config.init)
        if saved:
            self._provenance.check(saved)
        capture = seeded
        if priors and not config.init:
            capture = fill_holes(capture, priors, lambda v: decode(v, masks.get(v), config))
        plan = saved.header.plan if saved else Plan.of(capture, views, config, len(given or ()))
        if (last := max(config.eval_steps, default=0)) > plan.steps:
            raise InputError(f"eval_steps has {last}, but the run has {plan.steps} steps")

        self._backend_name = choose_backend(config, views)
        start = starting_splats(capture, given, config, plan.max_gaussians)
        del given  # of which `start` may be a copy
        with self._backend():
            self._train_state = TrainState(start, views, config, plan, priors)
        self._staging = staging_of(capture, antialiased=config.antialiased)
        return plan

    def _restore(self, saved: Checkpoint) -> None:
        saved.check_state(self._train_state.arrays())
        if (writers := len(saved.read("shares"))) != ranks.count():
            warnings.warn(
                f"{saved.path} was written by {writers} ranks, and is resumed on {ranks.count()}; "
                "the model will differ slightly from an unbroken run's",
                stacklevel=3,
            )
        self._train_state.restore(saved.read)
        header = saved.header
        self.steps_done, self.seconds = header.step, header.seconds
        self._not_finite = header.not_finite
