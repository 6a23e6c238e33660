"""Settings from Python and from TOML."""

import math
import re
from fractions import Fraction
from pathlib import Path, PurePosixPath
from random import Random

import numpy as np
import pytest

from splatwise import InputError, TrainConfig
from splatwise.training.config import LearningRates
from splatwise.training.conflicts import check_together
from splatwise.training.settings import flattened, read_toml, to_toml
from tests.fuzzing import WARNINGS, fuzz, mangled, reworded


def read(tmp_path, text):
    (tmp_path / "run.toml").write_bytes(text.encode())
    return read_toml(tmp_path / "run.toml", TrainConfig())


def test_saved_settings_read_back(tmp_path):
    config = TrainConfig(
        masks=tmp_path / 'my "café" \\ 😀',
        background=(1, 0.5, 0),
        lr=LearningRates(means=1e-7, shN=0),
        eval=True,
        eval_steps=[np.int64(5), 9],
        seed=2**63 - 1,
    )
    for settings in (config, TrainConfig()):
        assert read(tmp_path, to_toml(settings, {"steps": 7})) == settings


def test_saved_settings_are_a_line_each_with_comments_for_those_not_set():
    config = TrainConfig(eval_steps=(5, 9), lr=LearningRates(means=1e-7, shN=0))
    lines = to_toml(config, {"steps": 7}).splitlines()
    assert [line.removeprefix("# ").split()[0] for line in lines] == list(flattened(config))
    assert {
        'quality = "standard"',
        "# steps = 7, chosen for this capture and machine",
        "lr.means = 1e-07",
        "# lr.quats is not set",
        "background = [0.0, 0.0, 0.0]",
        "eval_steps = [5, 9]",
    } <= set(lines)


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("steps", np.uint8(5), 5),
        ("ssim_weight", np.float64(0.5), 0.5),
        ("ssim_weight", Fraction(1, 2), 0.5),
        ("ssim_weight", 1, 1.0),
        ("background", [np.float32(0.5), 1, np.int64(0)], (0.5, 1.0, 0.0)),
        ("eval_steps", range(5, 15, 5), (5, 10)),
        ("quality", np.str_("fast"), "fast"),
        ("masks", "masks", Path("masks")),
        ("masks", PurePosixPath("masks"), Path("masks")),
    ],
)
def test_python_values_take_their_settings_type(name, given, kept):
    assert repr(getattr(TrainConfig(**{name: given}), name)) == repr(kept)


@pytest.mark.parametrize("value", [math.nan, -math.inf, 10**400, {"mean": 1}, b"\xff", object()])
def test_no_setting_takes_nonsense(value):
    for name in vars(TrainConfig()).keys() - {"eval_steps", "checkpoint_every"}:  # unbounded
        with pytest.raises(InputError, match=f"^{name} must be"):
            TrainConfig(**{name: value})
    for name in vars(LearningRates()):
        with pytest.raises(InputError, match=f"^lr.{name} must be"):
            TrainConfig(lr=LearningRates(**{name: value}))


def test_a_file_as_notepad_saves_it_with_keys_spelled_like_flags(tmp_path):
    config = read(tmp_path, '\ufeffsh-degree = 1\r\nmasks = "m"\r\n[lr]\r\nmeans = 1\r\n')
    assert config == TrainConfig(sh_degree=1, masks=tmp_path / "m", lr=LearningRates(means=1.0))


def test_a_tilde_that_is_nobodys_home_is_part_of_the_name(tmp_path):
    assert read(tmp_path, 'masks = "~old masks"').masks == tmp_path / "~old masks"
    assert read(tmp_path, 'masks = "~/m"').masks == Path.home() / "m"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step = 5", "no setting 'step'; did you mean steps?"),
        ("lr.mean = 5", "no setting 'lr.mean'; did you mean lr.means?"),
        ("lr = 0.1", "lr must be a table"),
        ("steps = 1.5", "steps must be a whole number, not 1.5"),
        ("steps = true", "steps must be a whole number, not True"),
        ('steps = "5"', "steps must be a whole number, not '5'"),
        ("eval = 1", "eval must be true or false"),
        ('quality = "good"', "quality must be 'fast' or 'standard' or 'best'"),
        ("ssim_weight = nan", "ssim_weight must be from 0 to 1, not nan"),
        ("lr.sh0 = -1", "lr.sh0 must be from 0 to 10"),
        ("background = [1, 1]", "background must be 'random' or a list of 3 numbers"),
        ("background = [255, 0, 0]", "background must be from 0 to 1"),
        ("eval_steps = [0]", "eval_steps must be 1 or more"),
        ('masks = ""', "masks must be a path"),
        ("sh-degree = 1\nsh_degree = 2", "sh_degree is set twice"),
        ("[lr]\nsh0 = 1\nsh0 = 2", 'Key "sh0" already exists'),
        ("masks = 2024-01-01", "masks must be a path"),
        ("\nsteps: 5", "line 2"),
        ('masks = "C:\\Users\\me"', "put a path with backslashes in single quotes"),
        ('masks = "a\\u0000"', "masks must be a path"),
        pytest.param("steps = " + "9" * 5000, "is not valid TOML", id="digits"),
        pytest.param("steps = " + "[" * 5000, "is not valid TOML", id="brackets"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"run\.toml.*{re.escape(cause)}"):
        read(tmp_path, text)


@WARNINGS
@pytest.mark.parametrize("damage", [mangled, reworded])
def test_a_damaged_file_is_read_or_refused(tmp_path, damage):
    config = TrainConfig(masks=Path("~m"), steps=9, eval_steps=(5, 9), lr=LearningRates(shN=0.1))
    lines = to_toml(config, {}).splitlines(keepends=True)
    (path := tmp_path / "run.toml").write_text("".join(x for x in lines if x[0] != "#"), "utf-8")
    assert 0 < fuzz([path], damage, Random(0), lambda: read_toml(path, config), tmp_path) < 1


@pytest.mark.parametrize(
    ("setting", "needed"),
    [
        ({"depth_weight": 0.1}, {"depth": Path("depth")}),
        ({"lr": LearningRates(poses=0.1)}, {"refine_poses": True}),
        ({"mask_mode": "transparent", "auto_masks": False}, {"masks": Path("masks")}),
        ({"eval_steps": (5,)}, {"eval": True}),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(setting, needed):
    check_together(TrainConfig(**setting, **needed))
    with pytest.raises(InputError, match=f"{next(iter(setting))}.* without .*{next(iter(needed))}"):
        check_together(TrainConfig(**setting))
