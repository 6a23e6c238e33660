"""`splatwise map`."""

from splatwise.cli.flags import CapturePath, Length, ModelPath, Output, Switch
from splatwise.cli.mesh import model_and_capture
from splatwise.core import extras
from splatwise.core.files import check_exists


def make_map(
    model: ModelPath,
    capture: CapturePath,
    /,
    output: Output,
    resolution: Length = None,
    overwrite: Switch = False,
) -> None:
    """Make an orthophoto, an elevation model and a point cloud of a survey.

    Args:
        model: A splat file in any format, or a run's folder.
        capture: The posed photos that it was trained on, or the folder of a run that posed them.
        output: Where to write ortho.tif, elevation.tif, points.laz, a preview and a report.
        resolution: A pixel's side on the ground, in metres. By default, that of the photos.
        overwrite: Replace an earlier map in the output folder.
    """
    extras.require("map", "a map")
    check_exists(model, capture)

    from splatwise.surfaces.saving import save_map

    scene = model_and_capture(model, capture)
    facts = save_map(output, *scene, resolution=resolution, overwrite=overwrite)
    print(f"Wrote {output}: {facts['width']:,} x {facts['height']:,} pixels; see report.txt there")
