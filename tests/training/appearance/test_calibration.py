"""Finding how photos differ before the first step, and evening them out."""

import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from splatwise import ImageModule, InputError, TrainConfig, Trainer
from splatwise.training.appearance.calibration import calibrate
from splatwise.training.appearance.matting import Matting
from splatwise.training.appearance.response import CONTRAST, Responses
from splatwise.training.run.folder import train_to_folder
from tests.training.appearance.flaws import flawed, log_gains, places, vignetted
from tests.training.captures import same_bits
from tests.training.courses import tiny_capture

VIEWS = 16
LOGS = log_gains(VIEWS)
SHORT = TrainConfig(steps=6, max_gaussians=200, sh_degree=0)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return tiny_capture(tmp_path_factory.mktemp("clean"), VIEWS, (96, 72), points=1500)


@pytest.fixture(scope="module")
def uneven(clean, tmp_path_factory):
    return flawed(clean, tmp_path_factory.mktemp("uneven"), lambda i, x: x * np.exp(LOGS[i]))


def calibrated(capture, matting=None):
    return calibrate(capture.views, capture.points, matting or Matting())


def test_gains_are_found_and_average_to_one(uneven):
    found = calibrated(uneven)
    logs = np.log(found.responses.gains)
    assert found.differ
    assert (logs - LOGS).std() < 0.15 * LOGS.std()
    assert np.abs(logs.mean(0)).max() < 0.005


def test_tone_curves_are_found(clean, tmp_path):
    powers = np.exp(log_gains(VIEWS, 0.3, 0)[:, 0])
    found = calibrated(flawed(clean, tmp_path, lambda i, x: 255 * (x / 255) ** powers[i]))
    assert found.differ
    assert np.corrcoef(found.responses.table[:, CONTRAST], powers)[0, 1] > 0.9


def test_vignetting_is_found_for_each_lens(clean, tmp_path):
    dark = flawed(clean, tmp_path, lambda _, x: vignetted(x, 0.5)[12:-12, 16:-16])
    zoomed = []
    for view in dark.views:
        K = view.camera.K.clone()
        K[:2, 2] -= K.new_tensor([16, 12])
        zoomed.append(replace(view, camera=replace(view.camera, K=K, width=64, height=48)))
    responses = calibrated(replace(clean, views=(*clean.views, *zoomed))).responses
    grey = np.full((48, 64, 3), 100, np.uint8)
    plain, lifted = (responses.evened(index, grey)[..., 0] for index in (0, VIEWS))
    assert lifted[0, 0] / lifted[24, 32] == pytest.approx(1 / (1 - 0.5 * 4 / 9), abs=0.1)
    assert plain[0, 0] / plain[24, 32] == pytest.approx(1, abs=0.1)


def test_like_photos_do_not_differ_nor_do_those_that_differ_only_in_part(clean, tmp_path):
    def glossy(index, levels):
        return np.where(places(levels)[0][..., None] < 0.42, levels * np.exp(LOGS[index]), levels)

    assert not calibrated(clean).differ
    assert not calibrated(flawed(clean, tmp_path, glossy)).differ


def test_masked_pixels_have_no_say(clean, tmp_path):
    def lit(index, levels):
        return np.where(places(levels)[0][..., None] < 0.6, levels * np.exp(LOGS[index]), levels)

    capture = flawed(clean, tmp_path / "photos", lit)
    masks = flawed(clean, tmp_path / "masks", lambda _, x: 255 * (places(x)[0] > 0.6))
    matting = Matting(masks={a: b.path for a, b in zip(capture.views, masks.views, strict=True)})
    assert calibrated(capture, matting).spread < 0.03 < calibrated(capture).spread


@pytest.mark.parametrize(("views", "shift"), [(1, 0), (VIEWS, 1e6)], ids=["one photo", "no point"])
def test_nothing_to_compare_is_said_if_it_was_asked_for(uneven, views, shift):
    lost = replace(uneven, views=uneven.views[:views], points=uneven.points + shift)
    assert not Trainer(lost, SHORT).corrects_colors
    with pytest.warns(UserWarning, match="appearance has no effect"):
        trainer = Trainer(lost, replace(SHORT, appearance="on"))
    assert {x for gains in trainer.gains().values() for x in gains} == {1}


def test_evening_keeps_alpha_black_and_clipped_white():
    table = np.array([[0] * 6, [0.4, 0.4, 0.4, 0, 0, 0], [-0.4, -0.4, -0.4, 0, 0, 0]], np.float32)
    photo = np.array([[[0, 0, 0, 0], [255] * 4, [150, 90, 30, 255], [90, 60, 0, 100]]], np.uint8)
    same, darker, brighter = (Responses(table).evened(index, photo)[0] for index in range(3))
    assert same.tolist() == photo[0].tolist()
    assert darker.tolist() == [[0, 0, 0, 0], [255] * 4, [101, 60, 20, 255], [60, 40, 0, 100]]
    assert brighter[2:].tolist() == [[224, 134, 45, 255], [100, 90, 0, 100]]


def test_it_is_used_where_photos_differ_unless_another_model_is_chosen(clean, uneven):
    def evens(capture, modules=(), **settings):
        trainer = Trainer(capture, replace(SHORT, **settings), modules=modules)
        return "Evening out the photos: brightness from" in trainer.describe()

    assert evens(uneven)
    assert evens(clean, appearance="on", exposure=True)
    assert not evens(clean)
    assert not evens(uneven, appearance="none")
    assert not evens(uneven, exposure=True)
    assert not evens(uneven, [ImageModule()])


def test_a_run_writes_the_gains_and_both_scores(uneven, tmp_path, monkeypatch):
    monkeypatch.setattr("splatwise.training.run.folder.load_capture", lambda *_, **__: uneven)
    config = replace(SHORT, eval=True)
    metrics = train_to_folder(tmp_path, tmp_path, config, watch=lambda *_: nullcontext(id))
    gains = json.loads((tmp_path / "exposures.json").read_text())
    logs = np.delete(LOGS, np.s_[::8], 0)
    assert np.log([*gains.values()]) == pytest.approx(logs - logs.mean(0), abs=0.08)
    assert metrics["fitted_psnr"] > metrics["psnr"]


def test_a_run_resumes_with_its_own_corrections_at_any_thread_count(uneven, tmp_path, set_threads):
    set_threads(1)
    first = Trainer(uneven, SHORT)
    first.step()
    first.save(tmp_path / "run.npz")
    whole = first.train()
    set_threads(3)
    assert same_bits(Trainer(uneven, SHORT).train(), whole)
    assert not same_bits(Trainer(uneven, replace(SHORT, appearance="none")).train(), whole)
    assert same_bits(Trainer(uneven, resume=tmp_path / "run.npz").train(), whole)


def test_a_run_that_began_without_goes_on_without(uneven, tmp_path):
    Trainer(uneven, SHORT).save(tmp_path / "run.npz")
    with np.load(tmp_path / "run.npz") as archive:
        arrays = dict(archive)
    table = arrays.pop("responses")
    np.savez(tmp_path / "earlier.npz", **arrays)
    assert not Trainer(uneven, resume=tmp_path / "earlier.npz").corrects_colors
    for damaged in (table[1:], table * np.nan, table + 9):
        np.savez(tmp_path / "damaged.npz", responses=damaged, **arrays)
        with pytest.raises(InputError, match=r"damaged.* its responses"):
            Trainer(uneven, resume=tmp_path / "damaged.npz")
