"""Runs that release 0.1 began, on a capture that is now read otherwise.

`kept/revision_1` has a stray camera, a mask, lists of test photos, Display P3 photos, and a cloud
under a name that the release did not know. Never write its checkpoints anew. They came from
`TrainConfig(steps=12, max_gaussians=8, eval=True, sh_degree=0)`: one after 6 steps on the folder,
and one at the start on its transforms.json.
"""

from pathlib import Path

import pytest

from splatwise import Trainer, load_capture

KEPT = Path(__file__).parent / "kept" / "revision_1"

pytestmark = pytest.mark.filterwarnings("ignore:.*(lie far from|begun by an earlier release)")


@pytest.mark.parametrize(
    ("source", "checkpoint", "losses", "psnr"),  # as those runs went on
    [
        ("", "colmap.npz", [0.52334, 0.517699, 0.381544, 0.544844, 0.507188, 0.544844], 7.4074),
        (
            "transforms.json",
            "transforms.npz",
            [0.423, 0.430756, 0.465281, 0.223322, 0.337753, 0.331748],
            11.0914,
        ),
    ],
)
def test_it_resumes_as_it_began_also_from_a_later_checkpoint(
    tmp_path, source, checkpoint, losses, psnr
):
    capture = load_capture(KEPT / source)
    with pytest.warns(UserWarning, match="begun by an earlier release"):
        trainer = Trainer(capture, resume=KEPT / checkpoint)
    got = [trainer.step() for _ in range(3)]
    trainer.save(tmp_path / "later.npz")
    trainer = Trainer(capture, resume=tmp_path / "later.npz")
    assert got + [trainer.step() for _ in range(3)] == pytest.approx(losses, rel=1e-4)
    assert list(trainer.cameras()) == [f"{index}.png" for index in range(1, 6)]
    assert trainer.plan.scene_scale == pytest.approx(366.7, abs=0.01)
    (score,) = trainer.evaluate()["views"]
    assert (score["name"], score["psnr"]) == ("0.png", pytest.approx(psnr, abs=0.01))


def test_a_new_run_reads_the_same_capture_as_of_today():
    with pytest.warns(UserWarning, match="masking 1 photos|have no mask"):
        trainer = Trainer(load_capture(KEPT))
    assert list(trainer.cameras()) == ["0.png", "1.png", "2.png", "4.png"]
    assert trainer.plan.scene_scale < 10
