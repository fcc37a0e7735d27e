"""Server-sent events, cut anywhere, against a reading of the whole stream by the standard."""

import codecs
import contextlib
import re
from random import Random

from depute.client.transports.sse import Frame, Parser
from depute.server.sse import error_frame, frames
from tests.fuzz.cases import case


@contextlib.contextmanager
def opened():
    ours = frames([(1, b"{}"), (2, b'{"a":1}')], bytes) + frames([], bytes) + error_frame(b"{}")
    odd = b"\xef\xbb\xbfdata\ndata:  a\nid\nretry: 1\nevent: x\n\nid: 7\n\ndata:\n\ndata: b\n\ndata"
    ends = (b"\n", b"\r", b"\r\n")
    yield [case("sse", body.replace(b"\n", end)) for body in (ours, odd) for end in ends], check


def check(case):
    expected = list(standard_reading(case.body))
    assert Parser().feed(case.body) == expected
    random, parser, read, start = Random(case.body), Parser(), [], 0
    while start < len(case.body):
        end = start + random.choice((1, 1, 2, 7, 1 + len(case.body) // 8))
        read += parser.feed(case.body[start:end])
        assert 0 <= parser.pending <= end
        start = end
    assert read == expected


def standard_reading(stream):
    last_id, kind, data = b"", b"", []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(codecs.BOM_UTF8))[:-1]:
        name, value = re.fullmatch(rb"([^:]*):? ?(.*)", line).groups()
        if not line:
            # Unlike a browser, depute takes an event with empty data for a keep-alive.
            if any(data):
                yield Frame(last_id.decode("latin-1"), kind == b"error", b"\n".join(data))
            kind, data = b"", []
        elif name == b"data":
            data.append(value)
        elif name == b"event":
            kind = value
        elif name == b"id" and b"\0" not in value:
            last_id = value
