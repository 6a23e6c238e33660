"""What `splatwise info` and `splatwise convert` tell people."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from splatwise.captures import Capture, load_capture
from splatwise.captures.kinds import Kind, files_under, identify
from splatwise.captures.photos import is_photo, photo_size
from splatwise.captures.staging import staging_of
from splatwise.core.activations import sigmoid
from splatwise.core.errors import InputError
from splatwise.core.splats import Splats, Vector
from splatwise.core.unpacking import META
from splatwise.formats.catalog import find_model, load

Facts = dict[str, str]

_SHARES = [0.05, 0.5, 0.95]
_MOST_LISTED = 4


def describe(path: Path) -> str:
    """A fact on each line."""
    if file := find_model(path):
        facts = _model_facts(load(file))
        files = file.parent.iterdir() if file.name == META else [file]
        size = sum(part.stat().st_size for part in files if part.is_file())
        facts = {"Model": str(file), "Size": _size(size), **facts}
    else:
        try:
            kind, source = identify(path)
        except InputError as error:
            raise InputError(f"{error}, nor a splat file" if path.is_file() else error) from error
        facts = {"Capture": str(source), "Kind": kind.value}
        if kind.posed:
            facts |= _capture_facts(load_capture(path, max_size=sys.maxsize))
        else:
            facts |= _unposed_facts(kind, source)
    width = max(map(len, facts)) + 2
    return "\n".join(f"{name:{width}}{value}" for name, value in facts.items())


def describe_conversion(
    before: Splats, after: Splats, dropped: Mapping[str, int], target: Path, size: int
) -> str:
    lines = [f"Read {len(before):,} Gaussians of SH degree {before.sh_degree}"]
    lines += [f"Dropped {count:,} {reason}" for reason, count in dropped.items()]
    if after.sh_degree < before.sh_degree:
        lines.append(f"Dropped the SH above degree {after.sh_degree}")
    if len(after) < len(before):
        lines.append(f"Kept {len(after):,}")
    return "\n".join([*lines, f"Wrote {target}: {_size(size)}"])


def _model_facts(splats: Splats) -> Facts:
    staging = splats.staging
    kind = " discs (2DGS)" if splats.flat else ", antialiased" if staging.antialiased else ""
    facts = {"Gaussians": f"{len(splats):,}{kind}", "SH degree": str(splats.sh_degree)}
    facts |= _place(splats.means, splats.origin)
    if len(splats):
        facts["Radius"] = _spread(splats.log_scales.amax(dim=1).exp())
        facts["Opacity"] = _spread(sigmoid(splats.opacity_logits))
    facts["Up"] = _point(staging.up, 3) if staging.up else "not recorded"
    if view := staging.view:
        places = (np.add(point, splats.origin) for point in (view.eye, view.target))
        eye, target = (
            _point(place, _decimals(math.dist(view.eye, view.target))) for place in places
        )
        facts["Opening view"] = f"from {eye} to {target}, {math.degrees(view.fov):.0f} degrees"
    return facts


def _capture_facts(capture: Capture) -> Facts:
    views = capture.views
    return {
        "Photos": f"{len(views):,} with poses",
        "Sizes": _tally(f"{view.camera.width}x{view.camera.height}" for view in views),
        "Lenses": _tally(view.lens.model if view.lens else "no distortion" for view in views),
        "Seed points": f"{len(capture.points):,}",
        **_place(capture.points, capture.origin),
        "Up": _point(up, 3) if (up := staging_of(capture).up) else "unclear",
    }


def _unposed_facts(kind: Kind, source: Path) -> Facts:
    if kind is Kind.VIDEO:
        facts = {"Size": _size(source.stat().st_size)}
    else:
        sizes = [
            "{}x{}".format(*photo_size(file)) for file in files_under(source) if is_photo(file)
        ]
        facts = {"Photos": f"{len(sizes):,}", "Sizes": _tally(sizes)}
    return facts | {"Poses": "none yet; `splatwise train` or `splatwise poses` solves them"}


def _place(points: Tensor, origin: Vector) -> Facts:
    """Corners in the world, as `convert --box` takes them."""
    facts = {"Origin": " ".join(map(repr, origin))} if any(origin) else {}
    if len(points):
        corners = np.quantile(points.double().numpy(), [0, 0.05, 0.95, 1], axis=0) + origin
        decimals = _decimals(math.dist(corners[1], corners[2]))
        least, low, high, most = (_point(corner, decimals) for corner in corners)
        facts |= {"Bounds": f"{least} to {most}", "Middle 90%": f"{low} to {high}"}
    return facts


def _spread(values: Tensor) -> str:
    low, median, high = np.quantile(values.numpy(), _SHARES, method="nearest")
    return f"median {median:.3g}; 90% from {low:.3g} to {high:.3g}"


def _tally(names: Iterable[str]) -> str:
    counts = Counter(names)
    listed = ", ".join(f"{name} ({count})" for name, count in counts.most_common(_MOST_LISTED))
    return listed + (f" and {len(counts) - _MOST_LISTED} more" * (len(counts) > _MOST_LISTED))


def _decimals(length: float) -> int:
    """Enough to show a thousandth of `length`."""
    return max(0, 3 - math.floor(math.log10(length or 1)))


def _point(values: Iterable[float], decimals: int) -> str:
    return " ".join(f"{value:z.{decimals}f}" for value in values)


def _size(count: int) -> str:
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count} bytes"
