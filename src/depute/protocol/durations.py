"""A length of time as a user gives it: seconds, or a `timedelta`."""

import sys
from datetime import timedelta

from depute.protocol.errors import SetupError

Duration = float | timedelta


def seconds(value: Duration, what: str) -> float:
    """A duration in seconds, of either sign. `what` begins the error's sentence."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    # Unlike math.isfinite, a comparison also copes with an int that is too large for a float.
    if is_number and abs(value) <= sys.float_info.max:
        return value
    raise SetupError(f"{what} is a finite number of seconds or a timedelta, not {value!r}.")
