import base64
import json
import math
import struct

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from splatwise import InputError, load, save, sh_to_rgb
from splatwise.core.splats import moved, with_sh_degree
from tests.formats.models import KINDS, assert_near, assert_same, scene
from tests.support import shared

KHR = "KHR_gaussian_splatting"
SPLATS = scene(20, 1)


@pytest.fixture
def document(tmp_path):
    return json.loads(KINDS["gltf"].write(tmp_path, SPLATS).read_text())


@pytest.fixture
def reload(tmp_path):
    def write_and_load(document):
        (tmp_path / "edited.gltf").write_text(json.dumps(document))
        return load(tmp_path / "edited.gltf")

    return write_and_load


def primitive(document):
    return document["meshes"][0]["primitives"][0]


def test_the_layout_is_the_specifications(tmp_path):
    save(tmp_path / "a.glb", SPLATS)
    data = (tmp_path / "a.glb").read_bytes()
    magic, version, length, text_length, kind = struct.unpack_from("<4sIII4s", data)
    assert (magic, version, length, text_length % 4, kind) == (b"glTF", 2, len(data), 0, b"JSON")
    document, binary = json.loads(data[20 : 20 + text_length]), data[28 + text_length :]

    def attribute(name):
        accessor = document["accessors"][primitive(document)["attributes"][name]]
        view = document["bufferViews"][accessor["bufferView"]]
        values = bytearray(binary[view["byteOffset"] :][: view["byteLength"]])
        return torch.frombuffer(values, dtype=torch.float32).view(accessor["count"], -1)

    assert primitive(document)["mode"] == 0
    assert_close(positions := attribute("POSITION"), SPLATS.means * torch.tensor([-1, -1, 1]))
    assert document["accessors"][0]["min"] == positions.amin(dim=0).tolist()
    assert_close(attribute(f"{KHR}:SCALE"), SPLATS.log_scales.exp())
    assert_close(attribute(f"{KHR}:OPACITY")[:, 0], SPLATS.opacity_logits.sigmoid())
    assert_close(attribute(f"{KHR}:ROTATION").norm(dim=1), torch.ones(20))
    for order, sign in enumerate([-1, 1, -1]):  # y, z and x
        assert_close(attribute(f"{KHR}:SH_DEGREE_1_COEF_{order}"), sign * SPLATS.shN[:, order])


def test_nodes_place_and_repeat_meshes(document, reload):
    turn = Rotation.from_rotvec([0.3, 1, -2])
    plain = {
        name: index
        for name, index in primitive(document)["attributes"].items()
        if "_1_" not in name
    }
    document["meshes"] += [
        {"primitives": [primitive(document) | {"attributes": plain}, {"attributes": {}}]}
    ]
    document["nodes"] = [
        {"matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 9, 0, 1], "children": [1, 2]},
        {
            "mesh": 0,
            "rotation": turn.as_quat().tolist(),
            "scale": [2, 2, 2],
            "translation": [9, 0, 0],
        },
        {"mesh": 1},
        {"mesh": 0},  # in no scene
    ]
    flip = np.diag([-1.0, -1, 1])
    first = moved(SPLATS.transformed(flip @ turn.as_matrix() @ flip * 2), [-9, -9, 0])
    second = moved(with_sh_degree(with_sh_degree(SPLATS, 0), 1), [0, -9, 0])
    got = reload(document)
    assert len(got) == 40
    assert_near(got[torch.arange(20)], first, KINDS["png"], steps=0.01)
    assert_near(got[torch.arange(20, 40)], second, KINDS["glb"])


def test_a_buffer_beside_it_with_interleaved_rows(tmp_path, document, reload):
    want = reload(document)
    data = base64.b64decode(document["buffers"][0]["uri"].split(",")[1])
    spaced = np.pad(np.frombuffer(data, "<f4", 60).reshape(20, 3), ((0, 0), (1, 2)))
    (tmp_path / "café 1.bin").write_bytes(spaced.tobytes())
    document["buffers"].append({"uri": "caf%C3%A9%201.bin", "byteLength": 480})
    document["bufferViews"][0] = {"buffer": 1, "byteLength": 480, "byteStride": 24}
    document["accessors"][0]["byteOffset"] = 4
    assert_same(reload(document), want)


def test_linear_colours_become_srgb(document, reload):
    primitive(document)["extensions"][KHR]["colorSpace"] = "lin_rec709_display"
    with pytest.warns(UserWarning, match="linear to sRGB"):
        got = reload(document)
    assert_close(sh_to_rgb(got.sh0), 1.055 * sh_to_rgb(SPLATS.sh0) ** (1 / 2.4) - 0.055)


@pytest.mark.filterwarnings("ignore:.*from linear to sRGB")
def test_integer_attributes_and_the_drafts_logarithms():
    splats = load(shared("data/formats/bevy_khr_conformance_matrix.glb"))
    assert_close(splats.quats[:3], splats.quats[:1].expand(3, 4))
    want = [[0.2, -0.1, 0.7], [1, -2, 3], [1, 0, -1], [2, -3, 4], [1, 0, -1]]
    assert_close(splats.log_scales[3:8], torch.tensor(want))
    want = torch.tensor([0.75, 64 / 255, 16384 / 65535])
    assert_close(splats.opacity_logits[8:11].sigmoid(), want)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: primitive(d).pop("extensions"), "a mesh or a plain point cloud"),
        (
            lambda d: primitive(d)["attributes"].pop(f"{KHR}:SH_DEGREE_1_COEF_1"),
            "COEF_1' is missing",
        ),
        (lambda d: primitive(d)["extensions"][KHR].update(kernel="beta"), "kernel is 'beta'"),
        (lambda d: d.update(extensionsRequired=["EXT_meshopt_compression"]), "needs EXT_meshopt"),
        (lambda d: d["nodes"][0].update(children=[0]), "not a tree"),
        (lambda d: d["nodes"][0].update(mesh=-1), "number -1 of its meshes"),
        (lambda d: d["nodes"][0].update(scale=[1, 0, 1]), "flattens"),
        (lambda d: d["nodes"][0].update(scale=[1, math.nan, 1]), "not finite"),
        (lambda d: d["accessors"][0].update(count=10**12), "does not fit"),
        (lambda d: d["accessors"][0].update(count=19), "differ in length"),
        (lambda d: d["accessors"][0].update(sparse={}), "sparse"),
        (lambda d: d["bufferViews"][0].update(byteStride=0), "does not fit"),
        (lambda d: d["buffers"][0].update(uri="..%2Fother.bin"), "outside the folder"),
        (lambda d: d["buffers"][0].update(uri="/other.bin"), "outside the folder"),
        (lambda d: d["buffers"][0].update(uri="gone.bin"), "'gone.bin', which it needs"),
    ],
)
def test_what_cannot_be_read_is_named(document, reload, edit, message):
    edit(document)
    with pytest.raises(InputError, match=rf"edited\.gltf: .*{message}"):
        reload(document)
