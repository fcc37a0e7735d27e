"""Writes to stdout: `Label: value` lines, labelled blocks, and JSON (CLI specification 11)."""

import sys

import msgspec

from depute.cli.escapes import safe_json, safe_line, safe_text
from depute.protocol import protojson


def json_text(value: object, *, compact: bool = False) -> str:
    document = protojson.encode(value)
    return safe_json((document if compact else msgspec.json.format(document)).decode())


class Page:
    """Everything is escaped here, and flushed at once.

    A block's lines are indented, the empty ones too, so its content can neither end it nor pass
    for a field.
    """

    indent = "  "

    def __init__(self) -> None:
        self._block: object = None
        self._mid_line = False
        self._held = ""

    def json(self, value: object, *, compact: bool) -> None:
        # JSON is UTF-8, whatever the locale.
        sys.stdout.buffer.write(json_text(value, compact=compact).encode() + b"\n")
        sys.stdout.buffer.flush()

    def field(self, label: str, value: object) -> None:
        """Nothing is written for an empty value."""
        if value is not None and value != "":
            self.close()
            self._write(f"{label}: {safe_line(str(value))}\n")

    def block(self, label: str, text: str) -> None:
        self.close()
        self.chunk(label, text, of=label)
        self.close()

    def chunk(self, label: str, text: str, *, of: object) -> None:
        """Runs on in the open block if that is `of` the same thing, else opens one."""
        if self._block != of:
            self.close()
            self._block = of
            self._open(label)
        # A chunk may end between the two halves of a line end.
        text, self._held = self._held + text, "\r" * text.endswith("\r")
        lines = safe_text(text.removesuffix(self._held)).splitlines(keepends=True)
        if lines:
            self._write(self.indent * (not self._mid_line) + self.indent.join(lines))
            self._mid_line = not lines[-1].endswith("\n")

    def close(self) -> None:
        """Ends the open block, if there is one."""
        if self._block is not None:
            self._write("\n" * self._mid_line + "\n")
            self._block, self._mid_line, self._held = None, False, ""

    def gap(self) -> None:
        self.close()
        self._write("\n")

    def _open(self, label: str) -> None:
        self._write(f"{label}:\n")

    def _write(self, text: str) -> None:
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
