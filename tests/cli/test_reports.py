"""A paper's table from `train --eval` and `eval`, and TensorBoard's log."""

import json

import pytest

from tests.cli.running import splatwise
from tests.evaluation.vgg import save_vgg
from tests.support import require


def read(path):
    return json.loads(path.read_text())


@pytest.mark.slow
def test_both_commands_give_the_same_table(capture, tmp_path, capsys):
    run, weights = tmp_path / "run", ["--lpips-weights", save_vgg(tmp_path)]
    training = "--steps", 10, "--eval", "--lpips", "standard"
    assert splatwise("train", capture, "-o", run, *training, *weights) == 0
    ours = read(run / "metrics.json")
    assert f"LPIPS {ours['lpips']:.3f}" in capsys.readouterr().out
    table = {name.upper(): ours[name] for name in ("ssim", "psnr", "lpips")}
    assert read(run / "results.json") == {"ours_10": table}
    each = {view["name"]: view["lpips"] for view in ours["views"]}
    assert read(run / "per_view.json")["ours_10"]["LPIPS"] == each

    for name in ("standard", "inria"):
        flags = "-o", tmp_path / name, "--lpips", name, *weights
        assert splatwise("eval", run / "splats.ply", capture, *flags) == 0
    assert read(tmp_path / "standard/results.json")["ours"] == pytest.approx(table)
    assert read(tmp_path / "inria/results.json")["ours"]["LPIPS"] != pytest.approx(ours["lpips"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lpips", "inria"], "no effect without --eval"),
        (["--eval", "--lpips-weights", "."], "no effect without --lpips"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(capture, tmp_path, capsys, flags, message):
    assert splatwise("train", capture, "-o", tmp_path / "run", *flags) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_tensorboard_gets_curves_and_pictures_and_changes_nothing(capture, tmp_path):
    reader = require("tensorboard.backend.event_processing.event_accumulator")
    command, model = ("train", capture, "-o", tmp_path, "--steps", 20, "--eval"), "splats.ply"
    assert splatwise(*command, "--tensorboard") == 0
    events = reader.EventAccumulator(str(tmp_path / "tensorboard"), {"images": 0}).Reload()
    assert [x.step for x in events.Scalars("train/loss")] == [10, 20]
    psnr = read(tmp_path / "metrics.json")["psnr"]
    assert events.Scalars("held_out/psnr")[-1].value == pytest.approx(psnr)
    assert [(x.step, x.width) for x in events.Images("render")] == [
        (n, 32) for n in range(2, 21, 2)
    ]
    assert len(events.Images("photo")) == 1

    logged, earlier = (tmp_path / model).read_bytes(), [*tmp_path.glob("tensorboard/*")]
    assert splatwise(*command, "--overwrite", "--tensorboard") == 0
    (later,) = tmp_path.glob("tensorboard/*")
    assert later not in earlier
    assert splatwise(*command, "--overwrite") == 0
    assert (tmp_path / model).read_bytes() == logged
    assert not list(tmp_path.glob("tensorboard/*"))
