"""Cards that NVRTC does not know by name."""

from types import SimpleNamespace

import pytest
import torch

from splatwise import FallbackWarning, available_backends
from splatwise.backends import cuda
from tests.backends.cuda.test_compiler import SMALL
from tests.emulator import emulating
from tests.harness import REFERENCE, Backend, assert_identical
from tests.scenes import cloud
from tests.support import require

KNOWN = {
    "12.8": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120],
    "13.0": [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
}


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return require("splatwise.backends.cuda.compiler")


@pytest.fixture
def plug_in(compiler, monkeypatch):
    """Makes torch report cards of these compute capabilities."""

    def plug_in(*capabilities):
        cards = [SimpleNamespace(name="Card", major=x, minor=y) for x, y in capabilities]
        monkeypatch.setattr(torch.version, "cuda", compiler.version())
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda x: capabilities[x.index])
        monkeypatch.setattr(compiler.nvrtc, "nvrtcGetSupportedArchs", lambda: (0, KNOWN["13.0"]))

    for cached in (cuda._obstacle, cuda._refusal):
        cached.cache_clear()
    yield plug_in
    for cached in (cuda._obstacle, cuda._refusal):
        cached.cache_clear()


@pytest.mark.parametrize(
    ("version", "card", "architecture"),
    [
        ("13.0", (8, 6), "sm_86"),
        ("13.0", (8, 7), "sm_87"),
        ("13.0", (13, 0), "compute_121"),
        ("12.8", (6, 1), "sm_61"),
        ("12.8", (10, 3), "sm_100"),  # sm_101 is a Tegra
        ("12.8", (12, 1), "sm_120"),
        ("12.8", (8, 8), "compute_86"),  # and so are these two
        ("12.8", (11, 0), "compute_100"),
    ],
)
def test_a_cuda_card_gets_the_nearest_code_it_runs(
    compiler, monkeypatch, version, card, architecture
):
    monkeypatch.setattr(compiler.nvrtc, "nvrtcGetSupportedArchs", lambda: (0, KNOWN[version]))
    assert compiler.architecture_for(*card) == architecture


def test_a_cuda_card_from_the_future_gets_ptx_that_ends_in_a_zero(compiler):
    code = compiler.compiled(SMALL, compiler.architecture_for(99, 0))
    assert b".entry entry(" in code
    assert code.index(b"\0") == len(code) - 1


@pytest.mark.parametrize("card", [(6, 1), (7, 0)])
def test_a_cuda_card_that_is_too_old_is_an_obstacle(plug_in, card):
    plug_in(card)
    (line,) = cuda.platform.obstacle().splitlines()
    assert "sm_75 and later, and this card is sm_{}{} (install torch".format(*card) in line
    assert "cuda" not in available_backends()


def test_an_old_cuda_card_does_not_stand_in_the_way_of_a_new_one(plug_in):
    plug_in((6, 1), (8, 9))
    old, new = map(cuda.platform.refusal, cuda.platform.devices())
    assert "sm_61" in old
    assert new is cuda.platform.obstacle() is None


def test_a_call_on_a_refused_cuda_card_hands_over_with_one_warning():
    scene = cloud(20, sh_degree=1)
    with emulating(), pytest.warns(FallbackWarning, match="too old; using the slow") as caught:  # noqa: PT031
        cuda.platform = cuda.platform._replace(refusal=lambda _: "too old")
        got = Backend("cuda").render(scene)
    assert len(caught) == 1
    assert_identical(got, REFERENCE.render(scene))
