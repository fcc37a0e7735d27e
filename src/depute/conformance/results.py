"""What a check is, and what comes of it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Outcome = Literal["failed", "warning", "skipped", "passed"]
OUTCOMES: tuple[Outcome, ...] = ("failed", "warning", "skipped", "passed")


class Violation(Exception):
    """The agent breaks a rule. `should` marks a lapse that is milder than the rule's own."""

    def __init__(self, message: str, *, should: bool = False) -> None:
        super().__init__(message)
        self.should = should


class Silence(Violation):
    """No answer came in time."""


class Skip(Exception):
    """The check cannot be made, for the reason given."""


class Result(NamedTuple):
    check: str
    # The card, or an interface.
    subject: str
    outcome: Outcome
    message: str
    version: str
    section: str
    fix: str


class Rule(NamedTuple):
    """`new` and `old` are its sections in 1.0 and 0.3; `should` lists where it is not a MUST."""

    id: str
    new: str
    old: str
    fix: str
    should: tuple[str, ...] = ()

    def section(self, version: str) -> str:
        """Empty if that version has no such rule."""
        return self.new if version == "1.0" else self.old

    def result(self, subject: str, version: str, cause: Violation | Skip | None = None) -> Result:
        outcome: Outcome = "skipped" if cause else "passed"
        fix = ""
        if isinstance(cause, Violation):
            outcome = "warning" if cause.should or version in self.should else "failed"
            fix = self.fix
        text = str(cause or "")
        return Result(self.id, subject, outcome, text, version, self.section(version), fix)


@dataclass
class Report:
    agent: str
    results: list[Result] = field(default_factory=list)
    tasks_made: int = 0
    left_open: list[str] = field(default_factory=list)
    unanswered: int = 0

    @property
    def counts(self) -> dict[Outcome, int]:
        counted = Counter(each.outcome for each in self.results)
        return {outcome: counted[outcome] for outcome in OUTCOMES}

    @property
    def has_reached_agent(self) -> bool:
        return any((r.check, r.outcome) == ("interface.answers", "passed") for r in self.results)
