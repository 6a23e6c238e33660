import pytest

from splatwise.captures import load_capture
from splatwise.captures.kinds import Kind, files_under, identify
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
        ("A.MOV", "A.MOV", Kind.VIDEO, "A.MOV"),
    ],
)
def test_kinds(tmp_path, files, given, kind, source):
    touch(tmp_path, files)
    assert identify(tmp_path / given) == (kind, tmp_path / source)


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        ("notes.txt", "", "no COLMAP model, transforms.json or photos"),
        ("a.jpg", "a.jpg", "is not a COLMAP folder"),
        ("a.HEIC b.dng", "", r"2 HEIC or raw photos cannot be read \(a.HEIC, b.dng\)"),
        ("walk.mp4", "", "to use a video, name it: walk.mp4"),
        ("a.jpg", "", "has no poses; `splatwise poses`"),
    ],
)
def test_what_cannot_be_loaded_says_why(tmp_path, files, given, cause):
    touch(tmp_path, files)
    with pytest.raises(InputError, match=cause):
        load_capture(tmp_path / given)


def test_litter_and_masks_are_not_photos(tmp_path):
    touch(tmp_path, "a.jpg ._a.jpg .thumbnails/a.jpg __MACOSX/a.jpg masks/a.png left/a.jpg")
    assert files_under(tmp_path) == [tmp_path / "a.jpg", tmp_path / "left/a.jpg"]
