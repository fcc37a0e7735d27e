"""Turns --text, --file, --data and --media-type into the parts of a message."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from depute.net.file import File
from depute.protocol.errors import SetupError, quoted
from depute.protocol.model import Part
from depute.protocol.values import to_json, to_parts

FLAGS = ("text", "file", "data", "media_type")


def read_parts(given: Iterable[tuple[str, str]]) -> list[Part]:
    """`given` is each flag's name and value, in the order of the command line."""
    parts: list[Part] = []
    previous = "media_type"
    for name, value in given:
        if name != "media_type":
            parts.append({"text": text_part, "file": _file, "data": _data}[name](value))
        elif previous == "media_type":
            raise SetupError(
                "--media-type must follow the --text, --file or --data that it is for."
            )
        elif not re.fullmatch(r"[\w.+-]+/[\w.+-]+ *(;[ -~]*)?", value):
            raise SetupError(f"--media-type must be like application/pdf, not {quoted(value)}.")
        else:
            parts[-1] = replace(parts[-1], media_type=value)
        previous = name
    return parts


def text_part(text: str) -> Part:
    try:
        return to_parts(text)[0]
    except TypeError:
        raise SetupError("The text is not valid UTF-8; send such content with --file.") from None


def _file(source: str) -> Part:
    if re.match(r"(?i)[a-z][a-z0-9+.-]+://", source):
        return File.from_url(source).to_part()
    return File(_content("--file", source), Path(source).name).to_part()


def _data(source: str) -> Part:
    is_inline = source.lstrip().startswith(("{", "["))
    name = "--data" if is_inline else "Standard input" if source == "-" else source
    try:
        return Part(data=to_json(json.loads(source if is_inline else _content("--data", source))))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not UTF-8; save it as that"
    except (TypeError, ValueError, RecursionError) as error:
        cause = str(error)
    raise SetupError(f"{name} is not valid JSON: {cause}.")


def _content(flag: str, source: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise SetupError(f"Cannot read {flag} {source}: {error.strerror}.") from None
