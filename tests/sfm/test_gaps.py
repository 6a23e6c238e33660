from contextlib import nullcontext

import pytest

from splatwise.captures.colmap import write_model
from splatwise.captures.footage import footage_in
from splatwise.core.errors import InputError
from splatwise.sfm import folder
from splatwise.sfm.gaps import Gaps, bridges
from splatwise.sfm.gathering import gather
from tests.captures.builders import small_model
from tests.cli.running import contents, splatwise
from tests.sfm.footage import pan, save_video
from tests.support import require


def silently(*_):
    return nullcontext(str)


def gathered(source, images, **options):
    require("cv2")
    options = {"longest": 1600, "frames": None, "progress": silently} | options
    return [x for names in gather(source, footage_in(source), {}, images, **options) for x in names]


def middles(spans):
    return [span[len(span) // 2] for span in spans]


def test_new_frames_are_densest_on_both_sides_of_a_border():
    numbers, posed = range(0, 64, 8), {0, 8, 16, 24}
    at_the_border = [18, 20, 22, 26, 28, 30, 34, 36, 38]
    assert middles(bridges(numbers, posed, 99)) == [*at_the_border, 44, 52]
    assert middles(bridges(numbers, posed, 3)) == [26, 28, 30]
    assert middles(bridges(numbers, set(), 99)) == [*range(4, 56, 8)]
    assert not bridges(numbers, {*numbers}, 99)


@pytest.mark.parametrize("apart", range(1, 40))
def test_no_frame_is_taken_twice(apart):
    frames = [number for span in bridges([0, apart], {0}, 99) for number in span]
    assert frames == sorted({*frames} & {*range(1, apart)})
    assert bool(frames) == (apart > 1)


def test_new_frames_are_kept_only_if_posed_and_can_be_made_again(tmp_path):
    (source := tmp_path / "clips").mkdir()
    videos = [save_video(source / name, pan(range(40))) for name in ("a.mp4", "b (1).mp4")]
    names = gathered(source, images := tmp_path / "images", frames=12)
    gaps = Gaps(source, videos, images, names, 1600, silently)
    added = gaps.fill(names[:9])
    assert len(added) > 3
    assert not added.keys() & names
    assert all(name.startswith("b (1).mp4/") for name in [*added, *added.values()])
    assert all((images / name).exists() and like in names for name, like in added.items())

    posed = sorted(added)[:2]
    assert gaps.keep(names[:9] + posed) == posed
    assert len(contents(images)) == len(names) + 2

    gathered(source, tmp_path / "again", recorded=names + posed)
    assert contents(tmp_path / "again") == contents(images)


def test_recorded_frames_are_saved_whatever_would_be_chosen_now(tmp_path):
    video = save_video(tmp_path / "a.mp4", pan([0, 0, 0, 0, 9, 18]))
    recorded = ["frame_000001.jpg", "frame_000002.jpg", "frame_000005.jpg"]
    assert gathered(video, tmp_path / "images", recorded=recorded) == recorded
    with pytest.raises(InputError, match=r"no longer gives .*frame_000006"):
        gathered(video, tmp_path / "more", recorded=[*recorded, "frame_000006.jpg"])


def test_new_frames_that_fail_are_no_loss_and_the_others_stay(tmp_path, monkeypatch, capsys):
    require("pycolmap")
    posed = []

    def solve(work, job, log, progress, more_frames):
        posed.extend(job["cameras"][0][:3])
        first, *failed = more_frames(posed)
        assert len(failed) > 4
        posed.append(first)
        write_model(work / "sparse/0", small_model(posed))

    monkeypatch.setattr(folder, "solve_in_child", solve)
    video, out = save_video(tmp_path / "a.mp4", pan(range(60))), tmp_path / "out"
    assert splatwise("poses", video, "-o", out, "--frames", 5) == 0
    assert "Posed 4 of 6" in capsys.readouterr().err
    before = contents(out / "images")
    assert len(before) == 6
    assert splatwise("poses", video, "-o", out, "--max-size", 2000) == 0
    assert contents(out / "images") == before
    assert len(posed) == 4
