"""Flawed captures of the demo scene, and the settings that mend them."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from splatwise import render
from splatwise.training.appearance.matting import Matting
from splatwise.training.held_out import evaluate
from tests.harness import assert_identical
from tests.scenes import Dice
from tests.training.courses import Course, cut_out, tiny_capture

RUN = {"steps": 300, "max_gaussians": 700, "sh_degree": 0}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return tiny_capture(tmp_path_factory.mktemp("capture"), views=12, size=(48, 36), points=500)


@pytest.fixture(scope="module")
def clean(capture):
    return Course(capture, **RUN).run()


@pytest.mark.slow
def test_exposure_compensation_recovers_altered_exposures(capture, clean):
    dice = Dice(0)
    logs = dice.uniform(-0.3, 0.3, 12, 1) + dice.uniform(-0.1, 0.1, 12, 3)
    gains = (logs - logs.mean(0)).exp()

    def alter(index, photo):
        return (photo * gains[index]).round().clamp(max=255).byte()

    plain, mended = (Course(capture, alter, exposure=on, **RUN).run() for on in (False, True))
    # So coarse a model also explains some of each view's own shading by its gains.
    unaltered = Course(capture, exposure=True, **RUN).run().train_state.gains()
    errors = (mended.train_state.gains() / unaltered / gains).log()
    assert errors.square().mean().sqrt() < 0.2 * gains.log().std()
    assert mended.train_state.gains().log().mean(0).abs().max() < 1e-6
    assert mended.psnr() > max(clean.psnr() - 0.5, plain.psnr())


def reprojection_error(cameras, capture):
    """In pixels, of points triangulated from the true sightings: blind to moving the whole."""
    true, given = (
        torch.stack([camera.K @ camera.viewmat[:3] for camera in these]).double()
        for these in ([view.camera for view in capture.views], cameras)
    )

    def project(matrices, points):
        seen = torch.einsum("cij,pj->pci", matrices, points)
        return seen[..., :2] / seen[..., 2:]

    sightings = project(true, torch.nn.functional.pad(capture.points.double(), (0, 1), value=1))
    planes = (sightings[..., None] * given[:, 2:] - given[:, :2]).flatten(1, 2)
    points = torch.linalg.svd(planes, full_matrices=False).Vh[:, -1]
    return (project(given, points) - sightings).norm(dim=-1).mean()


@pytest.mark.slow
def test_pose_refinement_recovers_perturbed_poses(capture, clean):
    def perturbed(view, twist):
        twist[:3, :3] = (twist[:3, :3] - twist[:3, :3].T) / 2
        twist[:3, 3] *= 2
        twist[3] = 0
        viewmat = torch.linalg.matrix_exp(twist) @ view.camera.viewmat
        return replace(view, camera=replace(view.camera, viewmat=viewmat))

    twists = 0.02 * Dice(0).normal(12, 4, 4)
    shaken = replace(capture, views=tuple(map(perturbed, capture.views, twists - twists.mean(0))))
    plain, mended = (Course(shaken, refine_poses=on, **RUN).run() for on in (False, True))
    before, after = (reprojection_error(x.train_state.cameras(), capture) for x in (plain, mended))
    refined = [
        replace(v, camera=c)
        for v, c in zip(shaken.views, mended.train_state.cameras(), strict=True)
    ]
    assert before > 1
    assert after < before / 3
    assert mended.psnr(refined) > max(clean.psnr() - 1, plain.psnr() + 1)


def painted(color, masked):
    """A square in the same place in every photo, like a finger on the lens."""

    def alter(index, photo):
        photo = torch.cat([photo, torch.full_like(photo[..., :1], 255)], -1)
        height, width = photo.shape[:2]
        square = slice(height // 2, 5 * height // 6), slice(width // 8, 3 * width // 8)
        photo[square] = torch.tensor([*color, 0], dtype=torch.uint8)
        return photo if masked else photo[..., :3]

    return alter


def tint(course):
    """How much more magenta the renders are than the scene, where the square was."""
    splats, excess = course.train_state.splats(), 0
    for view in course.views:
        image = render(splats, view.camera, planes=["color"]).color
        red, green, blue = (image - view.photo() / 255)[18:30, 6:18].mean((0, 1))
        excess += (red + blue) / 2 - green
    return abs(excess) / len(course.views)


def test_masks_remove_a_painted_in_distractor(capture, clean):
    plain = Course(capture, painted((255, 0, 255), masked=False), **RUN).run()
    magenta, green = (
        Course(capture, painted(color, masked=True), masked=True, **RUN).run()
        for color in [(255, 0, 255), (0, 255, 0)]
    )
    assert_identical(magenta.arrays(), green.arrays())
    assert tint(magenta) < tint(plain) / 5
    assert magenta.psnr() > max(clean.psnr() - 1.5, plain.psnr())


@pytest.mark.parametrize(
    "settings",
    [
        {"background": "random", "exposure": True},
        {"background": (1.0, 0.0, 1.0), "masked": True, "mask_mode": "transparent"},
    ],
    ids=["random", "chosen"],
)
def test_transparent_pixels_stay_empty_and_the_rest_turns_solid(capture, settings):
    course, view = Course(capture, cut_out, **settings, **RUN).run(), capture.views[0]
    splats, scale = course.train_state.splats(), course.plan.scene_scale
    through = 1 - render(splats, view.camera, planes=["alpha"], scene_scale=scale).alpha
    solid = view.photo().any(-1).bool()
    assert through[~solid].mean() > 0.9
    assert through[solid].mean() < 0.1


def test_scores_follow_the_background_and_the_masks(capture, clean):
    splats, views = clean.train_state.splats(), capture.views[1:2]

    def score(alter, splats=splats, **settings):
        with patch.object(Matting, "decode", lambda _, view: alter(1, view.photo()).numpy()):
            return evaluate(splats, views, Matting(**settings), scene_scale=1.0)["psnr"]

    assert score(cut_out, background="random") == score(lambda _, photo: photo)
    nothing = replace(splats, opacity_logits=splats.opacity_logits - 100)
    clear = torch.zeros(36, 48, 4, dtype=torch.uint8)
    assert score(lambda *_: clear, nothing, background=(0.2, 0.9, 0.4)) == 100

    grey = torch.full((36, 48, 4), 255, dtype=torch.uint8)
    grey[..., :3], grey[:20] = 51, torch.tensor([255, 0, 255, 0], dtype=torch.uint8)
    assert score(lambda *_: grey, nothing, masks={views[0]: Path("unread")}) == pytest.approx(
        13.979, abs=1e-3
    )
