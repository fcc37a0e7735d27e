"""What a run leaves behind when every branch waits: a question perhaps, and a time to come back."""

from depute.engine.activity import Wait
from depute.engine.journal import Journal
from depute.engine.log import Entry, Record
from depute.engine.past import Past
from depute.protocol.states import TaskState


def is_over(wait: Wait, past: Past) -> bool:
    """Whether what a wait is for has reached the log."""
    is_answered = wait.question is not None and wait.question.message_id in past.answers
    return is_answered or (wait.nudges is not None and past.nudges > wait.nudges)


def park(waits: list[Wait], journal: Journal, now: float) -> tuple[list[Entry], float | None]:
    """The entries that put the first question, unless one is open, and when the task is due."""
    entries = []
    asking = [(wait, wait.question) for wait in waits if wait.question]
    if asking and not any(journal.is_asking(question) for _, question in asking):
        wait, question = asking[0]
        if wait.until is None and wait.patience is not None:
            wait.until = now + wait.patience
        record = Record(key=wait.key, at=now, value=question.message_id, until=wait.until)
        entries = [Entry(record=record), journal.subject.update(wait.state, now, question)]
    elif not asking and journal.status.state.interrupted:
        # The replay never came to the open question: its branch was given up, or the code changed.
        entries = [journal.subject.update(TaskState.WORKING, now)]
    return entries, min((wait.until for wait in waits if wait.until is not None), default=None)
