"""One module to a study of depute alone, as its store or its age grows.

Each has a one-line docstring and `async def run(scale)`, which gives the rows of a table, and
raises `WrongReply` unless every reply is right.
"""

from typing import NamedTuple


class Scale(NamedTuple):
    rounds: int
    seconds: float
    tasks: int
    soak_seconds: float
