"""The training loop: fetching photos, scoring, saving, and when to stop."""

import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from splatwise.backends import backend_for, home_device, use_backend
from splatwise.backends.interface import Feature
from splatwise.captures import Camera, Capture, View
from splatwise.captures.masks import read_kept
from splatwise.captures.photos import Pixels
from splatwise.captures.staging import staging_of
from splatwise.core.camera import lens_of
from splatwise.core.errors import InputError
from splatwise.core.lens_tables import LensKind
from splatwise.core.ranks import Ranks
from splatwise.core.signals import HeldSignals
from splatwise.core.splats import Splats, rebased
from splatwise.priors.depth import Priors
from splatwise.priors.seeding import fill_holes
from splatwise.training.appearance.base import ImageModule
from splatwise.training.appearance.calibration import calibrate
from splatwise.training.appearance.response import Responses
from splatwise.training.autosave import Autosave
from splatwise.training.checkpoint import Checkpoint, Header, write_checkpoint
from splatwise.training.config import TrainConfig
from splatwise.training.conflicts import check_together
from splatwise.training.coverage import Coverage
from splatwise.training.densify.base import Densifier
from splatwise.training.densify.strategy import Strategy
from splatwise.training.device_memory import room_on, within
from splatwise.training.held_out import Metric, evaluate
from splatwise.training.isolation import matting_for, on_subject
from splatwise.training.losses.base import Loss
from splatwise.training.parts import OwnParts, Parts, keeps_solid
from splatwise.training.photo_cache import PhotoCache, Wanted, cache_budget
from splatwise.training.plan import Plan
from splatwise.training.provenance import Provenance, check_settings
from splatwise.training.recipes import RECIPES
from splatwise.training.rehearsal import compile_run
from splatwise.training.reports import Backlog
from splatwise.training.reports import StepReport as StepReport
from splatwise.training.revisions import as_begun
from splatwise.training.schedules import Schedule
from splatwise.training.split import split_for
from splatwise.training.start import sky_for, starting_splats, with_init, with_shell
from splatwise.training.state import TrainState
from splatwise.training.step.backend_selection import Workload, choose_backend, describe_backend
from splatwise.training.step.planes import PlaneLayout
from splatwise.training.viewpoints import Viewpoints

_PHOTOS_AHEAD = 8

AnyPath = str | os.PathLike[str]


class Trainer:
    """Fits Gaussians to a capture's photos, in the capture's own coordinates.

    In a process group, every rank must make the same calls.

    Args:
        capture: As from `load_capture`.
        config: The settings. By default those saved in `resume`, or else `TrainConfig()`.
        resume: A checkpoint to go on from. The other arguments must be as they were then.
        start: Gaussians to start from in place of the capture's points, with any attributes.
        losses: In place of `[PhotometricLoss()]`. Those that `config` turns on are added.
        modules: Applied to each render in order, after exposure and before the mask.
        densifier: A `Densifier` or any gsplat `Strategy`, in place of the recipe's.
        schedule: In place of the recipe's.

    Example:
        >>> trainer = Trainer(load_capture("garden"), TrainConfig(steps=3000))  # doctest: +SKIP
        >>> save("garden.ply", trainer.train(checkpoint="garden.npz"))  # doctest: +SKIP
    """

    def __init__(
        self,
        capture: Capture,
        config: TrainConfig | None = None,
        *,
        resume: AnyPath | None = None,
        start: Splats | None = None,
        losses: Sequence[Loss] | None = None,
        modules: Sequence[ImageModule] = (),
        densifier: Densifier | Strategy | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        own = OwnParts(None if losses is None else [*losses], [*modules], densifier, schedule)
        self._ranks = Ranks.current()
        with nullcontext() if resume is None else Checkpoint(Path(resume)) as saved:
            self.config = config = config or (saved.header.config if saved else TrainConfig())
            if saved:
                check_settings(config, saved.header.config, saved.path)
                capture = as_begun(capture, saved)
            check_together(config)
            own.check(config)
            if not capture.train_views:
                warnings.warn(
                    "the capture has only test photos, so a model of it cannot be scored on its "
                    "test split; for that, give its folder or its transforms_train.json",
                    stacklevel=2,
                )
                capture = replace(capture, test_views=())
            self._views, self._held_out = split_for(capture, config)
            self._test_photos = len(capture.test_views)
            used = sorted([*self._views, *self._held_out], key=lambda view: view.name)
            self._matting = matting_for(capture, used, config)
            self._matting.check()
            self.plan = self._begin(capture, start, own, saved)
            self.steps_done, self.seconds, self._backlog = 0, 0.0, Backlog(0)
            if saved and saved.header.step:
                self._restore(saved)

        views, matting, responses = self._views, self._matting, self._responses

        def decode(index: int) -> Pixels:  # not a method, or the cache would keep the model alive
            photo = views[index].pixels()
            evened = responses.evened(index, photo) if responses else photo
            return matting.matted(views[index], evened)

        self._photos = PhotoCache(decode, cache_budget(config))
        self._upcoming: deque[list[Wanted]] = deque()  # from step `steps_done` on

    @property
    def num_gaussians(self) -> int:
        return len(self._train_state)

    @property
    def backend(self) -> str:
        """The name of the back end that it has chosen, as `use_backend` takes it."""
        return self._backend_name

    @property
    def corrects_colors(self) -> bool:
        """Whether photos have `gains` of their own, by `exposure` or by `appearance`."""
        return self.config.exposure or self._responses is not None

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
        gains = self._train_state.gains().numpy()
        if self._responses:
            gains = gains * self._responses.gains
        return dict(zip((view.name for view in self._views), gains.tolist(), strict=True))

    def describe(self) -> str:
        """One line on what is to be done, and how."""
        plan, count = self.plan, self._ranks.count
        start = f"Resuming after {self.steps_done:,} of " if self.steps_done else ""
        with self._backend():
            where = describe_backend() + (f" in {count} ranks" if count > 1 else "")
        spared = f" (not on the {self._test_photos:,} of its test split)" * bool(self._test_photos)
        evening = f" Evening out the photos: {self._responses}." if self._responses else ""
        return (
            f"{start}{plan.steps:,} steps on {plan.views:,} photos{spared}, "
            f"with at most {plan.max_gaussians:,} Gaussians, on {where}.{evening}"
        )

    def step(self) -> float:
        """Learn from the next photos, and return the loss on them."""
        self._queue_step()
        return self._waited()[-1].loss

    def train(
        self,
        callback: Callable[[StepReport], object] | None = None,
        *,
        checkpoint: AnyPath | None = None,
        late: bool = False,
    ) -> Splats:
        """Take the steps that remain, calling `callback` after each, and return the model.

        The file `checkpoint`, if given, is written every `config.checkpoint_every` steps and every
        few minutes, and on Ctrl-C, SIGTERM or SIGHUP, which then take their usual course.

        With `late`, the callback may hear of a step when up to 16 more have been taken, so that
        a GPU never stands idle for it.
        """
        autosave, tell = Autosave(self.config.checkpoint_every), callback or (lambda _: None)
        # A caller's own `step` has to be called, and that waits.
        is_overridden = getattr(self.step, "__func__", None) is not _OWN_STEP
        late = (late or callback is None) and not is_overridden
        while self.steps_done < self.plan.steps:  # again if the caller's handler lets us go on
            if checkpoint is None:
                self._reported_step(tell, late)
                continue
            with HeldSignals() as signals:
                stopping = False
                while self.steps_done < self.plan.steps and not stopping:
                    self._reported_step(tell, late)
                    stopping = signals.came()
                    if stopping or autosave.is_due(self.steps_done):
                        for report in self._waited():
                            tell(report)
                        with autosave.saving():
                            self.save(checkpoint)
        return self.splats()

    def save(self, path: AnyPath) -> None:
        """Write a checkpoint, whole or not at all."""
        progress = self.steps_done, self.seconds, self._backlog.not_finite()
        header = Header(*progress, self.config, self.plan, self._provenance.inputs)
        state = self._train_state.arrays() if self.steps_done else ()
        with self._ranks.together():
            try:
                if self._ranks.is_first:
                    cameras = self._provenance.cameras
                    write_checkpoint(Path(path), header, cameras, state, self._responses)
            finally:
                deque(state, maxlen=0)  # every rank has a part in every array, written or not

    def evaluate(self, pictures: AnyPath | None = None) -> dict[str, Any]:
        """Mean `psnr`, `ssim` and `fitted_psnr` on the held-out photos, and each under `views`.

        The folder `pictures`, if given, gets each photo beside its render.
        """
        return self.score(self.splats(), pictures if self._ranks.is_first else None)

    def score(
        self, splats: Splats, pictures: AnyPath | None = None, *, lpips: Metric | None = None
    ) -> dict[str, Any]:
        """As `evaluate`, for any model of this capture. One rank may call this alone.

        With `lpips`, such as `splatwise.lpips`, the scores include what that gives.
        """
        if not self._held_out:
            raise ValueError("No photos were held out: use TrainConfig(eval=True).")
        staging = replace(splats.staging, antialiased=self.config.antialiased)
        with self._backend():
            return evaluate(
                replace(splats, staging=staging).to(home_device()),
                self._held_out,
                self._matting,
                scene_scale=self.plan.scene_scale,
                pictures=None if pictures is None else Path(pictures),
                lpips=lpips,
            )

    def _queue_step(self) -> None:
        if self.steps_done == self.plan.steps:
            raise ValueError(f"All {self.plan.steps} steps have been taken.")
        start, state = time.perf_counter(), self._train_state
        self._look_ahead()
        photos = [(wanted[0], self._photos.take(wanted)) for wanted in self._upcoming[0]]
        with self._backend():
            result = state.step(self.steps_done, photos)
        self._upcoming.popleft()
        if self.num_gaussians > (self.config.max_gaussians or self.num_gaussians):
            warnings.warn("the densifier has grown the model past max_gaussians", stacklevel=3)
        self.plan, self.steps_done = state.plan, self.steps_done + 1
        self.seconds += time.perf_counter() - start
        self._backlog.add(self.steps_done, self.num_gaussians, self.seconds, result)

    def _waited(self) -> list[StepReport]:
        """For all the steps that have not been reported."""
        start = time.perf_counter()
        self._backlog.not_finite()
        self.seconds += time.perf_counter() - start
        return self._backlog.ended()

    def _reported_step(self, tell: Callable[[StepReport], object], late: bool) -> None:
        if late:
            self._queue_step()
            is_due = self.steps_done in (self.plan.steps, *self.config.eval_steps)
            reports = self._waited() if is_due else self._backlog.ended()
        else:
            loss = self.step()
            totals = self.num_gaussians, self._backlog.not_finite(), self.seconds
            reports = [StepReport(self.steps_done, loss, *totals, None)]
        if self.steps_done in self.config.eval_steps:
            reports[-1] = replace(reports[-1], scores=self.evaluate())
        for report in reports:
            tell(report)

    def _look_ahead(self) -> None:
        steps = 1 + max(1, _PHOTOS_AHEAD // self.config.batch_size)
        end = min(self.steps_done + steps, self.plan.steps)
        for step in range(self.steps_done + len(self._upcoming), end):
            self._upcoming.append(self._train_state.wanted(step))
            self._photos.expect(self._upcoming[-1])

    def _backend(self) -> AbstractContextManager[None]:
        return use_backend(self._backend_name)

    def _begin(
        self, capture: Capture, start: Splats | None, own: OwnParts, saved: Checkpoint | None
    ) -> Plan:
        """Make the state as it is before the first step, and return its plan."""
        config, views, masks = self.config, self._views, self._matting.masks
        if all(view in masks and not read_kept(masks[view]).any() for view in views):
            folder = masks[views[0]].parent
            raise InputError(f"the masks in {folder} are all black, which hides everything")
        priors = None
        if config.depth:
            measured = capture.points[:0] if capture.guessed else capture.points
            priors = Priors(config.depth, views, measured, config.depth_kind)
        maps = list(priors.files.values()) if priors else []
        seeded, given = with_init(capture, config, start)
        self._provenance = Provenance.of(
            capture, views, _mask_files(capture, masks), maps, config.init, start, own.names()
        )
        if saved:
            self._provenance.check(saved)
        capture = seeded
        points = capture.points if given is None else rebased(given, capture.origin).means
        self._responses = saved.responses() if saved else self._calibrated(points, own)
        if priors and not config.init and start is None:
            capture = fill_holes(capture, priors, self._matting.decode)
        if config.isolate:
            capture = on_subject(capture, masks)
        recipe, points = RECIPES[config.strategy], capture.points if given is None else points
        coverage = Coverage.of(views, points, self._matting)
        if saved:
            plan = saved.header.plan
        else:
            plan = recipe.plan(capture, views, config, coverage, len(given or ()))
        if (last := max(config.eval_steps, default=0)) > plan.steps:
            raise InputError(f"eval_steps has {last}, but the run has {plan.steps} steps")
        unchosen = config.distortion_weight is None and config.model == "3dgs"
        suits = coverage.is_cut_out or Viewpoints([view.camera for view in views]).survey(points)
        thin = suits and unchosen and keeps_solid(own, config, plan)

        start, sky = starting_splats(capture, given, config, plan), None
        if given is None and own.densifier is None:
            sky = sky_for(capture, views, config, plan, self._matting, self._responses)
        seeds, start = start.means, with_shell(start, sky, plan)
        del given  # of which `start` may be a copy
        # A cap that only stands for the machine's memory gives way to the device's limit.
        firm = saved or config.max_gaussians or recipe.has_budget
        work = self._workload(plan.max_gaussians if firm else len(start), start, own, thin)
        self._backend_name = choose_backend(
            config.backend, work, deterministic=config.deterministic
        )
        with self._backend():
            device = home_device()
            backend = backend_for(torch.empty(0, device=device))
            room = backend.most_gaussians(work.pixels, work.channels)
            plan = replace(plan, max_gaussians=min(plan.max_gaussians, room))
            fits = room_on(backend, config.sh_degree, work.pixels)
            if fits is not None and not saved:
                fits = int(self._ranks.collect(fits).min())  # ranks must have one plan
                fits = max(fits * self._ranks.count, len(start))
                plan = within(plan, fits, config, recipe.has_budget)
            parts = Parts(
                own, config, plan, views, seeds, self._matting, priors, device, sky, thin=thin
            )
            compile_run(start, views[0], self._matting, config, parts)
            self._train_state = TrainState(start, views, config, plan, parts)
        self._staging = staging_of(capture, antialiased=config.antialiased)
        return plan

    def _calibrated(self, points: Tensor, own: OwnParts) -> Responses | None:
        """Left to itself, it gives way to an appearance model that the caller has chosen."""
        wanted = self.config.appearance
        if wanted == "none" or (wanted == "auto" and (self.config.exposure or own.modules)):
            return None
        found = calibrate(self._views, points, self._matting)
        if wanted == "on" and not found.spread:
            warnings.warn(
                "appearance has no effect: no seed point has other colours in two photos",
                stacklevel=4,
            )
        return found.responses if wanted == "on" or found.differ else None

    def _workload(self, gaussians: int, start: Splats, own: OwnParts, thin: bool) -> Workload:
        config, cameras = self.config, [view.camera for view in self._views]
        bent = any(lens_of(camera)[0] is not LensKind.PINHOLE for camera in cameras)
        if bent and start.flat:
            raise InputError("a 2DGS model cannot be drawn through a wide fisheye lens; use 3dgs")
        features = [Feature.SURFELS] * start.flat + [Feature.LENSES] * bent
        features += [Feature.RANKS] * (self._ranks.count > 1)
        channels = PlaneLayout.of([*(own.losses or ()), *own.modules], start.attributes).channels
        normals = channels.normals or bool(config.normal_weight)
        depth = channels.depth or bool(normals or config.depth or config.distortion_weight or thin)
        pixels = max(camera.width * camera.height for camera in cameras)
        total = channels._replace(normals=normals, depth=depth).total
        return Workload(features, gaussians, pixels, total)

    def _restore(self, saved: Checkpoint) -> None:
        state = self._train_state
        saved.check_state(state.arrays(own=False), state.model.table_names(), state.parts.own_state)
        if (writers := len(saved.read("shares"))) != self._ranks.count:
            warnings.warn(
                f"{saved.path} was written by {writers} ranks, and is resumed on "
                f"{self._ranks.count}; the model will differ slightly from an unbroken run's",
                stacklevel=3,
            )
        state.restore(saved.names(), saved.read)
        header = saved.header
        self.steps_done, self.seconds = header.step, header.seconds
        self._backlog = Backlog(header.not_finite)


_OWN_STEP = Trainer.step


def _mask_files(capture: Capture, masks: Mapping[View, Path]) -> list[Path]:
    return [masks[view] for view in capture.views if view in masks]
