"""The one spelling of hashes and JSON in everything that is signed."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from depute.protocol.base64url import base64url, from_base64url
from depute.protocol.errors import quoted


def sha256(content: bytes) -> str:
    return base64url(hashlib.sha256(content).digest())


def from_segment(text: str, fraction: Callable[[str], Any] = float) -> Any:
    """Raises `ValueError`, also for JSON that two readers may take differently."""
    try:
        source = from_base64url(text).decode()
        value = json.loads(
            source, parse_float=fraction, parse_constant=int, object_pairs_hook=without_repeats
        )
        msgspec.json.encode(value)  # which refuses half a surrogate pair
    except (ArithmeticError, RecursionError, TypeError) as error:
        raise ValueError from error
    return value


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses what `json` would settle by taking the last."""
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the name {quoted(name)} stands twice")
    return fields


def text_of(content: bytes) -> str:
    """A file of JSON or of a JWS, which a shell on Windows may have written as UTF-16."""
    return content.decode(json.detect_encoding(content), "replace")
