"""A chart of a run's loss and PSNR against its steps."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from splatwise.core.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Series = Sequence[tuple[int, float]]  # (step, value)

_PANEL_INCHES = 5.6, 3.6  # at 100 pixels to the inch
_LINE, _FAINT = "#1f63b5", "#c9dcf2"
_SMOOTHED_POINTS = 50
_STYLE = {"axes.grid": True, "grid.color": "#e6e6e6", "axes.titlelocation": "left"}


def write_plot(path: Path, losses: Series, psnrs: Series, steps: int) -> None:
    """A PNG of the loss of each step with its local mean, and beside it any held-out PSNR."""
    # A notebook exports its own back end, and matplotlib does not import where that is missing.
    os.environ["MPLBACKEND"] = "agg"
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]):
        (width, height), count = _PANEL_INCHES, 2 if psnrs else 1
        figure = Figure((count * width, height), layout="constrained")
        panels = figure.subplots(1, count, squeeze=False)[0]
        _plot_losses(panels[0], losses)
        if psnrs:
            panels[1].set_title(f"Held-out PSNR, ending at {psnrs[-1][1]:.2f} dB")
            panels[1].plot(*np.array(psnrs).T, "o-", color=_LINE, clip_on=False)
        for panel in panels:
            panel.set(xlabel="step", xlim=(0, steps))
            panel.locator_params("x", integer=True, nbins=6)
        with atomic_write(path) as file:
            figure.savefig(file, format="png")


def _plot_losses(panel: "Axes", losses: Series) -> None:
    panel.set_title("Training loss")
    if losses:
        points = np.array(losses)
        chunks = np.array_split(points, min(_SMOOTHED_POINTS, len(points)))
        means = np.array([chunk.mean(axis=0) for chunk in chunks])
        panel.plot(*points.T, color=_FAINT, linewidth=1)
        panel.plot(*means.T, color=_LINE)
    panel.set_ylim(bottom=0)
