"""A capture's own test split is scored whole, and never trained on."""

import json
import shutil

import pytest

from splatwise import TrainConfig, Trainer, load_capture
from tests.captures.builders import save_transforms, small_model
from tests.cli.running import splatwise

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = ["a.png", "b é.png", "c.png", "d.png", "e.png"]
PATHS = [f"images/{name}" for name in NAMES]


@pytest.fixture
def table(tmp_path):
    return json.loads(save_transforms(tmp_path, small_model(NAMES)).read_text())


def split_of(path):
    """The names that a run with no --eval trains on, and those that a run with it scores."""
    capture = load_capture(path)
    scored = Trainer(capture, TrainConfig(eval=True)).evaluate()["views"]
    return list(Trainer(capture).cameras()), [view["name"] for view in scored]


@pytest.mark.parametrize("path", ["", "transforms.json"])
@pytest.mark.parametrize(
    ("lists", "trained"),
    [
        ({"train": PATHS[3:], "val": PATHS[:1], "test": PATHS[1:3]}, NAMES[3:]),
        ({"train": PATHS[:1] + PATHS[3:]}, NAMES[:1] + NAMES[3:]),
        ({"train": PATHS, "val": ["./images/b é.png", "images\\c"]}, NAMES[:1] + NAMES[3:]),
    ],
)
def test_nerfstudios_lists(tmp_path, table, path, lists, trained):
    table |= {f"{split}_filenames": names for split, names in lists.items()}
    (tmp_path / "transforms.json").write_text(json.dumps(table))
    assert split_of(tmp_path / path) == (trained, NAMES[1:3])


@pytest.mark.parametrize("file", ["test.txt", "sparse/0/test.txt", "test_list.txt"])
@pytest.mark.parametrize("text", ["b é.png\nc.png\n", '\ufeff"b e\u0301.png" \r\n\r\nc'])
def test_lists_in_text_files(tmp_path, table, file, text):
    (tmp_path / file).write_bytes(text.encode())
    assert split_of(tmp_path) == (["a.png", "d.png", "e.png"], NAMES[1:3])


@pytest.mark.parametrize(
    ("text", "cause"), [("my notes", "does not have: 'my notes'"), ("\n".join(NAMES), "no photo")]
)
def test_a_list_that_is_no_split_gets_a_warning(tmp_path, table, text, cause):
    (tmp_path / "test.txt").write_text(text, "utf-8")
    with pytest.warns(UserWarning, match=f"test.txt .*{cause}"):
        assert split_of(tmp_path) == (NAMES, ["a.png"])


def test_scannets_test_frames(tmp_path, table):
    table |= {"frames": table["frames"][:3], "test_frames": table["frames"][3:]}
    (tmp_path / "transforms.json").write_text(json.dumps(table))
    assert split_of(tmp_path / "transforms.json") == (NAMES[:3], NAMES[3:])


@pytest.fixture
def scene(tmp_path, table):
    """As Blender's, where each split counts its photos from r_0."""
    root = tmp_path / "scene"
    for split, frames in (("train", table["frames"][:3]), ("test", table["frames"][3:])):
        (root / split).mkdir(parents=True)
        for index, frame in enumerate(frames):
            shutil.copy(tmp_path / frame["file_path"], root / f"{split}/r_{index}.png")
            frame["file_path"] = f"./{split}/r_{index}"
        (root / f"transforms_{split}.json").write_text(json.dumps(table | {"frames": frames}))
    shutil.copy(tmp_path / "points.ply", root)
    return root


def test_a_blender_scene(scene):
    assert split_of(scene) == (["r_0.png", "r_1.png", "r_2.png"], ["test/r_0.png", "test/r_1.png"])
    with pytest.warns(UserWarning, match="only test photos"):
        assert len(Trainer(load_capture(scene / "transforms_test.json")).cameras()) == 2


def test_a_test_file_that_repeats_the_training_file_is_no_split(scene):
    shutil.copy(scene / "transforms_train.json", scene / "transforms_test.json")
    with pytest.warns(UserWarning, match="leaves no photo to train on"):
        assert split_of(scene)[1] == ["r_0.png"]


def test_eval_scores_the_split_that_is_asked_for(scene, tmp_path):
    assert splatwise("train", scene, "-o", tmp_path / "run", "--steps", 1) == 0

    def scored(capture, *flags):
        out = tmp_path / "scores"
        assert splatwise("eval", tmp_path / "run", capture, "-o", out, "--overwrite", *flags) == 0
        return [view["psnr"] for view in json.loads((out / "metrics.json").read_text())["views"]]

    test, train = scored(scene), scored(scene, "--split", "train")
    assert (len(test), len(train)) == (2, 3)
    assert scored(scene / "transforms_test.json") == test
    assert scored(scene, "--split", "all") == train + test


def test_a_list_that_powershell_wrote(tmp_path, table):
    (tmp_path / "test.txt").write_text(NAMES[1] + "\r\n", "utf-16")
    assert split_of(tmp_path)[1] == [NAMES[1]]
