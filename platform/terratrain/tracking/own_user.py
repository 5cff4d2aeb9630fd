"""HTTP for one user of a machine. On a login node, loopback is open to everyone.

An SSH tunnel passes, since its far end runs as the user who logged in.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path

from uvicorn.protocols.http.h11_impl import H11Protocol

_ESTABLISHED = "01"
_REFUSAL = b"HTTP/1.1 403 Forbidden\r\n\r\nThis `terratrain ui` is another user's.\n"


def _user_of(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """From the kernel's table of connections."""
    ends = [_as_listed(*client), _as_listed(*server), _ESTABLISHED]
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return next((int(row[7]) for row in rows if row[1:4] == ends), None)


def _as_listed(address: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"


class OwnUserOnly(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        client, server = map(transport.get_extra_info, ("peername", "sockname"))
        self.is_own = bool(client) and _user_of(client, server) in (0, os.getuid())

    def data_received(self, data: bytes) -> None:
        if self.is_own:
            super().data_received(data)
        else:
            self.transport.write(_REFUSAL)
            self.transport.close()
