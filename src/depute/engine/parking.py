"""When a run whose calls all wait may let go of its task, and what it then leaves behind."""

from depute.engine.activity import Wait
from depute.engine.awaiting import Kind
from depute.engine.journal import Journal
from depute.engine.log import Entry, Mark, Record
from depute.engine.order import Order
from depute.engine.past import Past
from depute.protocol.errors import SetupError
from depute.protocol.states import TaskState

# An event or a queue may be fed by a thread or a callback. If a timer is this near, parking would
# save little, and might cut that work short every time.
_NEAR_SECONDS = 60.0


def is_over(wait: Wait, past: Past) -> bool:
    """Whether what a wait is for has reached the log."""
    is_answered = wait.question is not None and wait.question.message_id in past.answers
    return is_answered or (wait.nudges is not None and past.nudges > wait.nudges)


def due(waits: list[Wait]) -> float | None:
    return min((wait.until for wait in waits if wait.until is not None), default=None)


def may_park(order: Order, waits: list[Wait], now: float) -> bool:
    """Whether parking would cut nothing short: no work, and no timer of asyncio's."""
    branches = order.branches
    if not all(call.is_idle for call in order.calls) or branches.is_any_at_work:
        return False
    is_near = (timer := due(waits)) is not None and timer < now + _NEAR_SECONDS
    return not any(
        each.has_deadline
        or branches.is_shared(each)
        or (is_near and each.call is None and each.awaited.kind is Kind.SIGNAL)
        for each in branches
    )


def next_question(waits: list[Wait], journal: Journal) -> Wait | None:
    """The wait whose question is to be put, unless one is open."""
    asking = [(wait, wait.question) for wait in waits if wait.question]
    is_open = any(journal.is_asking(question) for _, question in asking)
    return asking[0][0] if asking and not is_open else None


def check_no_deadline(wait: Wait, order: Order, past: Past) -> bool:
    """End a wait with an error if `asyncio.timeout` limits a question that has yet to be put."""
    call = wait.call
    is_first = call.key.kind != "delegate" and call.key not in past.records
    if not (is_first and order.branches.is_under_deadline(order.calls[call])):
        return True
    wait.over.set_exception(
        SetupError(
            f"ctx.{call.key.kind}({call.name!r}) is inside a time-out of asyncio's, whose "
            f"timer would not outlive a restart. Use ctx.{call.key.kind}(..., timeout=...)."
        )
    )
    return False


def question_record(wait: Wait, now: float) -> Record:
    assert wait.question
    if wait.until is None and wait.patience is not None:
        wait.until = now + wait.patience
    return Record(key=wait.key, at=now, value=wait.question.message_id, until=wait.until)


def closing_entries(waits: list[Wait], journal: Journal, mark: Mark, now: float) -> list[Entry]:
    """Those that put the first question, or that close one which the skill has not come to."""
    if wait := next_question(waits, journal):
        record = Entry(record=question_record(wait, now), mark=mark)
        return [record, journal.subject.update(wait.state, now, wait.question)]
    if journal.status.state.interrupted and not any(wait.question for wait in waits):
        # Its branch was given up, or the code has changed.
        return [journal.subject.update(TaskState.WORKING, now)]
    return []
