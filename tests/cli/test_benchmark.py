import json
import shutil
import signal

import numpy as np
import pytest
from PIL import Image

from splatwise import load_capture
from splatwise.evaluation.protocols import PROTOCOLS
from tests.cli.running import contents, during_step, splatwise


def write_blender_scene(folder, capture):
    """The capture's photos with a transparent top half: two to test on, and the rest to train."""
    views = load_capture(capture).views
    for split, some in (("test", views[:2]), ("train", views[2:])):
        (folder / split).mkdir(parents=True)
        frames = []
        for number, view in enumerate(some):
            pixels = view.photo(alpha=True).numpy()
            pixels[:12, :, 3] = 0
            Image.fromarray(pixels).save(folder / split / f"r_{number}.png")
            pose = view.camera.camtoworld.numpy() @ np.diag([1, -1, -1, 1])
            frames.append({"file_path": f"./{split}/r_{number}", "transform_matrix": pose.tolist()})
        angle = 2 * np.arctan(16 / views[0].camera.K[0, 0].item())
        table = {"camera_angle_x": angle, "frames": frames}
        (folder / f"transforms_{split}.json").write_text(json.dumps(table))


@pytest.fixture
def dataset(tmp_path, capture):
    root = tmp_path / "datasets"
    write_blender_scene(root / "nerf_synthetic/lego", capture)
    for name in ("360/room", "tandt/truck", "tandt/train"):
        shutil.copytree(capture, root / name)
    (halved := root / "360/room/images_2").mkdir()
    for path in (capture / "images").iterdir():
        Image.new("RGB", (16, 12), "green").save(halved / path.name)
    return root


@pytest.fixture
def run(tmp_path):
    (config := tmp_path / "short.toml").write_text("steps = 6\nmax_gaussians = 300\n")
    return lambda dataset, out, *flags: splatwise(
        "benchmark", dataset, "-o", tmp_path / out, "--config", config, *flags
    )


def photo_of(scene):
    beside_render = np.array(Image.open(min((scene / "eval").iterdir())).convert("RGB"))
    return beside_render[:, : beside_render.shape[1] // 2]


def test_each_scene_follows_its_protocol(dataset, run, tmp_path, capsys):
    assert run(dataset, "out") == 0
    out, table = tmp_path / "out", capsys.readouterr().out
    assert (photo_of(out / "lego")[:12] == 255).all()
    assert photo_of(out / "truck").shape == (24, 32, 3)
    assert photo_of(out / "room").shape == (12, 16, 3)
    assert np.allclose(photo_of(out / "room"), (0, 128, 0), atol=2)

    assert table == (out / "benchmark.md").read_text()
    cells = [[x.strip() for x in line.split("|")[1:-1]] for line in table.splitlines()[2:7]]
    rows = {name: figures for name, *figures in cells}
    assert list(rows) == ["lego", "room", "truck", "train", "Tanks and Temples, mean of 2"]
    psnr = json.loads((out / "lego/metrics.json").read_text())["psnr"]
    assert rows["lego"][:2] == [f"{psnr:.2f}", "35.78"]
    assert rows["Tanks and Temples, mean of 2"][1] == "23.14"
    assert "lego was scored on 2 photos, and in the paper on 200." in table


def test_it_goes_on_after_an_interruption(dataset, run, tmp_path, monkeypatch, capsys):
    assert run(dataset / "tandt", "unbroken") == 0
    assert run(dataset / "tandt/truck", "out") == 0
    finished = contents(tmp_path / "out/truck")
    during_step(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGINT))
    assert run(dataset / "tandt", "out") == 130
    capsys.readouterr()

    assert run(dataset / "tandt", "out") == 0
    assert "Resuming after 3 of 6 steps" in capsys.readouterr().err
    assert contents(tmp_path / "out/truck") == finished
    models = [(tmp_path / x / "train/splats.ply").read_bytes() for x in ("out", "unbroken")]
    assert models[0] == models[1]


def test_runs_with_other_settings_are_not_mixed_in(dataset, run, capsys):
    assert run(dataset / "tandt/truck", "out") == 0
    assert run(dataset / "tandt/truck", "out", "--quality", "best") == 1
    assert "quality was standard, not best" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: shutil.rmtree(root / "360/room/images_2"), "has no images_2"),
        (lambda root: shutil.copytree(root / "tandt/truck", root / "Truck"), "are both truck"),
        (lambda root: [shutil.rmtree(x) for x in [*root.iterdir()]], "holds no scene of NeRF"),
        (lambda root: (root / "../short.toml").write_text("max_size = 9"), "sets max_size"),
    ],
)
def test_refusals_come_before_any_training(dataset, run, tmp_path, capsys, spoil, message):
    spoil(dataset)
    assert run(dataset, "out") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("NeRF-synthetic", 33.32),
        ("Mip-NeRF 360", 27.21),
        ("Tanks and Temples", 23.14),
        ("Deep Blending", 29.41),
    ],
)
def test_the_scenes_figures_add_up_to_the_papers_means(name, mean):
    scores = [x.psnr for x in PROTOCOLS.values() if x.dataset == name]
    assert np.mean(scores) == pytest.approx(mean, abs=0.01)
