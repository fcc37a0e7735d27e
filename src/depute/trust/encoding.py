"""The one spelling of bytes, hashes and JSON in everything that is signed."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import msgspec
import rfc8785
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode


def base64url(content: bytes) -> str:
    return urlsafe_b64encode(content).decode()


def from_base64url(text: str) -> bytes:
    return urlsafe_b64decode(text.encode("ascii"))


def sha256(content: bytes) -> str:
    return base64url(hashlib.sha256(content).digest())


def segment(value: Any) -> str:
    """A header or a payload of a JWS, in the form of RFC 8785."""
    return base64url(rfc8785.dumps(value))


def from_segment(text: str, fraction: Callable[[str], Any] = float) -> Any:
    """Raises `ValueError`, also for JSON that two readers may take differently."""
    try:
        source = from_base64url(text).decode()
        value = json.loads(
            source, parse_float=fraction, parse_constant=int, object_pairs_hook=_once
        )
        msgspec.json.encode(value)  # which refuses half a surrogate pair
    except (ArithmeticError, RecursionError, TypeError) as error:
        raise ValueError from error
    return value


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a name stands twice")
    return fields
