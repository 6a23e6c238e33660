import pytest

import splatwise
from splatwise.captures.demo import write_demo_capture
from tests.surfaces.scenes import ball_scan, field_scan


@pytest.fixture(scope="session")
def ball(tmp_path_factory):
    return ball_scan(tmp_path_factory.mktemp("ball"))


@pytest.fixture(scope="session")
def field(tmp_path_factory):
    return field_scan(tmp_path_factory.mktemp("field"))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A model that was really trained, of shapes that are known exactly."""
    write_demo_capture(folder := tmp_path_factory.mktemp("demo"))
    capture = splatwise.load_capture(folder)
    return splatwise.Trainer(capture, splatwise.TrainConfig(backend="cpu")).train(), capture
