"""The shaders under Dawn, which proves barriers uniform and weighs workgroup memory.

wgpu does neither, and lavapipe forgives faults of both kinds that would break a real adapter.
"""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from splatwise import spatial, use_backend
from splatwise.backends.webgpu import shaders
from splatwise.training.step import self_test, train_step
from tests.backends.test_compositing import CONIC, composited, on_screen
from tests.harness import Backend
from tests.modes import in_mode
from tests.scenes import cloud
from tests.support import program
from tests.training.densify.scenes import ROUND, Scene
from tests.training.steps import MODES, run

pytestmark = pytest.mark.slow


def errors(entries_and_texts):
    """Dawn comes with splat-transform."""
    beside = Path(program("splat-transform")).resolve()
    command = [program("node"), Path(__file__).with_name("validate.mjs"), beside]
    given = json.dumps([*entries_and_texts])
    return json.loads(subprocess.check_output(command, input=given, text=True))


def tour(device, folder):
    """Every kernel, and the compositor with its largest and its smallest slots."""
    self_test.check("webgpu", torch.device("cpu"))
    with use_backend("webgpu"):
        run(train_step, steps=1, wants_screens=True, **MODES["batch of all"])
        run(train_step, steps=1, **MODES["thin surfaces"])
    under_a_sky = Scene.under_a_sky(folder)
    for scene in (under_a_sky, replace(under_a_sky, sky=None)):
        scene.densifier().after_step(scene.model("webgpu"), ROUND)
    wide = in_mode("covars absgrad", cloud(40, channels=6))
    surface = on_screen(cloud(40), CONIC, 7)
    for subgroups in {False, device.limits.subgroups}:
        with device.restricted(subgroups=subgroups):
            Backend("webgpu").render(wide)
            composited(Backend("webgpu"), surface, surface=True, absgrad=True)
            Backend("webgpu").render(cloud(40_000, size=(1, 1)))
    with spatial.on_webgpu():
        image = spatial.conv2d(torch.ones(1, 8, 9, 9), torch.ones(8, 8, 3, 3)).relu()
        image = spatial.conv2d(image, torch.ones(8, 1, 3, 3), groups=8)
        spatial.max_pool2d(spatial.interpolate(image, 9, mode="bicubic"), 2)


def test_dawn_takes_every_webgpu_kernel(device, monkeypatch, tmp_path):
    texts, pipeline = {}, device._pipeline

    def noting(kernel, buffers):
        texts[kernel, buffers] = (found := pipeline(kernel, buffers)).shader.text
        return found

    monkeypatch.setattr(device, "_pipeline", noting)
    tour(device, tmp_path)
    assert {(kernel.file, kernel.entry) for kernel, _ in texts} == {
        (path.relative_to(shaders.SOURCES).as_posix(), entry)
        for path in shaders.SOURCES.rglob("*.wgsl")
        for entry in re.findall(r"@compute.*\s+fn (\w+)", path.read_text("utf-8"))
    }
    found = errors((kernel.entry, text) for (kernel, _), text in texts.items())
    assert found == [None] * len(texts)


def test_dawn_sees_what_webgpu_forbids():
    start = "@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) lane: u32)"
    divided = start + "{ if lane > 0 { workgroupBarrier(); } }"
    greedy = "var<workgroup> room: array<u32, 4097>;" + start + "{ room[lane] = 0; }"
    first, second = errors(("main", text) for text in (divided, greedy))
    assert "uniform control flow" in first
    assert "workgroup storage" in second
