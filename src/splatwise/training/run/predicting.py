"""From a capture to the folder of depth maps that `train --depth` reads."""

from pathlib import Path

from splatwise.backends import chosen_name, use_backend
from splatwise.captures import load_capture
from splatwise.core.errors import InputError
from splatwise.core.output import check_output, make_writable
from splatwise.core.progress import progress
from splatwise.priors.maps import write_map
from splatwise.priors.network import Network
from splatwise.training.step.backend_selection import choose_backend


def predict_to_folder(
    capture: Path, folder: Path, model: str, backend: str | None, *, overwrite: bool
) -> int:
    """Write `NAME.npy` for each photo, and return their number."""
    check_output(folder, ["**/*.npy"], overwrite=overwrite)
    views = load_capture(capture).views
    if outside := [view.name for view in views if ".." in Path(view.name).parts]:
        raise InputError(f"the map of {outside[0]} would lie outside {folder}")
    with use_backend(choose_backend(backend)):
        network = Network(model, chosen_name())
    make_writable(folder)
    with progress("Predicting depth", len(views)) as advance:
        for view in views:
            write_map(folder / f"{view.name.lstrip('/')}.npy", network.map_of(view))
            advance(view.name)
    return len(views)
