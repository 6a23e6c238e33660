"""Scores on the standard scenes, as a Markdown table beside the published ones."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from splatwise.evaluation.protocols import PROTOCOLS

_COLUMNS = {
    "PSNR": "{:.2f}",
    "3DGS PSNR": "{:.2f}",
    "SSIM": "{:.3f}",
    "3DGS SSIM": "{:.3f}",
    "Gaussians": "{:,.0f}",
    "Seconds": "{:,.0f}",
}
_Figures = Sequence[float | None]  # one for each column


def benchmark_table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """From each scene's metrics.json, in the order of `PROTOCOLS`."""
    rows = [["Scene", *_COLUMNS]]
    for dataset, group in groupby(results, lambda name: PROTOCOLS[name].dataset):
        scenes = {name: _figures(name, results[name]) for name in group}
        rows += [[name, *_cells(figures)] for name, figures in scenes.items()]
        if len(scenes) > 1:
            whole = sum(x.dataset == dataset for x in PROTOCOLS.values())
            label = f"{dataset}, mean of {len(scenes)}" + f" of {whole}" * (len(scenes) < whole)
            rows.append([label, *_cells(_means(scenes.values()))])

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        f"| {' | '.join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |"
        for name, *cells in rows
    ]
    lines += ["", "3DGS: Kerbl et al. (2023), after 30,000 steps."]
    for name, metrics in results.items():
        if (scored := len(metrics["views"])) != (usual := PROTOCOLS[name].test_photos):
            lines.append(f"{name} was scored on {scored} photos, and in the paper on {usual}.")
    return "\n".join(lines) + "\n"


def _figures(name: str, metrics: Mapping[str, Any]) -> _Figures:
    paper = PROTOCOLS[name]
    scores = metrics["psnr"], paper.psnr, metrics["ssim"], paper.ssim
    return *scores, metrics["gaussians"], metrics["seconds"]


def _means(rows: Iterable[_Figures]) -> _Figures:
    return [None if None in column else fmean(column) for column in zip(*rows, strict=True)]


def _cells(figures: _Figures) -> list[str]:
    pairs = zip(_COLUMNS.values(), figures, strict=True)
    return ["" if figure is None else form.format(figure) for form, figure in pairs]
