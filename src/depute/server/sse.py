"""The framing of server-sent events."""

from collections.abc import Callable

from depute.engine.service import Batch
from depute.protocol.model import StreamResponse

Render = Callable[[StreamResponse], bytes]

HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    # Has nginx pass each event on at once.
    (b"x-accel-buffering", b"no"),
]


def frames(batch: Batch, render: Render) -> bytes:
    """A batch of events, each on one `data:` line, or a comment to keep a silent stream open."""
    return b"".join([b"data: %b\n\n" % render(event) for _, event in batch]) or b": keep-alive\n\n"


def error_frame(body: bytes) -> bytes:
    return b"event: error\ndata: %b\n\n" % body
