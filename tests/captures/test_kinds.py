import pytest

from splatwise.captures import load_capture
from splatwise.captures.footage import footage_in
from splatwise.captures.kinds import Kind, identify
from splatwise.core.errors import InputError


def touch(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("files", "given", "kind", "source"),
    [
        ("sparse/0/images.bin transforms.json images/a.jpg", "", Kind.COLMAP, ""),
        (
            "sparse/0/images.bin transforms.json",
            "transforms.json",
            Kind.TRANSFORMS,
            "transforms.json",
        ),
        ("transforms.json images/a.jpg", "", Kind.TRANSFORMS, "transforms.json"),
        ("transforms_train.json transforms_val.json", "", Kind.TRANSFORMS, "transforms_train.json"),
        ("sparse/0/images.bin images/a.jpg", "images", Kind.PHOTOS, "images"),
        ("images/a.jpg images_2/a.jpg", "", Kind.PHOTOS, "images"),
        ("day1/A.JPG A.MOV", "", Kind.PHOTOS, ""),
        ("a.HEIC", "", Kind.PHOTOS, ""),
        ("a.mp4 day2/b.mov", "", Kind.VIDEOS, ""),
        ("images/notes.txt a.mp4", "", Kind.VIDEOS, ""),
        ("A.MOV", "A.MOV", Kind.VIDEO, "A.MOV"),
    ],
)
def test_kinds(tmp_path, files, given, kind, source):
    touch(tmp_path, files)
    assert identify(tmp_path / given) == (kind, tmp_path / source)


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        ("notes.txt", "", "no COLMAP model, transforms.json, photos or videos"),
        ("a.jpg", "a.jpg", "is not a COLMAP folder"),
        ("a.NEF b.dng", "", r"2 raw photos cannot be read \(a.NEF, b.dng\)"),
        ("walk.mp4", "", "has no poses"),
        ("a.jpg", "", "has no poses; `splatwise poses`"),
    ],
)
def test_what_cannot_be_loaded_says_why(tmp_path, files, given, cause):
    touch(tmp_path, files)
    with pytest.raises(InputError, match=cause):
        load_capture(tmp_path / given)


def test_litter_and_masks_are_not_photos(tmp_path):
    touch(tmp_path, "a.jpg ._a.jpg .thumbnails/a.jpg __MACOSX/a.jpg masks/a.png left/a.jpg")
    touch(tmp_path, "a.jpg.png a_mask.png left/a.jpg.mask.png Masks_2/a.png mask.png")
    assert footage_in(tmp_path).photos == [tmp_path / "a.jpg", tmp_path / "left/a.jpg"]


def test_each_shot_counts_once(tmp_path):
    touch(tmp_path, "a.jpg a.heic a.dng b.HEIC b.MOV c.dng walk.mov")
    footage = footage_in(tmp_path)
    assert [file.name for file in footage.photos + footage.videos] == [
        "a.jpg",
        "b.HEIC",
        "walk.mov",
    ]
    raw, live = footage.left_out()
    assert "1 raw photos cannot be read (c.dng)" in raw
    assert "Live Photos (b.MOV)" in live


def test_footage_beside_an_images_folder_is_named(tmp_path):
    touch(tmp_path, "images/a.jpg images_2/a.jpg b.jpg clips/walk.mp4")
    with pytest.warns(UserWarning, match=r"2 more files \(b.jpg, walk.mp4\)"):
        assert identify(tmp_path) == (Kind.PHOTOS, tmp_path / "images")
