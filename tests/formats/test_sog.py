import json
from dataclasses import replace
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from splatwise import InputError, Staging, load
from splatwise.core.morton import morton_order
from splatwise.formats.quantising import codebook
from tests.formats.models import KINDS, assert_near, assert_same, matched, scene
from tests.support import relative_error


def edit_meta(path, edit):
    meta = json.loads(path.read_text())
    edit(meta)
    path.write_text(json.dumps(meta))


def test_version_1(tmp_path):
    """Written from the older layout, apart from the product."""
    splats = scene(64, 1)
    splats.quats[:, 2] = 2  # the largest, so that the tag is 254

    def images(names, values, low, high, shape=(8, 8)):
        top = 256 ** len(names) - 1
        levels = np.rint((values - low) / (high - low) * top).astype(int).reshape(*shape, -1)
        for byte, name in enumerate(names):
            picture = Image.fromarray((levels >> 8 * byte).astype(np.uint8))
            picture.save(tmp_path / name, lossless=True, exact=True)
        return {"mins": np.asarray(low).tolist(), "maxs": np.asarray(high).tolist(), "files": names}

    def ranged(names, values):
        entry = images(names, values.numpy(), values.amin(0).numpy(), values.amax(0).numpy())
        return entry | {"shape": values.shape}

    others = torch.nn.functional.normalize(splats.quats)[:, [0, 1, 3]].numpy() * 2**0.5
    images(["labels.webp"], np.pad(np.arange(64)[:, None], ((0, 0), (0, 2))), 0, 255)
    meta = {
        "means": ranged(["l.webp", "u.webp"], splats.means.sign() * splats.means.abs().log1p()),
        "scales": ranged(["scales.webp"], splats.log_scales),
        "quats": images(["q.webp"], np.c_[(others + 1) * 127.5, np.full(64, 254)], 0, 255),
        "sh0": ranged(
            ["sh0.webp"], torch.cat([splats.sh0[:, 0], splats.opacity_logits[:, None]], 1)
        ),
        "shN": images(["centres.webp"], splats.shN.numpy(), -0.5, 0.5, (1, 192)),
    }
    meta["shN"]["files"].append("labels.webp")
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    assert_near(load(tmp_path), splats, replace(KINDS["sog"], opacities=0.003))


def version_3(folder, splats, opacities):
    """Ours, with its rotations and opacities packed anew. The Gaussians are in Morton order."""
    path = KINDS["sog folder"].write(folder, splats)
    turns = Rotation.from_quat(splats.quats.roll(-1, 1)).as_rotvec() / np.pi
    sh0 = np.array(Image.open(path.with_name("sh0.webp")).convert("RGBA"))
    sh0[..., 3] = np.rint(204 * opacities.sqrt().numpy()).reshape(20, 20)
    quats = np.rint(127 * turns + 128).astype(np.uint8).reshape(20, 20, 3)
    for name, pixels in (("sh0.webp", sh0), ("quats.webp", quats)):
        Image.fromarray(pixels).save(path.with_name(name), lossless=True, exact=True)
    edit_meta(path, lambda meta: meta.update(version=3))
    return path


@pytest.mark.filterwarnings("error::UserWarning")
def test_version_3(tmp_path):
    splats = scene()[morton_order(scene().means)]
    splats.quats[0] = torch.tensor([1.0, 0, 0, 0])
    path = version_3(tmp_path, splats, splats.opacity_logits.sigmoid())
    assert_near(load(path), splats, replace(KINDS["sog"], opacities=1 / 204))
    edit_meta(path, lambda meta: meta.update(comments=["postshot.anti_aliasing=1"]))
    assert load(path).staging.antialiased
    edit_meta(path, lambda meta: meta.update(blind=[{"fields": [{"name": "id", "type": "u8"}]}]))
    with pytest.warns(UserWarning, match="blind data, id"):
        load(path)


def test_version_3_with_opacities_above_one(tmp_path):
    splats = scene()[morton_order(scene().means)]
    path = version_3(tmp_path, splats, torch.tensor([1.5, 1.0]).repeat(200))
    with pytest.warns(UserWarning, match="200 of 400 Gaussians have an opacity above 1"):
        assert load(path).opacity_logits.sigmoid().min() > 0.9999


def test_version_3_has_labels_of_24_bits(tmp_path):
    path = version_3(tmp_path, splats := scene(degree=1), torch.ones(400))
    palette = np.zeros((1025, 64 * 3, 3), np.uint8)
    palette[1024] = 255
    Image.fromarray(palette).save(path.with_name("shN_centroids.webp"), lossless=True)
    Image.new("RGB", (20, 20), (0, 0, 1)).save(path.with_name("shN_labels.webp"), lossless=True)
    assert (load(path).shN == splats.shN.max()).all()


def test_a_folder_zipped_by_hand(tmp_path):
    path = KINDS["sog folder"].write(tmp_path, scene())
    with ZipFile(tmp_path / "zipped.sog", "w", ZIP_DEFLATED) as archive:
        for file in path.parent.iterdir():
            archive.write(file, f"scène/{file.name}")
    assert_same(load(tmp_path / "zipped.sog"), load(path))


def test_antialiasing_is_marked_as_playcanvas_reads_it(tmp_path):
    path = KINDS["sog folder"].write(tmp_path, replace(scene(), staging=Staging(antialiased=True)))
    assert json.loads(path.read_text())["model"] == "antialiased"
    edit_meta(path, lambda meta: meta.update(model="other"))
    with pytest.warns(UserWarning, match="'other' is unknown"):
        assert not load(path).staging.antialiased


def test_a_palette_finds_shared_harmonics(tmp_path):
    splats = scene(6000, 2)
    splats = replace(splats, shN=splats[torch.arange(6000) % 100].shN)
    got = matched(load(KINDS["sog"].write(tmp_path, splats)), splats)
    assert relative_error(got.shN, splats.shN) < 0.01


def test_a_null_first_code(tmp_path):
    path = KINDS["sog folder"].write(tmp_path, scene())
    edit_meta(path, lambda meta: meta["scales"]["codebook"].__setitem__(0, None))
    assert_near(load(path), scene(), KINDS["sog"], steps=3)


def test_a_codebook_is_near_the_best_and_keeps_few_values_exactly():
    values = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    codes, labels = codebook(values)
    best = np.pi * 3**0.5 / 2 / 256**2  # for a normal distribution
    assert np.square(codes[labels] - values).mean() < 1.05 * best
    again, relabelled = codebook(codes[labels])
    assert (again[relabelled] == codes[labels]).all()


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda meta: meta.update(version=4), "SOG version 4"),
        (lambda meta: meta.update(count=401), "too small for 401"),
        (lambda meta: meta.update(count=10**12), "would unpack to"),
        (lambda meta: meta.update(count=-1), "count, -1"),
        (lambda meta: meta["means"].update(mins=[None] * 3), "every one of its Gaussians has NaN"),
        (lambda meta: meta.update(splatwise={"up": ["n/a", 0, 1]}), "up is not 3 finite numbers"),
        (lambda meta: meta.pop("quats"), "'quats' is missing"),
        (lambda meta: meta["means"].update(mins=[0, 0]), "ranges for 2 channels"),
        (lambda meta: meta["quats"].update(files=["../loose/quats.webp"]), "outside the folder"),
        (lambda meta: meta["quats"].update(files=["C:\\quats.webp"]), "outside the folder"),
        (lambda meta: meta["quats"].update(files=["gone.webp"]), "'gone.webp', which it needs"),
        (lambda meta: meta["quats"].update(files=["meta.json"]), "not a WebP or PNG"),
        (lambda meta: meta["quats"].update(files=["sh0.webp"]), "quaternions are damaged"),
        (lambda meta: meta["shN"].update(files=["sh0.webp"] * 2), "fits no degree"),
        (
            lambda meta: meta["shN"]["files"].insert(1, "means_l.webp"),
            "past the end of its palette",
        ),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, edit, message):
    edit_meta(path := KINDS["sog folder"].write(tmp_path, scene()), edit)
    with pytest.raises(InputError, match=rf"meta\.json: .*{message}"):
        load(path)
