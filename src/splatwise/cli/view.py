"""`splatwise view`."""

from contextlib import suppress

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
) -> None:
    """Look round a model in a browser.

    Args:
        model: A splat file in any format, or a run's folder.
        up: The axis that points up, as in --up=-y. By default as the file says, or else guessed.
        antialiased: For a model that was trained so, if its file does not say that.
        host: The address to serve on. With 0.0.0.0, anyone on the network can look.
        port: By default, the first that is free from 8080 on.
    """
    extras.require("viewer", "the viewer")
    check_exists(model)

    from splatwise.editing.opening import open_model
    from splatwise.viewer.page import show_model
    from splatwise.viewer.server import Address

    address = Address(host, port)
    splats = open_model(model, up=up, antialiased=antialiased)
    with suppress(KeyboardInterrupt):  # the usual way to end it
        show_model(splats, model.absolute().name, address)
