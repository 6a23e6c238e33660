"""The page's renderer: PlayCanvas's SuperSplat Viewer (MIT), as a pinned npm package.

A release puts the package's archive beside this file. Otherwise npm fetches it on first use.
"""

import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write

PACKAGE = "@playcanvas/supersplat-viewer@1.44.0"

_ARCHIVE = "playcanvas-supersplat-viewer-1.44.0.tgz"
_SHA256 = "635634709cbf466fce51cae354f35bc0e5c76009cb39c6ab24247ed043ad1ff9"
_MEMBERS = "public/index.js", "public/index.css", "LICENSE", "THIRD_PARTY_NOTICES.md"
_PATIENCE = 300  # seconds


class Renderer(NamedTuple):
    script: str  # a module that defines `createViewer`
    style: str
    licences: str


def renderer() -> Renderer:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "splatwise")
    places = [folder / _ARCHIVE for folder in (Path(__file__).parent, cache)]
    path = next((x for x in places if x.is_file() and _is_pinned(x)), None) or fetch(cache)
    with tarfile.open(path) as archive:
        files = (archive.extractfile(f"package/{name}") for name in _MEMBERS)
        script, style, *licences = (file.read().decode() for file in files if file)
    return Renderer(script, style, "\n".join(licences))


def fetch(folder: Path) -> Path:
    """Bring the archive into `folder`, by the user's own npm and its registry."""
    if not (npm := shutil.which("npm")):
        raise InputError(f"a page needs {PACKAGE}, which npm fetches once: install Node.js")
    with tempfile.TemporaryDirectory() as temporary:
        command = [npm, "pack", "--ignore-scripts", "--loglevel=error", PACKAGE]
        try:
            subprocess.run(
                command, cwd=temporary, capture_output=True, timeout=_PATIENCE, check=True
            )
        except subprocess.SubprocessError as error:
            raise InputError(
                f"a page needs {PACKAGE}, and `npm pack` could not fetch it"
            ) from error
        if not _is_pinned(fetched := Path(temporary, _ARCHIVE)):
            raise InputError(f"npm gave an archive that is not the published {PACKAGE}")
        with atomic_write(folder / _ARCHIVE) as file:
            file.write(fetched.read_bytes())
    return folder / _ARCHIVE


def _is_pinned(path: Path) -> bool:
    return hashlib.sha256(path.read_bytes()).hexdigest() == _SHA256


if __name__ == "__main__":
    print(fetch(Path(__file__).parent))
