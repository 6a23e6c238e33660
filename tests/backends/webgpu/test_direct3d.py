"""The choice of Direct3D's shader compiler, which can be followed on any system."""

import pytest

from splatwise.backends import webgpu
from splatwise.backends.webgpu.adapters import adapters
from splatwise.backends.webgpu.errors import Guard
from tests.support import require


@pytest.fixture
def asked(device, monkeypatch, tmp_path):
    """What wgpu is told about the compiler, with only `tmp_path` on the PATH."""

    def asked():
        told = {}
        extras = require("wgpu.backends.wgpu_native.extras")
        monkeypatch.setattr(extras, "set_instance_extras", lambda _, **named: told.update(named))
        adapters.__wrapped__()
        return told["dx12_compiler"], told["dxc_path"]

    monkeypatch.setenv("PATH", str(tmp_path))
    return asked


def test_webgpu_takes_dxc_from_beside_its_program_but_not_a_stray_library(asked, tmp_path):
    (library := tmp_path / "dxcompiler.dll").touch()
    assert asked() == ("fxc", None)
    (tmp_path / "dxc").touch(0o755)
    assert asked() == ("dxc", str(library))
    library.unlink()
    assert asked() == ("fxc", None)


def test_webgpu_takes_dxc_from_a_conda_environment(asked, tmp_path, monkeypatch):
    (library := tmp_path / "Library/bin/dxcompiler.dll").parent.mkdir(parents=True)
    library.touch()
    monkeypatch.setattr("sys.exec_prefix", str(tmp_path))
    assert asked() == ("dxc", str(library))


def test_a_webgpu_shader_that_fxc_rejects_says_how_to_get_dxc(device):
    message = "Internal error: FXC D3DCompile error (0x80004005):\nblend(9,5): error X3663: sync\n"
    with pytest.raises(webgpu.DeviceError) as caught, Guard(device.adapter):
        raise require("wgpu").GPUValidationError(message)
    (line,) = str(caught.value).splitlines()
    assert "github.com/microsoft/DirectXShaderCompiler/releases" in line
    assert line.endswith("error X3663: sync")
