"""The body of a webhook: a `StreamResponse` in 1.0, and a bare task in 0.3."""

from typing import cast

from depute.protocol import protojson
from depute.protocol.errors import InvalidParamsError
from depute.protocol.model import StreamResponse, Task
from depute.protocol.v03 import tagged


def write_old_webhook(task: Task) -> bytes:
    """The body for a webhook that was registered in 0.3."""
    return protojson.encode(tagged.write_task(task))


def read_webhook(body: bytes, max_depth: int = 128) -> StreamResponse:
    """The event in a body of either version."""
    if protojson.nests_deeper(body, max_depth):
        raise InvalidParamsError(f"The body nests deeper than {max_depth} levels")
    value = protojson.parse(body)
    if isinstance(value, dict) and ("kind" in value or "status" in value):
        return cast(StreamResponse, tagged.SHAPES[StreamResponse].read(value))
    event = protojson.convert(value, StreamResponse)
    if event == StreamResponse():
        raise InvalidParamsError("The body holds no task, message, statusUpdate or artifactUpdate")
    return event
