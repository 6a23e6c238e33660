"""One HTML file with a model and its renderer, or for a large model a folder to host."""

import base64
import html
import json
import re
from dataclasses import replace
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from splatwise.core.errors import InputError
from splatwise.core.files import write_together
from splatwise.core.splats import Splats, Staging, rebased
from splatwise.editing.framing import orbit_around
from splatwise.editing.poses import upright_axes
from splatwise.formats.catalog import check_free, encode
from splatwise.sharing.renderer import renderer

MOST_GAUSSIANS = 3_000_000  # in one file, about 70 MB; a phone holds all that as text first

_MODEL = "scene.sog"
_DISTANCE = 3.0  # of the opening view; the viewer's speeds suit a scene of about this size
_EFFECTS = "sharpness", "bloom", "grading", "vignette", "fringing"


def is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def save_page(path: Path, splats: Splats, *, overwrite: bool) -> tuple[Path, int]:
    """Returns what was written, which past `MOST_GAUSSIANS` is a folder, and its bytes."""
    hosted = len(splats) > MOST_GAUSSIANS
    folder = path.with_suffix("")
    if hosted and folder.is_file():
        raise InputError(f"{folder} is a file, but a model this large needs a folder of that name")
    files = [folder / "index.html", folder / _MODEL] if hosted else [path]
    for file in files:
        check_free(file, overwrite)

    parts, (staged, camera) = renderer(), _staged(splats)
    model = encode(staged, "sog", path)
    inline = "" if hosted else f"data:application/zip;base64,{base64.b64encode(model).decode()}"
    settings = {
        **{"version": 2, "tonemapping": "none", "highPrecisionRendering": False},
        **{"background": {"color": [0, 0, 0]}, "animTracks": [], "annotations": []},
        "postEffectSettings": {name: {"enabled": False} for name in _EFFECTS},
        "cameras": [{"initial": camera}],
        "startMode": "default",
    }
    scene = {"settings": settings, "antialiased": splats.staging.antialiased}
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = Template(template).substitute(
        title=html.escape(path.stem),
        style=parts.style,
        script=_inert(parts.script),
        licences=_inert(parts.licences),
        scene=json.dumps(scene | {"model": inline or _MODEL}),
    )
    contents = dict(zip(files, [page.encode(errors="replace"), model], strict=False))
    write_together(contents)
    return folder if hosted else path, sum(map(len, contents.values()))


def _staged(splats: Splats) -> tuple[Splats, dict[str, object]]:
    """Upright round zero at the viewer's scale, and the opening camera in the viewer's axes.

    Where on Earth the model is, and where its photos were taken, stay behind.
    """
    orbit = orbit_around(splats)
    right = upright_axes(-orbit.offset, orbit.up)[:, 0]
    axes = np.stack([right, -orbit.up, np.cross(orbit.up, right)]) * _DISTANCE / orbit.distance
    bare = replace(
        rebased(splats, splats.origin + orbit.target),
        origin=(0.0, 0.0, 0.0),
        staging=Staging(antialiased=splats.staging.antialiased),
        attributes={},
    )
    # The viewer gives a model half a turn about z. A hair back, lest it look straight down.
    eye = axes @ orbit.offset * [-1, -1, 1] - [0, 0, 1e-3 * _DISTANCE]
    camera = {"position": eye.tolist(), "target": [0, 0, 0], "fov": orbit.fov}
    return bare.transformed(axes), camera


def _inert(text: str) -> str:
    """Without what would end a script element early, or keep it from ending."""
    return re.sub(r"<(?=/script|!--)", r"\\x3C", text, flags=re.IGNORECASE)
