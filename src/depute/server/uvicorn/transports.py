"""Wrappers that change how a connection's bytes are handed to its socket."""

import asyncio
from collections import deque
from typing import Any

# Beyond this a write goes out at once, so the transport's flow control stays in charge.
_MAX_HELD_BYTES = 16 * 1024

_SLICE_BYTES = 64 * 1024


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
    """Wraps a transport, and holds its writes until the outbox sends them.

    uvicorn writes a reply's head and body apart, which would take two system calls.
    """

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
        if len(self._held) + len(data) > _MAX_HELD_BYTES:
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


class SlicingTransport:
    """Feeds a TLS transport in slices, since it does not report what is encrypted but unsent."""

    def __init__(self, transport: asyncio.Transport) -> None:
        transport.set_write_buffer_limits(_SLICE_BYTES)
        self.is_paused = False
        self._transport = transport
        self._slices: deque[memoryview] = deque()
        self._held = 0
        self._is_closing = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def get_write_buffer_size(self) -> int:
        return self._held + self._transport.get_write_buffer_size()

    def is_closing(self) -> bool:
        return self._is_closing or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        view = memoryview(data)
        self._slices += (view[at : at + _SLICE_BYTES] for at in range(0, len(view), _SLICE_BYTES))
        self._held += len(view)
        self._feed()

    def close(self) -> None:
        self._is_closing = True
        self._feed()

    def abort(self) -> None:
        self._slices.clear()
        self._transport.abort()

    def pause(self) -> None:
        self.is_paused = True

    def resume(self) -> None:
        """The transport may pause its protocol again before this returns."""
        self.is_paused = False
        self._feed()

    def _feed(self) -> None:
        while self._slices and not (self.is_paused or self._transport.is_closing()):
            piece = self._slices.popleft()
            self._held -= len(piece)
            self._transport.write(piece)
        if self._is_closing and not (self._slices or self._transport.is_closing()):
            self._transport.close()
