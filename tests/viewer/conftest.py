import pytest

from tests.support import program, require


@pytest.fixture(scope="module")
def chromium():
    require("viser")
    with require("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)
