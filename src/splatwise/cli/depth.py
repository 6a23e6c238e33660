"""`splatwise depth`."""

from pathlib import Path

from splatwise.cli.flags import CapturePath, Output, Switch
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists
from splatwise.core.output import check_output, locked, staged
from splatwise.core.progress import progress


def depth(
    capture: CapturePath,
    /,
    output: Output = Path("depth"),
    model: str = "depth-anything/Depth-Anything-V2-Small-hf",
    backend: str | None = None,
    overwrite: Switch = False,
) -> None:
    """Predict a depth map for each photo, for `train --depth`.

    Args:
        capture: A COLMAP folder, a transforms.json, or what `poses` wrote.
        output: Where to write the maps.
        model: A Depth Anything network: its name on the Hugging Face hub, or a folder.
        backend: What computes: cpu, cuda or webgpu. By default, whichever `train` would take.
        overwrite: Replace earlier maps in the output folder.
    """
    check_exists(capture)
    with locked(output):
        check_output(output, ["**/*.npy"], overwrite=overwrite)
        with staged(output) as draft:  # other arrays there may be the user's own, and stay
            count = _predict(capture, draft, model, backend)
    print(f"Wrote {count} maps. Train with --depth {output}")


def _predict(capture: Path, folder: Path, model: str, backend: str | None) -> int:
    from splatwise.backends import chosen_name, use_backend
    from splatwise.captures import load_capture
    from splatwise.captures.panoramas import Face
    from splatwise.priors.maps import write_map
    from splatwise.priors.network import Network
    from splatwise.training.step.backend_selection import choose_backend

    views = load_capture(capture).views
    if any(isinstance(view, Face) for view in views):
        raise InputError("depth maps cannot be used with 360 panoramas")
    if outside := [view.name for view in views if ".." in Path(view.name).parts]:
        raise InputError(f"the map of {outside[0]} would lie outside the output folder")
    with use_backend(choose_backend(backend)):
        network = Network(model, chosen_name())
    with progress("Predicting depth", len(views)) as advance:
        for view in views:
            write_map(folder / f"{view.name.lstrip('/')}.npy", network.map_of(view))
            advance(view.name)
    return len(views)
