"""`splatwise depth`."""

from pathlib import Path

from splatwise.cli.flags import CapturePath, Output, Switch
from splatwise.core.errors import InputError
from splatwise.core.output import check_output, make_writable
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
    from splatwise.backends import chosen_name, use_backend
    from splatwise.captures import load_capture
    from splatwise.priors.maps import write_map
    from splatwise.priors.network import Network
    from splatwise.training.step.backend_selection import choose_backend

    check_output(output, ["**/*.npy"], overwrite=overwrite)
    views = load_capture(capture).views
    if outside := [view.name for view in views if ".." in Path(view.name).parts]:
        raise InputError(f"the map of {outside[0]} would lie outside {output}")
    with use_backend(choose_backend(backend)):
        network = Network(model, chosen_name())
    make_writable(output)
    with progress("Predicting depth", len(views)) as advance:
        for view in views:
            write_map(output / f"{view.name.lstrip('/')}.npy", network.map_of(view))
            advance(view.name)
    print(f"Wrote {len(views)} maps. Train with --depth {output}")
