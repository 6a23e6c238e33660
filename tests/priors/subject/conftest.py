import pytest

from splatwise.captures import load_capture
from tests.priors.subject.scene import save_scene


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return load_capture(save_scene(tmp_path_factory.mktemp("scene")))
