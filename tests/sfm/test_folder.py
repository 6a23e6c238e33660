"""What is kept, reused and refused. A stand-in takes the solver's place; test_solver.py runs it."""

import json
import shutil
from contextlib import nullcontext
from random import Random

import pytest
from PIL import Image

from splatwise import load_capture
from splatwise.captures.colmap import write_model
from splatwise.captures.fingerprints import fingerprint
from splatwise.captures.kinds import Kind
from splatwise.core import extras
from splatwise.sfm import folder
from tests.captures.builders import save_photo, small_model
from tests.cli.running import contents, splatwise
from tests.fuzzing import WARNINGS, fuzz, mangled, misshapen
from tests.sfm.footage import save_video
from tests.sfm.test_video import NOISE
from tests.support import require


@pytest.fixture(autouse=True)
def jobs(monkeypatch):
    """The solver's jobs so far. It poses every photo but those named `blank`."""
    jobs = []

    def solve(work, job, *_):
        jobs.append(job)
        if names := [name for names in job["cameras"] for name in names if "blank" not in name]:
            write_model(work / "sparse/0", small_model(names))

    monkeypatch.setattr(folder, "solve_in_child", solve)
    monkeypatch.setattr(extras, "find_spec", lambda module: True)
    return jobs


@pytest.fixture
def photos(tmp_path):
    for index in range(4):
        save_photo(tmp_path / f"photos/{index}.png", color=(index, 0, 0))
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_poses_are_solved_once_and_make_the_folder_a_capture(photos, out, jobs, capsys):
    before = contents(photos)
    assert splatwise("poses", photos, "-o", out, "--lens", "fisheye") == 0
    assert "Posed 4 of 4 photos" in capsys.readouterr().err
    assert len(load_capture(out).views) == 4
    for flags in (["--steps", 2], ["--resume"], ["--steps", 2, "--overwrite", "--max-size", 21]):
        assert splatwise("train", photos, "-o", out, *flags) == 0
        assert "Using the poses saved" in capsys.readouterr().err
    assert splatwise("train", out, "-o", out, "--resume") == 0
    assert [job["lens"] for job in jobs] == ["fisheye"]
    assert contents(photos) == before


@pytest.mark.parametrize("change", ["edit", "add", "rename", "lens"])
def test_other_input_is_noticed(photos, out, jobs, capsys, change):
    assert splatwise("poses", photos, "-o", out) == 0
    before, flags = contents(out), ["--lens", "fisheye"] if change == "lens" else []
    if change == "rename":
        (photos / "3.png").rename(photos / "9.png")
    elif change != "lens":
        save_photo(photos / ("3.png" if change == "edit" else "4.png"))
    assert splatwise("train", photos, "-o", out, *flags) == 1
    assert "pass --overwrite" in capsys.readouterr().err
    assert contents(out) == before
    assert splatwise("poses", photos, "-o", out, "--overwrite", *flags) == 0
    assert len(jobs) == 2
    assert contents(out / "images").keys() == contents(photos).keys()


def test_a_larger_max_size_copies_the_photos_again_but_keeps_the_poses(photos, out, jobs):
    save_photo(photos / "0.png", (2100, 1500))
    for flags, width in [([], 1600), (["--max-size", 1750], 1750), ([], 1750)]:
        assert splatwise("poses", photos, "-o", out, *flags) == 0
        assert load_capture(out, max_size=9000).views[0].camera.width == width
    assert [job["cameras"] for job in jobs] == [[["0.png"], ["1.png", "2.png", "3.png"]]]


def test_a_video_is_posed_by_its_frames(tmp_path, out, jobs):
    video = save_video(tmp_path / "walk.mp4", NOISE[:, :30, :42])
    assert splatwise("train", video, "-o", out, "--frames", 4, "--steps", 2) == 0
    assert splatwise("train", video, "-o", out, "--resume") == 0
    assert len(load_capture(out).views) == 4
    assert len(jobs) == 1


def test_videos_and_photos_make_one_capture(photos, out, jobs, capsys):
    for name in ("a.mp4", "a.mov"):
        save_video(photos / name, NOISE[:, :30, :42])
    (photos / "broken.mp4").write_bytes(b"no video")
    assert splatwise("poses", photos, "-o", out, "--frames", 4) == 0
    assert "broken.mp4: cannot read" in capsys.readouterr().err
    stills, *clips = jobs[0]["cameras"]
    assert stills == ["0.png", "1.png", "2.png", "3.png"]
    assert [[name[:12] for name in clip] for clip in clips] == [
        2 * ["a.mov/frame_"],
        2 * ["a.mp4/frame_"],
    ]
    assert len(load_capture(out).views) == 8

    save_video(photos / "b.mp4", NOISE[:, :30, :42])
    assert splatwise("poses", photos, "-o", out) == 1
    assert "input differs" in capsys.readouterr().err


def test_heic_photos_are_posed_as_jpegs(photos, out):
    require("pillow_heif").from_pillow(Image.new("RGB", (42, 30))).save(photos / "4.HEIC")
    assert splatwise("poses", photos, "-o", out) == 0
    assert load_capture(out).views[4].name == "4.jpg"


def test_what_needs_a_missing_extra_is_named(photos, out, monkeypatch, capsys):
    monkeypatch.setattr(extras, "find_spec", lambda module: module in ("pycolmap", "cv2", "pyproj"))
    for name in ("a.heic", "b.mp4"):
        (photos / name).touch()
    assert splatwise("poses", photos, "-o", out) == 0
    said = capsys.readouterr().err
    assert all(words in said for words in ("[heic]", "a.heic", "[video]", "b.mp4"))

    for file in (*photos.glob("*.png"), photos / "b.mp4"):
        file.unlink()
    assert splatwise("poses", photos, "-o", out, "--overwrite") == 1
    assert "needs pillow_heif: pip install 'splatwise[heic]'" in capsys.readouterr().err


def test_a_zip_of_photos_is_solved_once(photos, out, jobs):
    archive = shutil.make_archive(photos, "zip", photos.parent, photos.name)
    assert splatwise("train", archive, "-o", out, "--steps", 2) == 0
    assert splatwise("train", archive, "-o", out, "--resume") == 0
    assert splatwise("poses", photos, "-o", out) == 0
    assert len(jobs) == 1


def test_masks_follow_their_photos_and_change_no_pose(photos, out, jobs):
    save_photo(photos / "0_mask.png")
    assert splatwise("poses", photos, "-o", out) == 0
    assert [path.name for path in out.glob("images/*mask*")] == ["0.png.mask.png"]
    (photos / "0_mask.png").rename(photos / "1.png.mask.png")
    assert splatwise("poses", photos, "-o", out) == 0
    assert [path.name for path in out.glob("images/*mask*")] == ["1.png.mask.png"]
    assert [job["cameras"] for job in jobs] == [[["0.png", "1.png", "2.png", "3.png"]]]


def test_poses_of_the_first_revision_are_used_as_they_are(photos, out, jobs, capsys):
    """It took a mask for a photo, and passed over the video."""
    save_photo(photos / "0_mask.png")
    files = sorted(photos.iterdir())
    names = [file.name for file in files]
    shutil.copytree(photos, out / "images")
    write_model(out / "sparse/0", small_model(names))
    record = {"format": "splatwise poses", "input": fingerprint(files, names), "photos": names}
    record |= {"lens": "perspective", "frames": None, "size": 1600}
    (out / folder.RECORD).write_text(json.dumps(record))
    save_video(photos / "walk.mp4", NOISE[:, :30, :42])

    before = contents(out)
    assert splatwise("poses", photos, "-o", out) == 0
    assert "walk.mp4" in capsys.readouterr().err
    assert contents(out) == before
    assert not jobs
    assert splatwise("poses", photos, "-o", out, "--overwrite") == 0
    assert len(load_capture(out).views) == 4 + len(NOISE)


def test_too_few_posed_photos_replace_nothing(photos, out, capsys):
    assert splatwise("poses", photos, "-o", out) == 0
    before = contents(out)
    for index in range(5):
        save_photo(photos / f"blank/{index}.png")
    assert splatwise("poses", photos, "-o", out, "--overwrite") == 1
    assert "only 4 of the 9" in capsys.readouterr().err
    assert contents(out) == before


def test_a_few_bad_photos_get_warnings(photos, out, capsys):
    save_photo(photos / "blank.png")
    (photos / "cut.jpg").write_bytes(b"\xff\xd8")
    Image.effect_noise((42, 30), 50).save(photos / "half.jpg")
    (photos / "half.jpg").write_bytes((photos / "half.jpg").read_bytes()[:-200])
    (photos / "raw.dng").touch()
    assert splatwise("poses", photos, "-o", out) == 0
    said = capsys.readouterr().err
    assert "half.jpg: cannot read" in said
    for words in ("cut.jpg: cannot read", "raw.dng", "not be posed: blank.png", "Posed 4 of 5"):
        assert words in said


def test_too_few_posed_photos_stop_the_run_with_advice(photos, out, capsys):
    for index in range(5):
        save_photo(photos / f"blank/{index}.png")
    assert splatwise("train", photos, "-o", out) == 1
    assert "only 4 of the 9 photos could be posed. Walk round" in capsys.readouterr().err
    assert len(load_capture(out).views) == 4

    for index in range(4):
        (photos / f"{index}.png").unlink()
    before = contents(out)
    assert splatwise("poses", photos, "-o", out, "--overwrite") == 1
    assert "none of the 5 photos" in capsys.readouterr().err
    assert contents(out) == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train photos -o photos", "among the input"),
        ("train photos -o photos/run", "among the input"),
        ("train mine/images -o mine --overwrite", "among the input"),
        ("train photos -o mine --overwrite", "has its own images"),
        ("train photos -o out --frames 9", "frames has no effect"),
        ("train posed -o out --lens fisheye", "lens has no effect"),
        ("poses posed -o out", "has its poses already"),
        ("poses mine -o out", "has 1 photos"),
    ],
)
def test_refusals_change_nothing(tmp_path, photos, monkeypatch, capsys, command, cause):
    monkeypatch.chdir(tmp_path)
    save_photo(tmp_path / "mine/images/a.png")
    write_model(tmp_path / "posed/sparse/0", small_model())
    before = contents(tmp_path)
    assert splatwise(*command.split()) == 1
    assert cause in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_missing_extra_is_one_line(photos, out, monkeypatch, capsys):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    assert splatwise("poses", photos, "-o", out) == 1
    assert capsys.readouterr().err.endswith("pip install 'splatwise[poses]'\n")


@WARNINGS
@pytest.mark.parametrize("damage", [mangled, misshapen])
def test_a_damaged_record_is_used_or_refused(tmp_path, out, damage):
    video = save_video(tmp_path / "walk.mp4", NOISE[:4])

    def use():  # larger frames are made anew, by what the record says
        options = folder.SfmOptions(max_size=2000)
        folder.reconstruct_into(
            out, Kind.VIDEO, video, options, lambda *_: nullcontext(str), overwrite=False
        )

    assert splatwise("poses", video, "-o", out) == 0
    assert 0 < fuzz([out / folder.RECORD], damage, Random(0), use, out) < 1


def test_a_run_that_lost_much_says_so_last(photos, out, capsys):
    save_photo(photos / "blank.png")
    assert splatwise("train", photos, "-o", out, "--steps", 2) == 0
    assert "1 of the 5 photos have no pose" in capsys.readouterr().err.splitlines()[-1]
