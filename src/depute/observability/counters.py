"""What one process counts about one agent, in a row of numbers that other processes can read.

Every label has a fixed set of values, so each series has a fixed place in the row, and nothing
that a caller sends can add one.
"""

import itertools
from array import array
from bisect import bisect_left
from collections.abc import MutableSequence, Sequence

from depute.protocol.errors import ERRORS
from depute.protocol.operations import OPERATIONS
from depute.protocol.states import TERMINAL, TaskState

# The outcomes of a request, beside the reasons of errors.
OK, HUNG_UP = "OK", "HUNG_UP"
# The operation of a request that was refused before that was known.
UNKNOWN = "unknown"
# The upper bounds of a histogram's buckets, in seconds. One more has no bound.
BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

_OPERATIONS = (*OPERATIONS, UNKNOWN)
_OUTCOMES = (OK, HUNG_UP, *sorted({codes.reason for codes in ERRORS.values()}))
_HISTOGRAM = len(BOUNDS) + 2
_free = 0


def _reserve(cells: int = 1) -> int:
    global _free
    _free += cells
    return _free - cells


REQUESTS = {
    labels: _reserve()
    for labels in itertools.product(("JSONRPC", "HTTP+JSON", "GRPC"), _OPERATIONS, _OUTCOMES)
}
REQUEST_SECONDS = {operation: _reserve(_HISTOGRAM) for operation in _OPERATIONS}
COMMIT_SECONDS = _reserve(_HISTOGRAM)
ENDED = {state: _reserve() for state in TaskState if state in TERMINAL}
TAKEOVERS = _reserve()
CELLS = _free


class Counters:
    """Only its own process writes to `cells`, and only from the event loop, so there is no lock.

    `rows` are the cells of all the workers, this one's among them.
    """

    __slots__ = ("_cells", "_rows")

    def __init__(self, rows: Sequence[MutableSequence[float]] = (), own: int = 0) -> None:
        self._rows = rows or [array("d", [0]) * CELLS]
        self._cells = self._rows[own]

    def request(self, binding: str, operation: str, outcome: str, seconds: float) -> None:
        self._cells[REQUESTS[binding, operation, outcome]] += 1
        self._observe(REQUEST_SECONDS[operation], seconds)

    def commit(self, seconds: float) -> None:
        self._observe(COMMIT_SECONDS, seconds)

    def reached(self, state: TaskState) -> None:
        if state in ENDED:
            self._cells[ENDED[state]] += 1

    def takeover(self) -> None:
        self._cells[TAKEOVERS] += 1

    def _observe(self, histogram: int, seconds: float) -> None:
        self._cells[histogram] += seconds
        self._cells[histogram + 1 + bisect_left(BOUNDS, seconds)] += 1

    def totals(self) -> list[float]:
        """Each cell, summed over the workers."""
        return [sum(cells) for cells in zip(*self._rows, strict=True)]


def histogram(totals: Sequence[float], at: int) -> tuple[list[float], float]:
    """The cumulative count of each bucket, and the sum of what was observed."""
    return list(itertools.accumulate(totals[at + 1 : at + _HISTOGRAM])), totals[at]
