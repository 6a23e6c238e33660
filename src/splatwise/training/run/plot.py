"""A picture of a run's loss and PSNR against its steps."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Series = Sequence[tuple[int, float]]

# In pixels of the drawing, which is then halved to smooth its lines.
_WIDTH, _HEIGHT = 1120, 720
_LEFT, _TOP, _RIGHT, _BOTTOM = 130, 90, 1060, 610
_INK, _GRID, _LINE, _FAINT = "#333333", "#e6e6e6", "#1f63b5", "#c9dcf2"
_SMOOTHED_POINTS = 50


def plot_run(losses: Series, psnrs: Series, steps: int) -> Image.Image:
    """The loss of each step with its local mean, and beside it any held-out PSNR."""
    picture = Image.new("RGB", (_WIDTH // 2 * (2 if psnrs else 1), _HEIGHT // 2), "white")
    if losses:
        points = np.array(losses)
        chunks = np.array_split(points, min(_SMOOTHED_POINTS, len(points)))
        means = np.array([chunk.mean(axis=0) for chunk in chunks])
        panel = _Panel("Training loss", steps, 0, points[:, 1].max())
        panel.line(points, _FAINT, 2)
        panel.line(means, _LINE, 4)
        picture.paste(panel.image.reduce(2))
    if psnrs:
        points = np.array(psnrs)
        title = f"Held-out PSNR, ending at {points[-1, 1]:.2f} dB"
        panel = _Panel(title, steps, points[:, 1].min() - 0.5, points[:, 1].max() + 0.5)
        panel.line(points, _LINE, 4)
        panel.dots(points)
        picture.paste(panel.image.reduce(2), (_WIDTH // 2, 0))
    return picture


class _Panel:
    def __init__(self, title: str, steps: int, low: float, high: float) -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        self._draw = draw = ImageDraw.Draw(self.image)
        font = ImageFont.load_default(26)
        gap = _round_gap(high - low or 1.0)
        first, last = math.floor(low / gap), math.floor(high / gap) + 1
        self._steps, self._low, self._high = steps, first * gap, last * gap

        for level in gap * np.arange(first, last + 1):
            _, y = self._place(0, level)
            draw.line([(_LEFT, y), (_RIGHT, y)], _GRID, 2)
            draw.text((_LEFT - 16, y), f"{level:g}", _INK, font, "rm")
        for step in range(0, steps + 1, math.ceil(_round_gap(steps))):
            x, _ = self._place(step, 0)
            draw.line([(x, _BOTTOM), (x, _BOTTOM + 10)], _INK, 2)
            draw.text((x, _BOTTOM + 20), f"{step:,}", _INK, font, "mt")
        draw.line([(_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], _INK, 2)
        draw.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 62), "step", _INK, font, "mt")
        draw.text((_LEFT, _TOP - 30), title, _INK, ImageFont.load_default(32), "ls")

    def line(self, points: NDArray[np.float64], color: str, width: int) -> None:
        self._draw.line([self._place(*point) for point in points.tolist()], color, width)

    def dots(self, points: NDArray[np.float64]) -> None:
        for x, y in (self._place(*point) for point in points.tolist()):
            self._draw.ellipse([x - 8, y - 8, x + 8, y + 8], _LINE)

    def _place(self, step: float, value: float) -> tuple[float, float]:
        up = (value - self._low) / (self._high - self._low)
        return _LEFT + (_RIGHT - _LEFT) * step / self._steps, _BOTTOM - (_BOTTOM - _TOP) * up


def _round_gap(span: float) -> float:
    """1, 2 or 5 times a power of ten, such that `span` holds at most six."""
    unit = math.pow(10, math.floor(math.log10(span / 6)))
    return next(unit * factor for factor in (1, 2, 5, 10) if span <= 6.001 * unit * factor)
