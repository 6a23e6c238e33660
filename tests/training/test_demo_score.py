"""The default recipe on the demo's capture, so that a worse recipe cannot land unseen."""

import json

import pytest

from tests.cli.running import splatwise

# After a change that raises it, put the new score here and in docs/performance.md.
PSNR = 33.5


def test_the_demo_keeps_its_score(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATWISE_BACKEND", "cpu")
    monkeypatch.setattr("splatwise.cli.demo._FRAMES", 2)
    assert splatwise("demo", "-o", tmp_path) == 0
    score = json.loads((tmp_path / "metrics.json").read_text())["psnr"]
    assert score == pytest.approx(PSNR, abs=0.3)
