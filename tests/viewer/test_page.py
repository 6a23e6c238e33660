"""Which frames a browser is sent, and where the page is served."""

import socket
from dataclasses import replace
from unittest.mock import Mock
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from splatwise import InputError
from splatwise.core.splats import Staging, Viewpoint
from splatwise.editing.framing import orbit_around
from splatwise.editing.poses import poses_of, unit
from splatwise.rendering.frames import FrameRenderer
from tests.support import require
from tests.viewer.browsers import Browser
from tests.viewer.models import FROM_MINUS_Y, globe

require("viser")
from splatwise.viewer.page import Page  # noqa: E402
from splatwise.viewer.server import Address, serving  # noqa: E402


@pytest.fixture(scope="module")
def server():
    with serving(Address("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def browsers(server, monkeypatch):
    connected = {}
    monkeypatch.setattr(server, "get_clients", connected.copy)
    return connected


@pytest.fixture
def clock(monkeypatch):
    """The page's own, which moves only when told to."""
    clock = Mock(now=0.0)
    monkeypatch.setattr("splatwise.viewer.page.time", Mock(perf_counter=lambda: clock.now))
    return clock


def blank_renderer(clock, pixels_per_second):
    def draw(camera, *_):
        clock.now += camera.width * camera.height / pixels_per_second
        return np.zeros((camera.height, camera.width, 0))

    return lambda: Mock(draw=draw)


def plain_page(server):
    return Page(server, "globe", orbit_around(replace(globe(100), staging=FROM_MINUS_Y)))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_page_opens_upright_on_the_recorded_view(server, browsers, scale):
    view = Viewpoint((2 * scale, -3 * scale, scale), (0.1 * scale, 0, 0), 0.7)
    up = tuple(unit(np.array([1, 0.5, -2])))
    splats = replace(globe(300, scale=scale), staging=Staging(up, view))
    orbit, renderer = orbit_around(splats), FrameRenderer(splats, scale)
    page = Page(server, "globe", orbit)
    browsers[0] = browser = Browser(server.initial_camera.position, server.initial_camera.fov)
    page.refresh(lambda: renderer)
    (camera,) = orbit.cameras(1, 40, 30)
    assert np.abs(browser.frames[0] - renderer.draw(camera).astype(int)).mean() < 0.5

    eye, target = page.coordinates.eye_and_target(camera)
    np.testing.assert_allclose([eye, target], [server.initial_camera.position, [0] * 3], atol=1e-3)


def test_outlines_join_each_eye_to_its_photos_corners(server):
    coordinates = plain_page(server).coordinates
    cameras = orbit_around(globe(100)).cameras(3, 40, 30)
    for camera, lines in zip(cameras, coordinates.frusta(cameras).reshape(3, 8, 2, 3), strict=True):
        (pose,) = poses_of([camera])
        corners = np.array([[0, 0, 1], [40, 0, 1], [40, 30, 1], [0, 30, 1]])
        ends = coordinates.place(
            pose[:3, 3] + corners @ camera.K.inverse().T.numpy() @ pose[:3, :3].T
        )
        for (start, end), far in zip(lines, ends, strict=False):
            np.testing.assert_allclose(start, coordinates.place(pose[:3, 3]), atol=1e-5)
            np.testing.assert_allclose(unit(end - start), unit(far - start), atol=1e-5)


def test_frames_are_coarse_while_moving_then_fine_then_none(server, browsers, clock):
    page, renderer = plain_page(server), blank_renderer(clock, 5e6)
    browsers[0] = browser = Browser(size=(1600, 900))
    for turn in range(10):
        browser.move((turn, -3, 0))
        page.refresh(renderer)
        page.refresh(renderer)
    assert len(browser.frames) == 10
    height, width, _ = browser.frames[-1].shape
    assert width * height == pytest.approx(5e6 / 25, rel=0.02)
    assert width / height == pytest.approx(16 / 9, rel=0.01)

    for _ in range(3):
        clock.now += 1
        page.refresh(renderer)
    assert [frame.shape[:2] for frame in browser.frames[10:]] == [(900, 1600)]
    page.invalidate()
    page.refresh(renderer)
    assert [frame.shape[:2] for frame in browser.frames[11:]] == [(900, 1600)]


def test_each_browser_gets_its_own_frames_within_bounds(server, browsers, clock):
    page, renderer = plain_page(server), blank_renderer(clock, 1e9)
    sizes = [(30, 50), (0, 0), (16_000, 9_000), (40, 30)]
    browsers.update(enumerate(Browser(size=size) for size in sizes))
    browsers[3].camera.position = (np.nan, 0, 0)
    for _ in range(2):
        page.refresh(renderer)
        clock.now += 1
    last = [browser.frames[-1].shape[:2] for browser in browsers.values() if browser.frames]
    assert last == [(50, 30), (1440, 2560)]


def test_the_page_is_served_and_cannot_be_shared(server, monkeypatch):
    with build_opener(ProxyHandler({})).open(server.url, timeout=30) as reply:
        assert reply.status == 200
    monkeypatch.setattr("viser._viser.ViserTunnel", Mock(side_effect=AssertionError))
    assert server.request_share_url() is None


def test_a_busy_port_is_refused_if_it_was_asked_for(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: Address already in use; choose"):
            Address("127.0.0.1", port)
        monkeypatch.setattr("splatwise.viewer.server._FIRST_PORT", port)
        with serving(Address("127.0.0.1", None)) as server:
            assert server.get_port() > port
    assert capsys.readouterr().out == ""
