"""Hands TLS a large reply a slice at a time, so that what is unread can still be counted."""

import asyncio
from collections import deque
from typing import Any

_SLICE_BYTES = 64 * 1024


class SlicingTransport:
    """Stands for a TLS transport, which reports nothing of what it has encrypted but not sent."""

    def __init__(self, transport: asyncio.Transport) -> None:
        transport.set_write_buffer_limits(_SLICE_BYTES)
        # Its protocol keeps this up to date, and calls `feed` on unsetting it.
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
        self.feed()

    def close(self) -> None:
        self._is_closing = True
        self.feed()

    def abort(self) -> None:
        self._slices.clear()
        self._transport.abort()

    def feed(self) -> None:
        while self._slices and not (self.is_paused or self._transport.is_closing()):
            piece = self._slices.popleft()
            self._held -= len(piece)
            self._transport.write(piece)
        if self._is_closing and not (self._slices or self._transport.is_closing()):
            self._transport.close()
