"""Accepts the connections that wait in the kernel's queue while the event loop is busy."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable

_MAX_AT_ONCE = 256


class Backlog:
    """libuv accepts one connection in a turn of the loop. When turns are long, callers and probes
    would wait unseen, where the server cannot even refuse them.
    """

    def __init__(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._listener = listener
        self._protocol = protocol
        self._tls = tls
        self._connecting: set[asyncio.Task[None]] = set()

    def accept(self, room: int) -> None:
        for _ in range(min(room - len(self._connecting), _MAX_AT_ONCE)):
            try:
                accepted, _ = self._listener.accept()
            except OSError:  # as a rule, because nobody waits
                return
            connecting = asyncio.create_task(self._connect(accepted))
            self._connecting.add(connecting)
            connecting.add_done_callback(self._connecting.discard)

    async def _connect(self, accepted: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):  # the caller has gone, or its handshake has failed
            await loop.connect_accepted_socket(self._protocol, accepted, ssl=self._tls)
