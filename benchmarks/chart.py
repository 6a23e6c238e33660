"""Draw docs/quality.svg from the table of training runs in docs/performance.md."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"\| `(\w+)` \| (?:`--quality (\w+)` )?\|.* ([\d.]+) dB \| (\d+) s \|")
# The scores that the page gives for comparison. The paper's is raised by the 0.2 dB that it names.
OTHERS = {
    "fox": (31.6, "gsplat, 7,000 steps"),
    "bonsai": (29.0, "gsplat, 7,000 steps"),
    "lego": (35.98, "3DGS paper, 30,000 steps"),
}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 10,
    "axes.titlelocation": "left",
}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False}


def main() -> None:
    runs = defaultdict(list)
    for capture, quality, psnr, seconds in ROW.findall((DOCS / "performance.md").read_text()):
        runs[capture].append((int(seconds), float(psnr), quality or "default"))
    with rc_context(STYLE):
        figure = Figure((9, 2.9), layout="constrained")
        for panel, (capture, (level, name)) in zip(
            figure.subplots(1, len(OTHERS)), OTHERS.items(), strict=True
        ):
            times, scores, qualities = zip(*runs[capture], strict=True)
            panel.axhline(level, color="grey", linestyle="--", linewidth=1)
            panel.text(1, level - 0.06, name, color="grey", ha="right", va="top", fontsize=9,
                       transform=panel.get_yaxis_transform())  # fmt: skip
            panel.plot(times, scores, "o-", color="#1f63b5")
            for quality, *point in zip(qualities, times, scores, strict=True):
                panel.annotate(quality, (point[0], point[1]), (0, 7), textcoords="offset points",
                               ha="right")  # fmt: skip
            panel.set(title=capture, xscale="log", xlabel="seconds on two cores")
            panel.set_xticks(times, map(str, times))
            panel.minorticks_off()
            panel.margins(0.2)
        figure.axes[0].set_ylabel("held-out PSNR, dB")
        figure.savefig(DOCS / "quality.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
