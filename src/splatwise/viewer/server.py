"""viser's web server, kept to one address and to its own page."""

import html
import io
import ipaddress
import json
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import viser
from viser import infra
from viser._messages import RunJavascriptMessage
from websockets import CloseCode, ConnectionClosed

from splatwise.core.errors import InputError

_FIRST_PORT = 8080
_DELIVERY_SECONDS = 0.5  # for a last message to leave before the server stops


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

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        return _is_loopback(self.host)


class Server(viser.ViserServer):
    @property
    def url(self) -> str:
        host = self.get_host()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.get_port()}"

    def announce(self, text: str) -> None:
        """Put a last line across every open page, where it stays once the server has stopped."""
        script = f"window.splatwiseSays({json.dumps(text)})"
        self._websock_server.queue_message(RunJavascriptMessage(script))
        self.flush()
        if self.get_clients():
            time.sleep(_DELIVERY_SECONDS)

    def request_share_url(self, verbose: bool = True) -> None:
        """Hiding the button is not enough: any client may ask for a tunnel to the internet."""


class _Sockets(infra.WebsockServer):
    """Browsers let any site's page open a socket to this machine, so the server has to refuse."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.on_client_connect(self._admit)  # before viser's own callback

    async def _admit(self, client: infra.WebsockClientConnection) -> None:
        connection = self._live_connections[client.client_id]
        assert connection.request is not None
        origin, host = (connection.request.headers.get(name, "") for name in ("Origin", "Host"))
        # A site can point its own name at this machine, which would make it the same origin.
        named = not _is_loopback(self._host) or _is_loopback(urlsplit(f"//{host}").hostname or "")
        if named and urlsplit(origin).netloc == host:
            return
        await connection.close(CloseCode.POLICY_VIOLATION, "only the viewer's own page may connect")
        with suppress(ConnectionClosed):
            async for _ in connection:  # what it had already sent
                pass


@contextmanager
def serving(address: Address, title: str = "") -> Iterator[Server]:
    port = _FIRST_PORT if address.port is None else address.port
    with tempfile.TemporaryDirectory(prefix="splatwise-") as folder:
        root = _write_page(Path(folder), title)

        def sockets(**settings: Any) -> _Sockets:
            return _Sockets(**settings | {"http_server_root": root})

        # viser has no setting for either. It prints a banner and a farewell, verbose or not.
        with patch.object(infra, "WebsockServer", sockets), redirect_stdout(io.StringIO()):
            server = Server(address.host, port, verbose=False)
        try:
            server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
            server.scene.configure_environment_map(None)  # the browser has nothing to light
            server.scene.configure_default_lights(False)
            yield server
        finally:
            with redirect_stdout(io.StringIO()):
                server.stop()


def _write_page(folder: Path, title: str) -> Path:
    """viser's page under our title, with `guard.js` ahead of its own scripts."""
    page = resources.files(viser).joinpath("client/build/index.html").read_text(encoding="utf-8")
    guard = resources.files(__package__).joinpath("guard.js").read_text(encoding="utf-8")
    head = f"<title>{html.escape(title)} - Splatwise</title><script>{guard}</script>"
    page = page.replace("<title>Viser</title>", head)
    (folder / "index.html").write_bytes(page.encode(errors="replace"))
    (folder / "alive").write_text("yes")
    return folder


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
