"""viser's web server, kept to one address and to itself."""

import io
import socket
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass

import viser

from splatwise.core.errors import InputError

_FIRST_PORT = 8080


@dataclass(frozen=True)
class Address:
    """Where to serve. It is tried out as it is made, so that a mistake shows before long work."""

    host: str
    port: int | None  # None is the first that is free from 8080 on, and 0 is any

    def __post_init__(self) -> None:
        if self.port is not None and not 0 <= self.port <= 65_535:
            raise InputError(f"port must be from 0 to 65535, not {self.port}")
        if not self.host:
            raise InputError("host is empty; 0.0.0.0 stands for every address of this machine")
        # Left to itself, viser takes another port, and on a host that is not ours waits for ever.
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            socket.create_server((self.host, self.port or 0), family=family).close()
        except (OSError, TypeError) as error:
            where = self.host + (f", port {self.port}" if self.port else "")
            cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise InputError(
                f"cannot serve on {where}: {cause}; choose another with --host or --port"
            ) from error


class Server(viser.ViserServer):
    @property
    def url(self) -> str:
        host = self.get_host()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.get_port()}"

    def request_share_url(self, verbose: bool = True) -> None:
        """Hiding the button is not enough: any client may ask for a tunnel to the internet."""


@contextmanager
def serving(address: Address) -> Iterator[Server]:
    port = _FIRST_PORT if address.port is None else address.port
    with redirect_stdout(io.StringIO()):  # viser prints a banner and a farewell, verbose or not
        server = Server(address.host, port, verbose=False)
    try:
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.scene.configure_environment_map(None)  # the browser has nothing to light
        server.scene.configure_default_lights(False)
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()
