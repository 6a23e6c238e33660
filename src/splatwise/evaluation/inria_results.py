"""Scores in the two files that Inria's `metrics.py` writes, which papers' scripts collect."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from splatwise.core.output import write_json

FILES = "results.json", "per_view.json"


def write_inria_results(folder: Path, scores: Mapping[str, Any], method: str) -> None:
    names = [name for name in ("ssim", "psnr", "lpips") if name in scores]
    means = {name.upper(): scores[name] for name in names}
    each = {name.upper(): {view["name"]: view[name] for view in scores["views"]} for name in names}
    for file, table in zip(FILES, (means, each), strict=True):
        write_json(folder / file, {method: table})
