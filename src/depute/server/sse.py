"""The framing of server-sent events."""

from collections.abc import Callable

from depute.engine.operations import Batch
from depute.protocol.model import StreamResponse

Render = Callable[[StreamResponse], bytes]

HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    # Has nginx pass each event on at once.
    (b"x-accel-buffering", b"no"),
]


def frames(batch: Batch, render: Render) -> bytes:
    """Events, each with its position as its id, or a comment to keep a silent stream open."""
    events = [b"id: %d\ndata: %b\n\n" % (position, render(event)) for position, event in batch]
    return b"".join(events) or b": keep-alive\n\n"


def error_frame(body: bytes) -> bytes:
    return b"event: error\ndata: %b\n\n" % body
