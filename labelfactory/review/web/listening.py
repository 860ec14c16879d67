"""Taking a port on this machine alone."""

import socket
from contextlib import suppress

from labelfactory.core.errors import InputError

_LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(5151, 5251)


def listen(port: int | None) -> socket.socket:
    """Take the port before any slow work. With none given, take the first usual one that is free."""
    for candidate in [port] if port else _USUAL_PORTS:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, candidate))
    raise InputError(f"Port {port or _USUAL_PORTS[0]} is in use, or not yours to open. Choose another --port.")
