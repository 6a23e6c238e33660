"""What a run was made from, so that it is resumed only from the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from splatwise.captures import Capture, View
from splatwise.captures.fingerprints import fingerprint
from splatwise.core.attributes import summary
from splatwise.core.errors import InputError
from splatwise.core.splats import Splats
from splatwise.formats.catalog import find_model
from splatwise.training.checkpoint import Checkpoint
from splatwise.training.config import TrainConfig
from splatwise.training.settings import flattened

# These leave the model as it is, or in the case of a back end, as good.
_FREE_SETTINGS = {"backend", "deterministic", "eval_steps", "checkpoint_every", "photo_cache_mb"}
_MOVABLE = {"masks", "init", "depth", "gcp"}  # files, which are known by their contents
_ARGUMENTS = {"start": "Gaussians to start from", "parts": "losses, modules, densifier or schedule"}


@dataclass(frozen=True)
class Provenance:
    inputs: dict[str, Any]
    cameras: NDArray[np.float32]  # [V, 3, 7]: each view's [R | t | K]

    @classmethod
    def of(
        cls,
        capture: Capture,
        trained: Sequence[View],
        masks: Sequence[Path],
        depths: Sequence[Path],
        init: Path | None,
        start: Splats | None,
        parts: list[str],  # the classes of the caller's own
    ) -> Self:
        views, trained_on = capture.views, set(trained)
        inputs = {
            "names": fingerprint([], [view.name for view in views]),
            "photos": fingerprint([view.path for view in views]),
            "split": fingerprint([], [view.name for view in views if view not in trained_on]),
            "masks": fingerprint(masks),
            "depths": fingerprint(depths),
            "init": fingerprint([find_model(init) or init] if init else []),
            "start": None if start is None else [len(start), summary(start.attributes)],
            "parts": parts,
            "points": len(capture.points),
            "origin": list(capture.origin),
        }
        rows = [
            np.hstack([view.camera.viewmat[:3].numpy(), view.camera.K.numpy()]) for view in views
        ]
        return cls(inputs, np.array(rows, np.float32))

    def check(self, checkpoint: Checkpoint) -> None:
        """Compares what both know of, so that a kind of input can be added."""
        saved = checkpoint.header.inputs
        for name, what in _ARGUMENTS.items():
            if (then := saved.get(name) or None) != (now := self.inputs[name] or None):
                raise InputError(
                    f"{checkpoint.path} was trained with other {what}: {then or 'none'} then, "
                    f"{now or 'none'} now. Give the same to Trainer"
                )
        different = [name for name, ours in self.inputs.items() if saved.get(name, ours) != ours]
        if not _alike(self.cameras, checkpoint.cameras):
            different.append("cameras")
        if different:
            raise InputError(
                f"{checkpoint.path} comes from another capture, or its files have changed since; "
                f"these differ: {', '.join(different)}"
            )


def check_settings(config: TrainConfig, saved: TrainConfig, path: Path) -> None:
    """Refuse settings that would make the rest of a run differ from its start."""
    now, then = flattened(config), flattened(saved)
    clashes = [
        f"{name} was {_shown(then[name])}, not {_shown(value)}"
        for name, value in now.items()
        if value != then[name]
        and name not in _FREE_SETTINGS
        and not (name in _MOVABLE and value and then[name])
    ]
    if clashes:
        raise InputError(f"cannot resume {path} with other settings: {'; '.join(clashes)}")


def _shown(value: object) -> object:
    return "unset" if value is None else value


def _alike(ours: NDArray[np.float32], theirs: NDArray[np.float32]) -> bool:
    """Not to the bit, as another machine may round a rotation differently."""
    largest = np.abs(ours).max(axis=(0, 1))  # of each column, as their units differ
    return ours.shape == theirs.shape and bool((np.abs(ours - theirs) <= 1e-5 * largest).all())
