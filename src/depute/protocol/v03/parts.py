"""What a part needs to cross 0.3 unharmed: data that is no object, and bytes that look encoded."""

import base64
import binascii
import re
from typing import Any

import msgspec

from depute.protocol.model import JsonObject

# The official Python SDK's mark on data that it has put into `{"value": ...}`.
_WRAPPED = "data_part_compat"
# Ours on a file that really holds base64 text.
_LITERAL = "file_bytes_literal"
# Valid base64 that an encoder would hardly ever produce: a word, or a number or digest.
_PLAIN = re.compile(rb"[A-Z]?[a-z]*|[0-9a-f]+")
# Text that need not be UTF-8: UTF-16 with its byte order mark, or lines in a code page.
_SAVED_BY_WINDOWS = re.compile(rb"\xff\xfe|\xfe\xff|(?=[^\n]*\n)[^\0-\x08\x0e-\x1f]*\Z")

Metadata = JsonObject | None


def wrap_data(data: Any, metadata: Metadata) -> tuple[JsonObject, Metadata]:
    """Data as an object, which is all that 0.3 allows."""
    if not isinstance(data, dict):
        data = msgspec.to_builtins(data)
    if isinstance(data, dict):
        return data, metadata
    return {"value": data}, {**(metadata or {}), _WRAPPED: True}


def unwrap_data(data: Any, metadata: Any) -> tuple[Any, Any]:
    if _is_marked(metadata, _WRAPPED) and isinstance(data, dict) and data.keys() == {"value"}:
        return data["value"], _unmarked(metadata, _WRAPPED)
    return data, metadata


def mark_bytes(raw: bytes, media_type: str, metadata: Metadata) -> Metadata:
    """The metadata that keeps `read_bytes` from decoding a file that only looks encoded."""
    return metadata if _decoded(raw, media_type) is None else {**(metadata or {}), _LITERAL: True}


def read_bytes(raw: bytes, media_type: str, metadata: Metadata) -> tuple[bytes, Metadata]:
    """A file's content. The official Python SDKs put base64 text where the proto has bytes."""
    if metadata and _is_marked(metadata, _LITERAL):
        return raw, _unmarked(metadata, _LITERAL)
    return _decoded(raw, media_type) or raw, metadata


def _decoded(raw: bytes, media_type: str) -> bytes | None:
    try:
        content = base64.b64decode(raw, validate=True)
        if media_type.startswith("text/") and not _SAVED_BY_WINDOWS.match(content):
            content.decode()
    except (binascii.Error, UnicodeDecodeError):
        return None
    return content if base64.b64encode(content) == raw and not _PLAIN.fullmatch(raw) else None


def _is_marked(metadata: Any, mark: str) -> bool:
    return isinstance(metadata, dict) and metadata.get(mark) is True


def _unmarked(metadata: JsonObject, mark: str) -> Metadata:
    return {key: value for key, value in metadata.items() if key != mark} or None
