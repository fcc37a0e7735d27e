"""What the model may call. It reads each function's name, docstring and annotations."""

import operator
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


async def calculate(a: float, operation: Literal["+", "-", "*", "/"], b: float) -> str:
    """Add, subtract, multiply or divide two numbers."""
    if operation == "/" and b == 0:
        raise ValueError("A number cannot be divided by zero.")
    return f"{OPERATIONS[operation](a, b):.15g}"


async def current_time(zone: str = "UTC") -> str:
    """The date and time now, in an IANA time zone such as Europe/Paris."""
    try:
        return f"{datetime.now(ZoneInfo(zone)):%A %Y-%m-%d %H:%M %Z}"
    except (ZoneInfoNotFoundError, OSError):
        raise ValueError(f"{zone!r} is not an IANA time zone, such as Europe/Paris.") from None


TOOLS = {tool.__name__: tool for tool in (calculate, current_time)}
