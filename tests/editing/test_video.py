"""Which cameras a film goes through, and in what order."""

from dataclasses import replace

import pytest
import torch

from splatwise import load_capture
from splatwise.captures.staging import staging_of
from splatwise.editing.video import VideoSettings, render_video
from tests.training.captures import save_tiny_capture
from tests.viewer.models import globe


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return load_capture(save_tiny_capture(tmp_path_factory.mktemp("capture")))


def path_through(capture):
    video = render_video(globe(30), VideoSettings(frames=20), capture)
    return torch.stack([camera.viewmat for camera in video.cameras])


def test_numbers_in_names_go_by_their_value(capture):
    views = [replace(view, name=f"a ({3 * n}).png") for n, view in enumerate(capture.views)]
    renamed = replace(capture, views=tuple(sorted(views, key=lambda view: view.name)))
    torch.testing.assert_close(path_through(renamed), path_through(capture))


def test_a_far_camera_sets_neither_the_path_nor_the_opening_view(capture):
    first = capture.views[0]
    viewmat = first.camera.viewmat.clone()
    viewmat[2, 3] += 1e4  # backwards, so that it sees every point
    far = replace(first, name="far.png", camera=replace(first.camera, viewmat=viewmat))
    wider = replace(capture, views=(far, *capture.views))
    with pytest.warns(UserWarning, match="far.png"):
        torch.testing.assert_close(path_through(wider), path_through(capture))
    assert staging_of(wider).view == staging_of(capture).view
