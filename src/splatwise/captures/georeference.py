"""Where a solved capture lies in the world: a small file beside its COLMAP model.

The model itself stays near zero, for the many tools that read it as float32.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatwise.captures.capture import Capture
from splatwise.captures.colmap import listings_in
from splatwise.core.errors import InputError
from splatwise.core.json_tree import JsonTree
from splatwise.core.output import GEOREFERENCE
from splatwise.core.splats import vector
from splatwise.core.unpacking import FormatError, cause_of
from splatwise.formats.metadata import checked_crs


def georeferenced(capture: Capture, root: Path) -> Capture:
    """The capture of the COLMAP folder `root`, with what any such file says. Its z is then up."""
    listing, *others = listings_in(root)
    if others or not (path := listing.with_name(GEOREFERENCE)).is_file():
        return capture
    try:
        table = JsonTree.parse(path.read_bytes())
        origin, crs = table["origin"].numbers(3), table["crs"].value
        if not np.isfinite(origin).all():
            raise table["origin"].refusal("finite")
        crs = None if crs is None else checked_crs(crs)
    except (FormatError, OSError) as error:
        raise InputError(f"{path}: {cause_of(error)}") from error
    return replace(capture, origin=vector(origin + capture.origin), crs=crs, up=(0.0, 0.0, 1.0))
