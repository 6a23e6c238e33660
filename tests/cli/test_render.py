"""`splatwise render`."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splatwise import load_capture
from splatwise.core.splats import splats_from_points
from splatwise.formats import save
from splatwise.rendering.frames import FrameRenderer
from tests.cli.running import contents, splatwise
from tests.support import require
from tests.training.captures import save_tiny_capture
from tests.viewer.models import FROM_MINUS_Y, globe


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "globe.ply"
    save(path, replace(globe(300), staging=FROM_MINUS_Y, origin=(5e5, 5.4e6, 100.0)))
    return path


def frames_in(folder):
    return np.stack([np.array(Image.open(path), int) for path in sorted(folder.iterdir())])


def test_an_orbit_starts_upright_at_the_recorded_view(model, tmp_path):
    flags = ["--frames", 4, "--width", 40, "--background", 1, 1, 0]
    assert splatwise("render", model, "-o", tmp_path, *flags) == 0
    frames = frames_in(tmp_path)
    assert frames.shape == (4, 30, 40, 3)
    sides = [[128, 0, 128], [255, 128, 128], [128, 255, 128], [0, 128, 128]]
    np.testing.assert_allclose(frames[:, 15, 20], sides, atol=20)
    assert (frames[:, 8, 20, 2] > frames[:, 22, 20, 2] + 80).all()
    assert (frames[:, 0, 0] == [255, 255, 0]).all()


def test_earlier_frames_go_only_when_asked(model, tmp_path):
    command = ["render", model, "-o", tmp_path, "--width", 21, "--height", 16]
    assert splatwise(*command, "--frames", 3) == 0
    first = contents(tmp_path)
    assert splatwise(*command, "--frames", 2) == 1
    assert contents(tmp_path) == first
    assert splatwise(*command, "--frames", 2, "--up=-x", "--overwrite") == 0
    frames = frames_in(tmp_path)
    assert frames.shape == (2, 16, 21, 3)
    assert (frames[:, 4, 10, 0] + 80 < frames[:, 12, 10, 0]).all()


def test_a_path_runs_from_the_first_photo_to_the_last(tmp_path):
    capture = load_capture(save_tiny_capture(tmp_path / "capture"))
    splats = splats_from_points(capture.points, capture.colors, opacity=0.9)
    save(tmp_path / "model.ply", replace(splats, means=splats.means - 2, origin=(2.0, 2.0, 2.0)))
    flags = ["--capture", tmp_path / "capture", "-o", tmp_path / "out", "--frames", 5]
    assert splatwise("render", tmp_path / "model.ply", *flags) == 0
    frames = frames_in(tmp_path / "out")
    for end in (0, -1):
        want = FrameRenderer(splats, 3).draw(capture.views[end].camera)
        assert np.abs(frames[end] - want).mean() < 1 < want.std()


def test_an_mp4_holds_the_same_frames(model, tmp_path):
    av, video = require("av"), tmp_path / "new" / "my [film].MP4"
    flags = ["--frames", 5, "--height", 100, "--background", 0, 0.8, 0.1]
    assert splatwise("render", model, "-o", video, "--fps", 12, *flags) == 0
    assert splatwise("render", model, "-o", tmp_path / "frames", "--width", 134, *flags) == 0
    with av.open(video) as file:
        (stream,) = file.streams
        assert (stream.name, stream.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 12)
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(stream)])
    assert np.abs(frames - frames_in(tmp_path / "frames")).mean() < 3

    before = video.read_bytes()
    assert splatwise("render", model, "-o", video, *flags) == 1
    assert video.read_bytes() == before
    assert splatwise("render", model, "-o", video, *flags, "--overwrite") == 0
    assert video.read_bytes() != before


def test_an_interrupted_mp4_leaves_nothing(model, tmp_path, monkeypatch):
    def draw(*_, **__):
        if not frames:
            raise KeyboardInterrupt
        return frames.pop()

    require("av")
    frames = [np.zeros((30, 40, 3), np.uint8)] * 3
    monkeypatch.setattr(FrameRenderer, "draw", draw)
    assert splatwise("render", model, "-o", tmp_path / "film.mp4", "--width", 40) == 130
    assert not any(tmp_path.iterdir())


def test_an_mp4_of_odd_size_is_refused(model, tmp_path, capsys):
    require("av")
    assert splatwise("render", model, "-o", tmp_path / "film.mp4", "--height", 75) == 1
    assert "must be even, not 75" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("logit", "flags", "cause"),
    [(-20, [], "has no visible Gaussians"), (0, ["--antialiased"], "is a 2DGS model")],
)
def test_a_model_that_cannot_be_drawn_is_named(tmp_path, capsys, logit, flags, cause):
    splats = globe(10, flat=True)
    splats.opacity_logits.fill_(logit)
    save(tmp_path / "model.ply", splats)
    assert splatwise("render", tmp_path / "model.ply", "-o", tmp_path / "out", *flags) == 1
    assert f"model.ply {cause}" in capsys.readouterr().err
