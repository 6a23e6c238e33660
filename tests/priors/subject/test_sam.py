import numpy as np
import pytest
import torch

from splatwise.core.errors import InputError
from splatwise.priors.subject import finding, sam
from tests.priors.subject.scene import iou, truth
from tests.support import lacking, require

pytestmark = pytest.mark.slow


def test_the_real_network_finds_the_globe_with_the_same_bits_on_any_threads(scene, monkeypatch):
    require("transformers")
    try:
        require("huggingface_hub").hf_hub_download(sam.MODEL, "model.safetensors")
    except OSError:
        lacking(f"the weights of {sam.MODEL}")
    monkeypatch.setattr(finding, "_SCOUTS", 3)
    monkeypatch.setattr(finding, "_KEYS", 5)
    usual, runs = torch.get_num_threads(), {1: {}, 3: {}}
    try:
        for threads, masks in runs.items():
            torch.set_num_threads(threads)
            finding.find_masks(scene.views, scene.points.numpy(), masks.__setitem__)
    finally:
        torch.set_num_threads(usual)
    assert all(np.array_equal(runs[1][view], runs[3][view]) for view in scene.views)
    assert min(iou(runs[1][view], truth(view)) for view in scene.views) > 0.7


def test_what_is_not_the_network_is_refused(tmp_path):
    require("transformers").Sam2Config().save_pretrained(tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    with pytest.raises(InputError, match=r"cannot load the network.*safetensors"):
        sam.Network(str(tmp_path))
    require("safetensors.torch").save_file({"x": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="does not hold the weights of a SAM 2"):
        sam.Network(str(tmp_path))
