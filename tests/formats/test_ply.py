import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from splatwise.core.errors import InputError
from splatwise.core.splats import Splats, Staging, Viewpoint
from splatwise.formats.ply import read_ply, read_ply_points, write_ply
from tests.formats.models import assert_same, picture, random_splats
from tests.support import shared

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def properties(splats):
    """The Inria layout, spelled out apart from the product's."""
    rest = splats.shN.shape[1]
    return {
        **{axis: splats.means[:, k] for k, axis in enumerate("xyz")},
        **{f"n{axis}": torch.zeros(len(splats)) for axis in "xyz"},
        **{f"f_dc_{c}": splats.sh0[:, 0, c] for c in range(3)},
        **{f"f_rest_{c * rest + k}": splats.shN[:, k, c] for c in range(3) for k in range(rest)},
        "opacity": splats.opacity_logits,
        **{f"scale_{k}": column for k, column in enumerate(splats.log_scales.T)},
        **{f"rot_{k}": splats.quats[:, k] for k in range(4)},
    }


def encode(columns, encoding="binary_little_endian", kind="float", more=""):
    rows = np.stack([np.asarray(column, np.float64) for column in columns.values()], axis=1)
    header = f"ply\nformat {encoding} 1.0\nelement vertex {len(rows)}\n"
    header += "".join(f"property {kind} {name}\n" for name in columns) + more + "end_header\n"
    if encoding == "ascii":
        return (header + "".join(" ".join(map(str, row)) + "\n" for row in rows)).encode()
    dtype = {"float": "f4", "double": "f8", "uchar": "u1"}[kind]
    return header.encode() + rows.astype((">" if "big" in encoding else "<") + dtype).tobytes()


def with_header(data, old, new):
    end = data.index(b"end_header\n") + len(b"end_header\n")
    return data[:end].replace(old, new) + data[end:]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ply"


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("degree", range(5))
def test_the_inria_layout_is_written_and_read(path, degree, count):
    splats = random_splats(count, degree)
    write_ply(path, replace(splats, means=splats.means.clone().requires_grad_()))
    assert path.read_bytes() == encode(properties(splats))
    assert_same(read_ply(path), splats)


VARIANTS = {
    "ascii": lambda c: encode(c, "ascii"),
    "ascii crlf": lambda c: encode(c, "ascii").replace(b"\n", b" \r\n\r\n"),
    "ascii tabs": lambda c: encode(c, "ascii").replace(b" ", b"\t").rstrip(),
    "ascii after a bom and a blank line": lambda c: b"\xef\xbb\xbf\r\n" + encode(c, "ascii"),
    "big-endian": lambda c: encode(c, "binary_big_endian"),
    "doubles": lambda c: encode(c, kind="double"),
    "big-endian doubles": lambda c: encode(c, "binary_big_endian", "double"),
    "sorted": lambda c: encode(dict(sorted(c.items()))),
    "reversed": lambda c: encode(dict(reversed(c.items()))),
    "extra": lambda c: encode({"confidence": c["x"], **c}),
    "no normals": lambda c: encode({k: v for k, v in c.items() if k[0] != "n"}),
    "comments": lambda c: encode(c, more="comment café end_header\nobj_info x\n"),
    "crlf header": lambda c: with_header(encode(c), b"\n", b"\r\n"),
    "padded count": lambda c: with_header(encode(c), b"vertex 5", b"vertex 000005   "),
    "float32": lambda c: with_header(encode(c), b"float", b"float32"),
    "trailing bytes": lambda c: encode(c) + b"\1" * 999,
    "no faces": lambda c: encode(c, more="element face 0\nproperty list uchar int vertex_index\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_writers_habits(path, variant):
    path.write_bytes(VARIANTS[variant](properties(random_splats())))
    assert_same(read_ply(path), random_splats())


def test_more_rows_than_one_block(path):
    write_ply(path, splats := random_splats(20_000, 1))
    assert path.read_bytes() == encode(properties(splats))
    assert_same(read_ply(path), splats)


def test_other_tools_mark_of_antialiasing(path):
    path.write_bytes(encode(properties(random_splats()), more="comment SplatRenderMode: mip\n"))
    assert read_ply(path).staging.antialiased


def test_two_scales_round_trip_as_discs(path):
    columns = properties(random_splats())
    del columns["scale_2"]
    path.write_bytes(encode(columns))
    discs = read_ply(path)
    assert discs.flat
    assert_same(discs, replace(random_splats(), log_scales=random_splats().log_scales[:, :2]))
    assert picture(replace(discs, means=discs.means / 2)).std() > 0.01
    write_ply(path, discs)
    assert b"scale_2" not in path.read_bytes()
    assert_same(read_ply(path), discs)


def test_infinite_logits_and_log_scales_are_limits(path):
    splats = random_splats()
    splats.opacity_logits[:2] = splats.log_scales[2, :2] = torch.tensor([math.inf, -math.inf])
    write_ply(path, splats)
    assert_same(read_ply(path), splats)


@pytest.mark.parametrize("field", ["means", "quats", "log_scales", "opacity_logits", "sh0", "shN"])
def test_a_nan_row_is_dropped_and_counted(path, field):
    splats = random_splats()
    getattr(splats, field).view(5, -1)[0, -1] = math.nan
    rest = Splats(*(values[1:] for values in vars(splats).values() if torch.is_tensor(values)))
    with pytest.warns(UserWarning, match="1 of 5"):
        write_ply(path, splats)
    assert_same(read_ply(path), rest)
    path.write_bytes(encode(properties(splats)))
    with pytest.warns(UserWarning, match="1 of 5"):
        assert_same(read_ply(path), rest)


def test_an_origin_round_trips(path):
    splats = replace(random_splats(), origin=(512_345.678, 5_400_000.123456789, -3.0))
    write_ply(path, splats)
    assert_same(read_ply(path), splats)


def test_staging_round_trips(path):
    staging = Staging((0.0, 0.0, 1.0), Viewpoint((1.0, 2.0, 3.0), (0.1, 0.0, 0.0), 0.8), True)
    write_ply(path, replace(random_splats(), staging=staging))
    assert read_ply(path).staging == staging


def test_survey_coordinates_in_doubles_keep_their_detail(path):
    columns = properties(random_splats())
    columns["y"] = columns["y"].double() + 5_400_000
    path.write_bytes(encode(columns, kind="double"))
    splats = read_ply(path)
    assert_close(splats.means[:, 1].double() + splats.origin[1], columns["y"], rtol=0, atol=1e-6)


@pytest.mark.parametrize(("faces", "kind"), [(0, "a plain point cloud"), (1, "a mesh")])
def test_meshes_and_clouds_are_seed_points_but_not_models(path, faces, kind):
    columns = {"x": [1], "y": [2], "z": [3], "red": [255], "green": [0], "blue": [51]}
    more = f"element face {faces}\nproperty list uchar int vertex_indices\n"
    path.write_bytes(encode(columns, "ascii", "float", more) + b"3 0 0 0\n" * faces)
    with pytest.raises(InputError, match=f"is {kind}, not Gaussian splats"):
        read_ply(path)
    want = (torch.tensor([[1.0, 2, 3]]), torch.tensor([[1, 0, 0.2]]), (0.0, 0.0, 0.0))
    assert_close(read_ply_points(path), want)
    path.write_bytes(encode(columns, kind="uchar"))
    assert_close(read_ply_points(path), want)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a PLY"),
        (lambda data: b"<!DOCTYPE html>", "it starts with '<!DOCTYPE html>'"),
        (lambda data: data[: data.index(b"end_header")], "no end_header"),
        (lambda data: data[:-1000], "truncated"),
        (lambda data: with_header(data, b"vertex 9", b"vertex 9" + b"0" * 30), "truncated"),
        (lambda data: with_header(data, b"vertex 9", b"vertex -9"), "vertex -9"),
        (lambda data: with_header(data, b"opacity", b"alpha"), "lacks .*: opacity"),
        (lambda data: with_header(data, b"f_rest_23", b"other"), "23 f_rest"),
        (
            lambda data: with_header(data, b"rot_3", b"packed_position"),
            "compressed PLY with too few chunks",
        ),
    ],
)
def test_damage_is_named(path, damage, message, encoding):
    path.write_bytes(damage(encode(properties(random_splats(9)), encoding)))
    with pytest.raises(InputError, match=rf"model\.ply.*{message}"):
        read_ply(path)


def test_a_short_row_is_named(path):
    data = encode(properties(random_splats(degree=0)), "ascii")
    path.write_bytes(data.rsplit(maxsplit=1)[0])
    with pytest.raises(InputError, match=r"its header requires 17 columns but 16 .* row 5$"):
        read_ply(path)


def test_a_missing_file_is_named(path):
    with pytest.raises(InputError, match=r"model\.ply: No such file"):
        read_ply(path)


def test_inrias_file_is_rewritten_byte_for_byte(path):
    original = shared("data/formats/inria_train_1000.ply")
    write_ply(path, read_ply(original))
    assert path.read_bytes() == original.read_bytes()
