"""A run's log: one JSON object on each line, for each step and each evaluation."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from splatwise.core.files import named_errors
from splatwise.training.trainer import StepReport


class Log:
    """Goes on after step `done`. Later lines go, as those steps are about to be taken again."""

    def __init__(self, path: Path, done: int) -> None:
        self._path = path
        self._file = path.open("a", encoding="utf-8", buffering=1)  # by the line, to be followed
        self._last: tuple[object, object] | None = None  # the last line's event and step
        kept = 0
        for length, entry in _entries(path):
            if entry["step"] > done:
                break
            kept, self._last = kept + length, (entry.get("event"), entry["step"])
        self._file.truncate(kept)

    def close(self) -> None:
        with named_errors(self._path):
            self._file.close()

    def add_step(self, report: StepReport) -> None:
        self._add(
            event="step",
            step=report.step,
            loss=round(report.loss, 6) if math.isfinite(report.loss) else None,
            gaussians=report.gaussians,
            not_finite=report.not_finite,
            seconds=round(report.seconds, 3),
        )
        if report.scores:
            self.add_scores(report.step, report.scores)

    def add_scores(self, step: int, scores: Mapping[str, Any]) -> None:
        if self._last != ("eval", step):
            self._add(event="eval", step=step, psnr=scores["psnr"], ssim=scores["ssim"])

    def series(self, key: str) -> list[tuple[int, float]]:
        return [(e["step"], e[key]) for _, e in _entries(self._path) if e.get(key) is not None]

    def _add(self, **entry: object) -> None:
        self._last = entry["event"], entry["step"]
        with named_errors(self._path):
            self._file.write(json.dumps(entry) + "\n")


def _entries(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its bytes, as far as they are whole: a crash or a full disk may cut one short."""
    with path.open("rb") as file:
        for line in file:
            try:
                entry = json.loads(line)
                if not (line.endswith(b"\n") and entry["step"] > 0):
                    return
            except (ValueError, LookupError, TypeError):
                return
            yield len(line), entry
