"""A fuzzer's input: named texts, such as headers, and a body."""

import json
from typing import NamedTuple


class Case(NamedTuple):
    # Which of the target's readers gets it. No mutation changes that.
    reader: str
    texts: dict[str, str]
    body: bytes

    def packed(self):
        return json.dumps([self.reader, self.texts]).encode() + b"\n" + self.body


def unpacked(data):
    head, _, body = data.partition(b"\n")
    return Case(*json.loads(head), body)


def case(reader, body=b"", texts=None):
    return Case(reader, texts or {}, body if isinstance(body, bytes) else json.dumps(body).encode())
