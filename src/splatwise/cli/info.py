"""`splatwise info`."""

import math
import operator
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro
from rich import filesize

from splatwise.core.errors import InputError
from splatwise.core.files import check_exists

if TYPE_CHECKING:
    from torch import Tensor

    from splatwise.captures import View
    from splatwise.core.splats import Vector

Facts = dict[str, str]

_MOST_LISTED = 4


def info(path: Annotated[Path, tyro.conf.arg(metavar="PATH")], /) -> None:
    """Describe a model or a capture.

    Args:
        path: A splat file, the folder of one, or anything that train takes.
    """
    check_exists(path)

    from splatwise.formats.catalog import find_model

    facts = _model_facts(file) if (file := find_model(path)) else _capture_facts(path)
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        print(f"{name:{width}}{value}")


def _model_facts(file: Path) -> Facts:
    from splatwise.core.activations import sigmoid
    from splatwise.core.attributes import summary
    from splatwise.core.background import without_background
    from splatwise.core.unpacking import META
    from splatwise.formats import load

    splats = load(file)
    staging, scene = splats.staging, without_background(splats)
    far = len(splats) - len(scene)
    parts = file.parent.iterdir() if file.name == META else [file]
    kind = " discs (2DGS)" if splats.flat else ", antialiased" if staging.antialiased else ""
    facts = {
        "Model": str(file),
        "Size": filesize.decimal(sum(part.stat().st_size for part in parts if part.is_file())),
        "Gaussians": f"{len(splats):,}{kind}",
        "SH degree": str(splats.sh_degree),
        **({"Attributes": summary(splats.attributes)} if splats.attributes else {}),
        **({"Background": f"{far:,} of them, left out of what follows"} if far else {}),
        **_bounds(scene.means, scene.origin),
    }
    if staging.crs:
        facts["CRS"] = staging.crs
    if len(splats):
        facts["Radius"] = _spread(scene.log_scales.amax(dim=1).exp())
        facts["Opacity"] = _spread(sigmoid(scene.opacity_logits))
    facts["Up"] = _point(staging.up, 3) if staging.up else "not recorded"
    if view := staging.view:
        decimals = _decimals(math.dist(view.eye, view.target))
        eye, target = (
            _point(map(operator.add, point, splats.origin), decimals)
            for point in (view.eye, view.target)
        )
        facts["Opening view"] = f"from {eye} to {target}, {math.degrees(view.fov):.0f} degrees"
    return facts


def _capture_facts(path: Path) -> Facts:
    from splatwise.captures import load_capture
    from splatwise.captures.archives import is_archive
    from splatwise.captures.kinds import identify
    from splatwise.captures.panoramas import one_per_photo
    from splatwise.captures.staging import staging_of

    is_other_file = path.is_file() and not is_archive(path)
    try:
        kind, source = identify(path)
    except InputError as error:
        raise InputError(f"{error}, nor a splat file" if is_other_file else error) from error
    facts = {"Capture": str(path if is_archive(path) else source), "Kind": kind.value}
    if kind.posed:
        capture = load_capture(path, max_size=sys.maxsize)
        photos, tests = one_per_photo(capture.views), one_per_photo(capture.test_views)
        return facts | {
            "Photos": f"{len(photos):,} with poses",
            **({"Test photos": f"{len(tests):,}, never trained on"} if tests else {}),
            "Sizes": _counted(f"{view.camera.width}x{view.camera.height}" for view in photos),
            "Lenses": _counted(map(_lens_of, photos)),
            **_carried([view.path for view in photos]),
            "Seed points": f"{len(capture.points):,}",
            **_bounds(capture.points, capture.origin),
            **({"CRS": capture.crs} if capture.crs else {}),
            "Up": _point(up, 3) if (up := staging_of(capture).up) else "unclear",
        }
    poses = "none yet; `splatwise train` or `splatwise poses` solves them"
    return facts | _footage_facts(source) | {"Poses": poses}


def _footage_facts(source: Path) -> Facts:
    from splatwise.captures.footage import footage_in
    from splatwise.captures.photos import photo_size

    def size_of(photo: Path) -> str:
        try:
            return "{}x{}".format(*photo_size(photo))
        except InputError as error:
            warnings.warn(str(error), stacklevel=2)
            return "unreadable"

    footage, facts = footage_in(source), {}
    if footage.photos:
        facts["Photos"] = f"{len(footage.photos):,}"
        facts["Sizes"] = _counted(map(size_of, footage.photos))
        facts |= _carried(footage.photos)
    if footage.videos:
        size = filesize.decimal(sum(video.stat().st_size for video in footage.videos))
        facts |= (
            {"Videos": f"{len(footage.videos):,}, {size}"} if source.is_dir() else {"Size": size}
        )
    if remarks := footage.left_out():
        facts["Left out"] = ". ".join(remarks)
    return facts


def _lens_of(view: "View") -> str:
    from splatwise.captures.panoramas import Face

    if isinstance(view, Face):
        return "EQUIRECTANGULAR, as cube faces"
    return view.lens.model if view.lens else "no distortion"


def _carried(photos: Sequence[Path]) -> Facts:
    """What the photos' EXIF and XMP say that helps to pose them."""
    import numpy as np

    from splatwise.captures.telemetry import nearby_metres, telemetry_of

    told = []
    for photo in photos:
        with suppress(InputError):
            told.append(telemetry_of(photo))
    counts = {
        "GPS": sum(x.has_fix for x in told),
        "focal length": sum(math.isfinite(x.focal) for x in told),
        "gimbal angles": sum(math.isfinite(x.up[0]) for x in told),
        "relative altitude": sum(math.isfinite(x.climb) for x in told),
    }
    listed = ", ".join(f"{name} ({count})" for name, count in counts.items() if count)
    facts = {"Tags": listed or "no GPS, focal length or gimbal angles"}
    if tagged := [x for x in told if x.has_fix]:
        east, north, _ = np.quantile([x.fix for x in tagged], 0.5, axis=0, method="lower")
        wide, long, _ = np.ptp(nearby_metres(tagged), axis=0)
        facts["GPS"] = (
            f"{wide:,.0f} by {long:,.0f} m, at latitude {north:.5f}, longitude {east:.5f}"
        )
    return facts


def _bounds(points: "Tensor", origin: "Vector") -> Facts:
    """Corners in the world, as `convert --box` takes them."""
    import numpy as np

    facts = {"Origin": " ".join(map(repr, origin))} if any(origin) else {}
    if len(points):
        corners = np.quantile(points.double().numpy(), [0, 0.05, 0.95, 1], axis=0) + origin
        decimals = _decimals(math.dist(corners[1], corners[2]))
        least, low, high, most = (_point(corner, decimals) for corner in corners)
        facts |= {"Bounds": f"{least} to {most}", "Middle 90%": f"{low} to {high}"}
    return facts


def _spread(values: "Tensor") -> str:
    import numpy as np

    low, median, high = np.quantile(values.numpy(), [0.05, 0.5, 0.95], method="nearest")
    return f"median {median:.3g}; 90% from {low:.3g} to {high:.3g}"


def _counted(names: Iterable[str]) -> str:
    counts = Counter(names)
    listed = ", ".join(f"{name} ({count})" for name, count in counts.most_common(_MOST_LISTED))
    return listed + (f" and {len(counts) - _MOST_LISTED} more" * (len(counts) > _MOST_LISTED))


def _decimals(length: float) -> int:
    """Enough to show a thousandth of `length`."""
    return max(0, 3 - math.floor(math.log10(length or 1)))


def _point(values: Iterable[float], decimals: int) -> str:
    return " ".join(f"{value:z.{decimals}f}" for value in values)
