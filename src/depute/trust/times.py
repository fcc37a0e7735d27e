"""Whether a token or a key is in force. Each `ValueError` has the rest of a sentence."""

import math
import time
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from depute.protocol.errors import SetupError, quoted
from depute.trust.keys import Key, is_time

SKEW_SECONDS = 60


def times_in(claims: Mapping[str, Any]) -> dict[str, float]:
    given = {name: claims[name] for name in ("exp", "nbf", "iat") if name in claims}
    times = {name: float(t) if isinstance(t, Decimal) else t for name, t in given.items()}
    if not all(map(is_time, times.values())):
        raise ValueError("has an `exp`, `nbf` or `iat` that is no time")
    return times


def in_force(claims: Mapping[str, Any], now: float) -> float:
    """When claims that hold now will end."""
    times = times_in(claims)
    if (ends := times.get("exp", math.inf)) <= now:
        raise ValueError(f"expired at {moment(ends)}")
    if (begins := max(times.get("nbf", 0), times.get("iat", 0))) > now + SKEW_SECONDS:
        raise ValueError(f"is not valid before {moment(begins)}")
    return ends


def key_in_force(key: Key, now: float) -> float:
    """When a key that counts now will end."""
    if (ends := math.inf if key.expires is None else key.expires) <= now:
        raise ValueError(f"is by a key that expired at {moment(ends)}")
    return ends


def check_unexpired(keys: Iterable[Key]) -> None:
    for key in keys:
        if key.expires is not None and key.expires <= time.time():
            raise SetupError(
                f"The signing key {quoted(key.kid)} expired at {moment(key.expires)}; "
                "`depute keys new FILE` makes another."
            )


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
