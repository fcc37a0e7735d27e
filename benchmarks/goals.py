"""What depute means to reach, and whether it does."""

import operator
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from benchmarks.contest import Figures, ratios
from benchmarks.figures import spread

MARKS = ("<!-- goals -->", "<!-- /goals -->")
PLACE = re.compile(".*".join(MARKS), re.DOTALL)
TESTS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le}


class Goal(NamedTuple):
    """Sets two contenders side by side in a column of a scenario. A bound is on their ratio."""

    work: str
    scenario: str
    column: int
    peer: str
    other: str
    test: str = ""
    bound: float = 0
    ours: str = "depute"
    # Meeting this goal or the one before it meets both.
    alternative: bool = False


SDK, CPU = "Python SDK", "CPU µs"
GOALS = (
    Goal(f"JSON-RPC echo, {CPU}", "echo", 1, SDK, "sdk", "at least", 8),
    Goal("", "echo", 1, f"{SDK} on SQLite", "sdk-sqlite", "at least", 50),
    Goal("", "echo", 1, f"{SDK} on PostgreSQL", "sdk-postgres"),
    Goal("", "echo", 1, "JS SDK", "js", "above", 1),
    Goal("", "echo", 1, "the floor", "floor"),
    Goal(f"HTTP+JSON echo, {CPU}", "rest", 1, SDK, "sdk", "at least", 7),
    Goal(f"gRPC echo, {CPU}", "grpc", 1, SDK, "sdk", "at least", 3),
    Goal("One connection, median µs", "latency", 0, SDK, "sdk", "above", 1),
    Goal("", "latency", 0, "the disk's commit", "disk", "at least", 0.5, alternative=True),
    Goal("10,000 chunks, ms", "chunks", 0, SDK, "sdk", "at least", 40),
    Goal("", "chunks", 0, "100,000 chunks", "depute-tenfold", "at most", 12),
    Goal("1,000 steps, ms", "steps", 0, "10,000 steps", "depute-tenfold", "at most", 12),
    Goal("Their replay, ms", "steps", 1, "10,000 steps", "depute-tenfold", "at most", 12),
    Goal("5,000 streams, kB each", "streams", 0, SDK, "sdk", "at least", 3),
    Goal("With every task running", "streams", 0, SDK, "sdk", "at least", 3, "depute-running"),
    Goal("Idle memory, MB", "idle", 0, SDK, "sdk", "at least", 2),
    Goal("`import depute`, ms", "start", 0, SDK, "sdk", "at least", 4),
    Goal("`from depute import Agent`, ms", "start", 0, SDK, "sdk", "at least", 4, "depute-agent"),
    Goal("`depute --help`, ms", "start", 0, SDK, "sdk", ours="depute-help"),
)
SCENARIOS = tuple(dict.fromkeys(goal.scenario for goal in GOALS))


def rows(results: dict[str, Figures]) -> list[tuple[str, ...]]:
    rows = [["Work", "depute", "Beside", "Its figure", "Ratio", "Goal", "Result"]]
    for goal in GOALS:
        ours, other = (
            results[goal.scenario][each][goal.column] for each in (goal.ours, goal.other)
        )
        times = ratios(other, ours)
        wanted = result = ""
        if goal.test:
            wanted = f"{goal.test} {goal.bound:g}"
            result = "met" if TESTS[goal.test](statistics.median(times), goal.bound) else "missed"
        if goal.alternative:
            rows[-1][-1] = "met" if result == "met" else rows[-1][-1]
            wanted, result = f"or {wanted}", ""
        own = spread(ours) if goal.work else ""
        rows.append([goal.work, own, goal.peer, spread(other), spread(times), wanted, result])
    return list(map(tuple, rows))


def write(page: Path, text: str) -> None:
    marked = f"{MARKS[0]}\n\n{text}\n\n{MARKS[1]}"
    page.write_text(PLACE.sub(lambda _: marked, page.read_text("utf-8")), "utf-8")
