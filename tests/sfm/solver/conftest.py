import importlib

import pytest

from splatwise.backends import cpu
from tests.support import require

require("pycolmap")
require("cv2")


@pytest.fixture
def graph(tmp_path):
    """An empty view graph of the photos in `tmp_path/images`."""
    from splatwise.sfm.solver.view_graph import ViewGraph

    (tmp_path / "images").mkdir()
    return ViewGraph(tmp_path / "images", tmp_path, importlib.import_module(cpu.module_name()), 1)
