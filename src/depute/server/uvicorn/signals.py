"""Hears of a shutdown before the ASGI server says so."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def on_shutdown_signal(action: Callable[[], object]) -> Iterator[None]:
    """Run `action` on the loop whenever the server's own handler gets SIGTERM or SIGINT.

    A server ends the lifespan only after its connections have closed, and a stream closes only
    after the drain, so the drain cannot wait for the lifespan to end.
    """
    loop = asyncio.get_running_loop()
    in_main_thread = threading.current_thread() is threading.main_thread()
    theirs: dict[int, Any] = {
        number: handler
        for number in (signal.SIGTERM, signal.SIGINT)
        if in_main_thread
        and callable(handler := signal.getsignal(number))
        and handler is not signal.default_int_handler
    }
    listening = True

    def ours(number: int, frame: FrameType | None) -> None:
        if listening:
            loop.call_soon_threadsafe(action)
        theirs[number](number, frame)

    for chained in theirs:
        signal.signal(chained, ours)
    try:
        yield
    finally:
        listening = False
        for chained, handler in theirs.items():
            if signal.getsignal(chained) is ours:
                signal.signal(chained, handler)
