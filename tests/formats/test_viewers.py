"""What we write opens in three.js and Spark, with not a word on the console."""

import shutil
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.formats.models import KINDS, STAGING, SURVEY, discs, labelled, scene
from tests.support import program, require

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*this format")]

READS = {
    "three": ["ply", "ply_3dgs", "splat", "spz", "spz3", "glb", "gltf"],
    "spark": ["ply", "ply_3dgs", "compressed", "splat", "spz", "spz3", "sog"],
}
# Both keep each file's own axes.
AXES = {"spz": [1, -1, -1], "spz3": [1, -1, -1], "glb": [-1, -1, 1], "gltf": [-1, -1, 1]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that is served, a page on it, and all that the page has complained of."""
    folder, complaints = tmp_path_factory.mktemp("site"), []
    (folder / "node_modules").symlink_to(Path(program("splat-transform")).parents[1])
    shutil.copy(Path(__file__).with_name("viewers.html"), folder / "index.html")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        require("playwright.sync_api").sync_playwright() as playwright,
    ):
        Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(
            executable_path=program("chromium"), args=flags
        ).new_page()
        page.on("console", lambda m: m.type in ("warning", "error") and complaints.append(m.text))
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.wait_for_function("'spark' in window")
        yield folder, page, complaints
        server.shutdown()


@pytest.mark.parametrize("model", ["plain", "survey", "discs"])
@pytest.mark.parametrize(("viewer", "name"), [(v, n) for v, names in READS.items() for n in names])
def test_a_viewer_opens_it(site, viewer, name, model):
    folder, page, complaints = site
    complaints.clear()
    splats = labelled(replace(scene(), staging=STAGING))
    splats = {"plain": splats, "survey": replace(splats, origin=SURVEY), "discs": discs(splats)}[
        model
    ]
    kind = KINDS["ply_3dgs" if (name, model) == ("ply", "discs") else name]
    url = kind.write(folder / viewer / name / model, splats).relative_to(folder).as_posix()
    centres = np.reshape(page.evaluate(f"url => {viewer}(url)", url), (-1, 3)) * AXES.get(name, 1)
    assert len(centres) == len(splats)
    assert KDTree(centres).query(splats.means, p=np.inf)[0].max() <= kind.means + 1e-6
    # The price of keeping an origin or discs in an SPZ.
    has_record = name == "spz" and model != "plain"
    assert [text for text in complaints if not (has_record and "extension" in text)] == []
