"""`splatwise masks`."""

from pathlib import Path
from typing import Annotated

import tyro

from splatwise.cli.flags import CapturePath, Output, Switch
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists
from splatwise.core.output import check_output, locked, staged

Click = Annotated[tuple[float, float] | None, tyro.conf.arg(metavar="X Y")]
Box = Annotated[
    tuple[float, float, float, float] | None, tyro.conf.arg(metavar="LEFT TOP RIGHT BOTTOM")
]


def masks(
    capture: CapturePath,
    /,
    output: Output = Path("subject"),
    photo: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
    click: Click = None,
    box: Box = None,
    model: str = "facebook/sam2.1-hiera-tiny",
    overwrite: Switch = False,
) -> None:
    """Mask the subject in every photo, for `train --isolate`.

    Args:
        capture: A COLMAP folder, a transforms.json, or what `poses` wrote.
        output: Where to write the masks.
        photo: The photo that a click or a box is in. Without one, the subject is what the photos
            circle.
        click: A point on the subject, in that photo's pixels from its top left corner.
        box: A box around the subject, in the same pixels.
        model: A SAM 2 network: its name on the Hugging Face hub, or a folder.
        overwrite: Replace earlier masks in the output folder.
    """
    if (photo is None) != (click is None and box is None):
        raise InputError("--photo goes with --click or --box; pass both or neither")
    check_exists(capture)
    with locked(output):
        check_output(output, ["**/*.png"], overwrite=overwrite)

        from splatwise.captures import load_capture
        from splatwise.priors.subject.files import write_masks
        from splatwise.priors.subject.hint import Hint

        hint = None if photo is None else Hint(photo, click, box)
        with staged(output) as draft:  # other pictures there may be the user's own, and stay
            count = write_masks(load_capture(capture), draft, model, hint)
    print(f"Wrote {count} masks. Train with --isolate --masks {output}")
