"""The rules, the results of checking them, and the report as text, JSON or JUnit's XML."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

Outcome = Literal["failed", "warning", "skipped", "passed"]
OUTCOMES: tuple[Outcome, ...] = ("failed", "warning", "skipped", "passed")


class Violation(Exception):
    """The agent breaks a rule. `should` marks a violation that is milder than the rule's own."""

    def __init__(self, message: str, *, should: bool = False) -> None:
        super().__init__(message)
        self.should = should


class NoAnswer(Violation):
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


def _by_subject(report: Report) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in report.results:
        groups.setdefault(result.subject, []).append(result)
    return groups


def _source(result: Result) -> str:
    return f"A2A {result.version}, section {result.section}"


def as_lines(report: Report, *, verbose: bool) -> Iterator[str]:
    yield f"Agent: {report.agent}"
    for subject, results in _by_subject(report).items():
        passed = [each.check for each in results if each.outcome == "passed"]
        yield from ("", f"{subject}: {len(passed)} passed")
        skipped: dict[str, list[str]] = {}
        for each in results:
            if each.outcome == "skipped":
                skipped.setdefault(each.message, []).append(each.check)
            elif each.outcome != "passed":
                yield f"  {each.outcome.upper():8}{each.check} ({_source(each)})"
                yield f"          {each.message}"
                yield f"          Fix: {each.fix}"
        for reason, checks in skipped.items():
            yield from (f"  skipped {', '.join(checks)}", f"          {reason}")
        if verbose:
            yield from (f"  passed  {check}" for check in passed)
    yield ""
    if report.tasks_made:
        left_open = ", ".join(report.left_open) or "none"
        yield f"Tasks made: {report.tasks_made}. Left open: {left_open}."
    if report.unanswered:
        yield f"Messages without an answer, whose tasks may be open: {report.unanswered}."
    failed, warnings, skips, passes = report.counts.values()
    plural = "s" * (warnings != 1)
    yield f"{failed} failed, {warnings} warning{plural}, {skips} skipped, {passes} passed."


def as_json(report: Report) -> dict[str, Any]:
    return {
        "agent": report.agent,
        "summary": report.counts,
        "tasksMade": report.tasks_made,
        "tasksLeftOpen": report.left_open,
        "messagesUnanswered": report.unanswered,
        "results": [each._asdict() for each in report.results],
    }


def as_junit(report: Report, *, strict: bool) -> bytes:
    """JUnit knows no warning, so one is a case with output, or with `strict` a failure."""
    root = ElementTree.Element("testsuites", name=report.agent)
    for subject, results in _by_subject(report).items():
        suite = ElementTree.SubElement(root, "testsuite", name=subject, errors="0")
        for each in results:
            case = ElementTree.SubElement(suite, "testcase", classname=subject, name=each.check)
            text = f"{each.message}\n{_source(each)}\nFix: {each.fix}"
            if each.outcome == "skipped":
                ElementTree.SubElement(case, "skipped", message=each.message)
            elif each.outcome == "failed" or (each.outcome == "warning" and strict):
                ElementTree.SubElement(case, "failure", message=each.message).text = text
            elif each.outcome == "warning":
                ElementTree.SubElement(case, "system-out").text = f"Warning: {text}"
    for node in (root, *root):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            node.set(name, str(len(list(node.iter(tag)))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
