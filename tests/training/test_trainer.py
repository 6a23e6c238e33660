"""The trainer on a tiny ray-traced capture."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

from splatwise import InputError, TrainConfig, Trainer, load_capture
from splatwise.core.activations import sigmoid
from splatwise.evaluation.metrics import psnr
from splatwise.evaluation.splits import hold_out
from tests.captures.builders import save_transforms
from tests.training.captures import same_bits, save_tiny_capture

CONFIG = TrainConfig(steps=80, eval=True)  # long enough for some rounds of growth


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return load_capture(save_tiny_capture(tmp_path_factory.mktemp("capture")))


@pytest.fixture(scope="module")
def trained(capture):
    trainer = Trainer(capture, CONFIG)
    trainer.train()
    return trainer


def test_training_grows_the_model_and_improves_held_out_views(capture, trained):
    before, after = Trainer(capture, CONFIG).evaluate(), trained.evaluate()
    assert after["psnr"] > before["psnr"] + 2
    assert after["ssim"] > before["ssim"]
    assert trained.num_gaussians > len(capture.points)
    assert trained.splats().shN[:, -1].any()  # the last band was reached


def test_one_seed_gives_one_model_whatever_the_cache_or_global_generator(capture, trained):
    with torch.random.fork_rng():
        before = torch.manual_seed(123).get_state()
        again = Trainer(capture, replace(CONFIG, photo_cache_mb=0.005))  # two photos of eight
        held = []
        assert same_bits(again.train(lambda _: held.append(again._photos.held)), trained.splats())
        assert torch.equal(torch.get_rng_state(), before)
    assert 0 < max(held) <= 5000


def test_a_callback_hears_of_each_step_and_scoring_leaves_the_run_alone(capture, trained):
    reports = []
    trainer = Trainer(capture, replace(CONFIG, eval_steps=(30, 80)))
    assert same_bits(trainer.train(reports.append), trained.splats())
    assert [report.step for report in reports] == list(range(1, 81))
    assert [report.step for report in reports if report.scores] == [30, 80]
    assert reports[-1].scores == trained.evaluate()
    assert reports[-1].gaussians == trained.num_gaussians
    with pytest.raises(ValueError, match="All 80 steps"):
        trainer.step()


def test_what_masks_hide_changes_neither_the_model_nor_its_scores(tmp_path):
    capture = load_capture(save_tiny_capture(tmp_path))
    mask = Image.new("L", (32, 24), 255)
    mask.paste(0, (0, 0, 26, 24))
    (tmp_path / "masks").mkdir()
    for view in capture.views:
        mask.save(tmp_path / "masks" / f"{view.name}.png")

    def run():
        trainer = Trainer(capture, TrainConfig(steps=5, eval=True, masks=tmp_path / "masks"))
        return trainer.train(), trainer.evaluate()

    clean, clean_scores = run()
    for view in capture.views:
        with Image.open(view.path) as photo:
            photo.paste("red", (0, 0, 4, 24))
            photo.save(view.path)
    painted, painted_scores = run()
    assert same_bits(painted, clean)
    assert painted_scores == clean_scores


def test_a_wholly_masked_photo_has_no_score_and_all_of_them_are_an_error(capture, tmp_path):
    def masking(*hidden):
        for index, view in enumerate(capture.views):
            Image.new("1", (32, 24), index not in hidden).save(tmp_path / view.name)
        return Trainer(capture, replace(CONFIG, masks=tmp_path))

    (score,) = (scores := masking(0).evaluate())["views"]
    assert (score["name"], score["psnr"]) == (capture.views[8].name, scores["psnr"])
    with pytest.raises(InputError, match="nothing to score"):
        masking(0, 8).evaluate()
    with pytest.raises(InputError, match="all black"):
        masking(*range(10))


def test_the_seed_and_antialiasing_are_honoured(capture):
    plain, *others = (
        Trainer(capture, TrainConfig(steps=2, **change)).train()
        for change in ({}, {"seed": 1}, {"antialiased": True})
    )
    assert not any(same_bits(plain, other) for other in others)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_units_do_not_matter(capture, trained, factor):
    def scaled(view):
        viewmat = view.camera.viewmat.clone()
        viewmat[:3, 3] *= factor
        return replace(view, camera=replace(view.camera, viewmat=viewmat))

    views, origin = tuple(map(scaled, capture.views)), (5e5, 5.4e6, 10.0)
    trainer = Trainer(
        replace(capture, views=views, points=capture.points * factor, origin=origin), CONFIG
    )
    splats = trainer.train()
    assert trainer.evaluate()["psnr"] == pytest.approx(trained.evaluate()["psnr"], abs=0.2)
    spread = trained.splats().means.std().item() * factor
    assert splats.means.std().item() == pytest.approx(spread, rel=0.05)
    assert splats.origin == origin


def test_opacities_do_not_depend_on_the_thread_count(set_threads):
    logits = torch.randn(200_003, generator=torch.Generator().manual_seed(0)) * 3
    logits[:2] = torch.tensor([-torch.inf, torch.inf])
    logits.requires_grad_()
    results = []
    for threads in (1, 3):
        set_threads(threads)
        opacities = sigmoid(logits)
        results.append((opacities, *torch.autograd.grad(opacities.sum(), logits)))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(results[0][0], logits.sigmoid())


def test_every_eighth_photo_by_name_is_held_out(capture):
    training, held_out = hold_out(replace(capture, views=capture.views[::-1]))
    assert held_out == [capture.views[0], capture.views[8]]
    assert training == [*capture.views[1:8], capture.views[9]]
    with pytest.raises(InputError, match="2 photos"):
        hold_out(replace(capture, views=capture.views[:1]))


def test_a_point_cloud_takes_the_place_of_the_captures_points(tmp_path):
    whole = load_capture(save_transforms(tmp_path))
    sparse = replace(whole, points=whole.points[:5], colors=whole.colors[:5])
    trainer = Trainer(sparse, TrainConfig(init=tmp_path / "points.ply"))
    assert same_bits(trainer.splats(), Trainer(whole).splats())
    assert trainer.plan == Trainer(whole).plan


def test_a_lone_camera_takes_its_scale_from_the_points(capture):
    lone = replace(capture, views=capture.views[:1])
    assert 0.1 < Trainer(lone).plan.scene_scale / Trainer(capture).plan.scene_scale < 1


def test_psnr():
    black = torch.zeros(4, 5, 3)
    assert psnr(black + 0.1, black).item() == pytest.approx(20)
    with pytest.raises(ValueError, match=r"\[4, 5, 1\]"):
        psnr(black, black[..., :1])
    with pytest.raises(TypeError, match="uint8"):
        psnr(black, black.byte())
