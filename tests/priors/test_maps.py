from random import Random

import numpy as np
import pytest
from PIL import Image

from splatwise.core.errors import InputError
from splatwise.priors.maps import read_map, write_map
from tests.fuzzing import ROUNDS, WARNINGS, fuzz, mangled

MILLIMETRES = np.arange(12, dtype=np.uint16).reshape(3, 4) * 5000


@pytest.mark.parametrize(
    "saved",
    [
        MILLIMETRES,
        MILLIMETRES.astype(">i4"),
        MILLIMETRES / 1000,
        np.asfortranarray(MILLIMETRES / 1000),
        (MILLIMETRES / 1000).astype(np.float16)[None],
        (MILLIMETRES / 1000)[..., None],
    ],
)
def test_arrays_as_other_tools_save_them_give_one_map(tmp_path, saved):
    np.save(tmp_path / "a.npy", saved)
    np.testing.assert_allclose(read_map(tmp_path / "a.npy"), MILLIMETRES / 1000, rtol=1e-6)


def test_a_16_bit_picture_is_in_millimetres_and_round_trips(tmp_path):
    Image.fromarray(MILLIMETRES).save(tmp_path / "a.PNG")
    write_map(tmp_path / "b.npy", read_map(tmp_path / "a.PNG"))
    np.testing.assert_allclose(read_map(tmp_path / "b.npy"), MILLIMETRES / 1000, rtol=1e-6)


def test_what_is_no_map_is_named(tmp_path):
    Image.new("RGB", (4, 3)).save(tmp_path / "coloured.png")
    np.save(tmp_path / "normals.npy", np.zeros((3, 4, 3)))
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    with (tmp_path / "vast.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    causes = {"coloured": "16-bit", "normals": "each pixel", "pickled": "objects", "vast": "size"}
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}.*{causes[path.stem]}"):
            read_map(path)


@WARNINGS
@pytest.mark.parametrize("name", ["a.npy", "a.png"])
def test_a_damaged_map_is_read_or_refused(tmp_path, name):
    np.save(tmp_path / "a.npy", MILLIMETRES)
    Image.fromarray(MILLIMETRES).save(tmp_path / "a.png")

    def use():
        assert read_map(tmp_path / name).ndim == 2

    assert 0 < fuzz([tmp_path / name], mangled, Random(0), use, tmp_path, 2 * ROUNDS) < 1
