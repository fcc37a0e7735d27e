"""Joins a connection's small writes, as uvicorn sends a reply's head and body separately."""

import asyncio
from typing import Any

# Beyond this a write goes out at once, so the transport's flow control stays in charge.
_MOST_HELD_BYTES = 16 * 1024


class Outbox:
    """Sends what has been written in one turn of the loop at the start of the next."""

    def __init__(self) -> None:
        self._holding: list[JoiningTransport] = []

    def add(self, transport: "JoiningTransport") -> None:
        if not self._holding:
            asyncio.get_running_loop().call_soon(self._send)
        self._holding.append(transport)

    def _send(self) -> None:
        holding, self._holding = self._holding, []
        for transport in holding:
            transport.flush()


class JoiningTransport:
    """Stands for a transport, and holds its writes until the outbox sends them."""

    __slots__ = ("_held", "_outbox", "_transport")

    def __init__(self, transport: asyncio.Transport, outbox: Outbox) -> None:
        self._transport = transport
        self._outbox = outbox
        self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _MOST_HELD_BYTES:
            self.flush()
            self._transport.write(data)
            return
        if not self._held:
            self._outbox.add(self)
        self._held += data

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self._transport.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def abort(self) -> None:
        self.flush()
        self._transport.abort()
