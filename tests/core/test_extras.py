import sys

import pytest

from splatwise.core import extras
from splatwise.core.errors import InputError


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"^a video needs av: pip install 'splatwise\[video\]'$"):
        extras.require("video", "a video")
