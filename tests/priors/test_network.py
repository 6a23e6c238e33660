import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from splatwise.backends import webgpu
from splatwise.captures import View
from splatwise.core.errors import InputError
from splatwise.priors.maps import read_map
from splatwise.priors.network import Network
from tests.cli.running import splatwise
from tests.spatial.test_networks import depth_anything
from tests.support import lacking, require
from tests.training.captures import save_tiny_capture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The real architecture with random weights, in a folder as the hub would leave it."""
    torch.manual_seed(0)
    depth_anything().save_pretrained(folder := tmp_path_factory.mktemp("network"))
    return folder


@pytest.fixture
def small_pictures(monkeypatch):
    monkeypatch.setattr("splatwise.priors.network._SIDE", 28)


@pytest.mark.usefixtures("small_pictures")
def test_the_command_writes_the_networks_maps_once(saved, tmp_path, capsys):
    capture = save_tiny_capture(tmp_path / "capture")
    command = "depth", capture, "-o", tmp_path / "maps", "--model", saved, "--backend", "cpu"
    assert splatwise(*command) == 0
    photo = np.array(Image.open(capture / "images/view_0003.png"))
    written = read_map(tmp_path / "maps/view_0003.png.npy")
    assert (written.shape, len(list((tmp_path / "maps").iterdir()))) == ((24, 32), 10)
    assert written.std() > 0
    np.testing.assert_array_equal(written, Network(str(saved)).predict(photo))
    assert splatwise(*command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_photos_are_prepared_as_the_networks_own_processor_does(saved, monkeypatch):
    processor = require("transformers").DPTImageProcessorPil(
        size={"height": 518, "width": 518},
        keep_aspect_ratio=True,
        ensure_multiple_of=14,
        resample=Image.Resampling.BICUBIC,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    photo, seen = np.random.default_rng(0).integers(256, size=(600, 800, 3), dtype=np.uint8), []
    network = Network(str(saved))

    def forward(pixels):
        seen.append(pixels)
        return type("Output", (), {"predicted_depth": pixels[:, 0]})

    monkeypatch.setattr(network, "_model", forward)
    assert network.predict(photo).shape == (518, 691)
    torch.testing.assert_close(seen[0], processor(photo, return_tensors="pt").pixel_values)


@pytest.mark.usefixtures("small_pictures")
def test_webgpu_gives_the_cpus_map(saved):
    if reason := webgpu.obstacle():
        lacking(f"WebGPU ({reason})")
    photo = np.random.default_rng(0).integers(256, size=(28, 42, 3), dtype=np.uint8)
    with torch.profiler.profile() as profile:
        got = Network(str(saved), "webgpu").predict(photo)
    assert not [x.key for x in profile.key_averages() if "convolution" in x.key]
    np.testing.assert_allclose(got, Network(str(saved)).predict(photo), rtol=1e-4, atol=1e-4)


def test_a_map_lies_as_its_photo_is_stored(saved, tmp_path, monkeypatch):
    network, stored = Network(str(saved)), np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
    monkeypatch.setattr(network, "predict", lambda photo: photo[..., 0])
    for orientation in range(1, 9):
        (tags := Image.Exif())[ExifTags.Base.Orientation] = orientation
        Image.fromarray(stored).save(path := tmp_path / f"{orientation}.png", exif=tags)
        np.testing.assert_array_equal(network.map_of(View("a", path, None)), stored[..., 0])


def test_what_is_not_the_network_is_refused(saved, tmp_path):
    (tmp_path / "config.json").write_bytes((saved / "config.json").read_bytes())
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    with pytest.raises(InputError, match=r"cannot load the network.*safetensors"):
        Network(str(tmp_path))
    require("safetensors.torch").save_file({"x": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="does not hold the weights"):
        Network(str(tmp_path))
