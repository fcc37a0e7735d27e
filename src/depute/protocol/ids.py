"""Makes and recognizes identifiers."""

import os
import re
import time

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def new_id() -> str:
    """A version 7 UUID: unguessable, and in time order, so that indexes grow at one end."""
    now = f"{time.time_ns() // 1_000_000:012x}"
    noise = os.urandom(10)
    rest = noise.hex()
    return f"{now[:8]}-{now[8:]}-7{rest[2:5]}-{'89ab'[noise[0] & 3]}{rest[5:8]}-{rest[8:]}"


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None
