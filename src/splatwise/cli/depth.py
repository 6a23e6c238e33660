"""`splatwise depth`."""

from pathlib import Path

from splatwise.cli.flags import CapturePath, Output, Switch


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
    from splatwise.training.run.predicting import predict_to_folder

    count = predict_to_folder(capture, output, model, backend, overwrite=overwrite)
    print(f"Wrote {count} maps. Train with --depth {output}")
