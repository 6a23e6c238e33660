from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from splatwise.captures import View
from splatwise.captures.photos import read_photo
from splatwise.core.errors import InputError
from splatwise.priors.subject.hint import Hint


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_click_is_where_a_viewer_shows_it(tmp_path, orientation, upright):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = orientation
    stored = np.arange(24, dtype=np.uint8).reshape(4, 6)
    Image.fromarray(stored).save(path := tmp_path / "a.png", exif=tags)
    view, posed = View("a.png", path, None, upright=upright), read_photo(path, upright=upright)
    prompt = Hint("a.png", click=(2.5, 0.5), box=(2, 0, 3, 1)).prompt(view)
    x, y = (prompt.clicks[0] * posed.shape[1::-1]).astype(int)
    assert posed[y, x, 0] == ImageOps.exif_transpose(Image.open(path)).getpixel((2, 0))
    np.testing.assert_allclose(prompt.box * posed.shape[1::-1], [[x, y], [x + 1, y + 1]], atol=1e-5)


def test_a_photo_goes_by_its_name_or_the_end_of_its_path():
    views = [View(x, Path("capture/images", x), None) for x in ("l/A.jpg", "r/A.jpg", "r/b.jpg")]
    for name, index in {"l/A.jpg": 0, r"r\a.JPG": 1, "b.jpg": 2, "images/r/b.jpg": 2}.items():
        assert Hint(name).view_among(views) is views[index]
    for name in ("A.jpg", "c.jpg"):
        with pytest.raises(InputError, match=r"expected one of.*l/A.jpg"):
            Hint(name).view_among(views)


def test_a_pointer_that_misses_the_photo_is_refused(scene):
    hint = Hint("view_0000.png")
    for pointer, cause in [
        ({"click": (129, 5)}, "outside view_0000.png, of 128x96"),
        ({"click": (np.nan, 5)}, "outside"),
        ({"box": (5, 5, 5, 20)}, "empty"),
    ]:
        with pytest.raises(InputError, match=cause):
            replace(hint, **pointer).prompt(scene.views[0])
