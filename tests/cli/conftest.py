import signal

import pytest

from tests.training.captures import save_tiny_capture


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return save_tiny_capture(tmp_path_factory.mktemp("capture"))


@pytest.fixture(autouse=True)
def _usual_signals():
    ctrl_c = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    hang_up = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which nohup ignores
    yield
    signal.signal(signal.SIGINT, ctrl_c)
    signal.signal(signal.SIGHUP, hang_up)
