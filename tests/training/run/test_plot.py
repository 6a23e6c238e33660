import numpy as np
import pytest
from PIL import Image

from splatwise.training.run.plot import write_plot

LOSSES = [(step, 1 / step) for step in range(1, 101)]


@pytest.mark.parametrize(
    ("losses", "psnrs", "curves"),
    [(LOSSES, [], [True]), (LOSSES, [(50, 20.0), (100, 25.0)], [True, True]), ([], [], [False])],
)
def test_there_is_a_panel_for_the_loss_and_one_for_any_psnr(tmp_path, losses, psnrs, curves):
    write_plot(tmp_path / "plot.png", losses, psnrs, 100)
    with Image.open(tmp_path / "plot.png") as plot:
        assert plot.size == (560 * len(curves), 360)
        blue = (np.array(plot.convert("RGB")) == (0x1F, 0x63, 0xB5)).all(axis=-1)
    assert [panel.any() for panel in np.hsplit(blue, len(curves))] == curves
