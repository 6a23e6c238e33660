"""`splatwise view`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import tyro

from splatwise.cli.flags import LOOPBACK, Axis, ModelPath, Switch
from splatwise.core import extras
from splatwise.core.files import check_exists


def view(
    model: ModelPath,
    /,
    up: Axis = None,
    antialiased: Switch = False,
    host: str = LOOPBACK,
    port: int | None = None,
    capture: Annotated[Path | None, tyro.conf.arg(metavar="CAPTURE")] = None,
) -> None:
    """Look round a model in a browser, and crop, clean, scale and save it.

    Args:
        model: A splat file in any format, or a run's folder.
        up: The axis that points up, as in --up=-y. By default as the file says, or else guessed.
        antialiased: For a model that was trained so, if its file does not say that.
        host: The address to serve on. With 0.0.0.0, anyone on the network can look, and none save.
        port: By default, the first that is free from 8080 on.
        capture: The model's photos, for dropping what too few of them show.
    """
    extras.require("viewer", "the viewer")
    check_exists(model, capture)

    from splatwise.core.splats import vector
    from splatwise.editing.edits import Edits
    from splatwise.editing.framing import orbit_around
    from splatwise.editing.opening import direction_of, open_capture, open_model
    from splatwise.viewer.editor import show_model
    from splatwise.viewer.server import Address
    from splatwise.viewer.session import Session

    address = Address(host, port)
    splats = open_model(model)
    # What is saved stands as it was seen, so a guess becomes an edit like any other.
    guess = None if up or splats.staging.up else vector(orbit_around(splats).up.round(5) + 0.0)
    edits = Edits(up=direction_of(up) if up else guess, antialiased=antialiased)
    photos = (capture, open_capture(capture, splats, model)) if capture else None
    with suppress(KeyboardInterrupt):  # the usual way to end it
        show_model(Session(model, splats, edits, photos), model.absolute().name, address)
