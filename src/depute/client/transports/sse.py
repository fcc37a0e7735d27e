"""Reads server-sent events, by the rules of the HTML standard."""

import codecs
from typing import NamedTuple


class Frame(NamedTuple):
    id: str
    is_error: bool
    data: bytes


class Parser:
    """Takes a stream's bytes in whatever pieces they come. `pending` is how many it holds."""

    def __init__(self) -> None:
        self.pending = 0
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._id = ""
        self._is_error = False
        self._after_cr = False
        self._has_begun = False

    def feed(self, piece: bytes) -> list[Frame]:
        """The events that a piece completes."""
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        lines = piece.splitlines()
        unfinished = lines.pop() if piece and not piece.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            self.pending -= sum(map(len, self._line))
            lines[0], self._line = b"".join([*self._line, lines[0]]), []
        if lines and not self._has_begun:
            lines[0], self._has_begun = lines[0].removeprefix(codecs.BOM_UTF8), True
        frames = []
        for line in lines:
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                self._data.append(value)
                self.pending += len(line)
            elif name == b"id" and b"\0" not in value:
                self._id = value.decode("latin-1")
            elif name == b"event":
                self._is_error = value == b"error"
            elif not line:
                if any(self._data):
                    frames.append(Frame(self._id, self._is_error, b"\n".join(self._data)))
                self._data, self._is_error, self.pending = [], False, 0
        if unfinished:
            self._line.append(unfinished)
            self.pending += len(unfinished)
        return frames
