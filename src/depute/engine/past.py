"""What a task's earlier runs left in its log, arranged for a replay."""

from typing import Any

from depute.engine.log import Entry, Key, Origin, Record, read_log
from depute.engine.pause_history import PauseHistory
from depute.engine.questions import QuestionTracker
from depute.protocol.model import Artifact, Message
from depute.protocol.snapshot import join_chunks
from depute.store.interface import Store

_NO_ORIGIN = Origin()
# The key of a note: the skill is over, cleanup and all, and only the task's receipt is owed.
FINISHED = Key("finished", "", 1)


class Past:
    def __init__(self, message: Message, origin: Origin | None = None) -> None:
        self.message = message
        self.origin = origin or _NO_ORIGIN
        self.records: dict[Key, Record] = {}
        # By the message id of the question.
        self.answers: dict[str, Message] = {}
        self.questions = QuestionTracker()
        self.answer_trace: dict[str, str] | None = None
        self.notes: dict[Key, Any] = {}
        self.nudges = 0
        # The last record made while the task was open. A replay has caught up once it is past this.
        self.last: Record | None = None
        # How often each output channel had been used when it was last made final.
        self.sent: dict[str, int] = {}
        # How many updates the log holds of each artifact.
        self.updates: dict[str, int] = {}
        # Artifacts with updates that no record made final, each with what it held before those.
        self.unfinished: dict[str, Artifact | None] = {}
        self.pauses = PauseHistory()

    @property
    def accepted_at(self) -> int:
        """The position of the resume, if the latest pause was resumed with `--accept`; or 0."""
        return self.pauses.accepted_at

    @property
    def accepted(self) -> bool:
        return self.accepted_at > 0

    def note(self, entry: Entry) -> None:
        self.questions.note(entry)
        if entry.answers and entry.message:
            self.answers[entry.answers] = entry.message
            self.answer_trace = entry.trace
        elif entry.origin:
            self.origin = entry.origin
        elif entry.note:
            self.notes[entry.note[0]] = entry.note[1]
        self.nudges += entry.nudge


async def read_past(store: Store, task_id: str, until: int) -> Past:
    """Read a task's log as far as a position."""
    entries = [
        entry
        async for page in read_log(store, task_id)
        for position, entry in page
        if position <= until
    ]
    assert entries[0].task
    past = Past(entries[0].task.history[0])
    final: dict[str, int] = {}
    ended = False
    for position, entry in enumerate(entries, 1):
        past.pauses.note(position, entry)
        if entry.artifact_update:
            artifact_id = entry.artifact_update.artifact.artifact_id
            past.updates[artifact_id] = past.updates.get(artifact_id, 0) + 1
        elif entry.status_update:
            ended = entry.status_update.status.state.terminal
            past.questions.note(entry)
        elif record := entry.record:
            past.records[record.key] = record
            past.sent.update(record.sent)
            final.update((each, past.updates.get(each, 0)) for each in (*record.sent, *record.made))
            if not ended:
                past.last = record
        else:
            past.note(entry)
    behind = {
        each: final.get(each, 0) for each, n in past.updates.items() if n > final.get(each, 0)
    }
    past.unfinished = artifacts_after(entries, behind)
    return past


def artifacts_after(entries: list[Entry], updates: dict[str, int]) -> dict[str, Artifact | None]:
    """Artifacts as they stood after the given number of updates of each."""
    left = dict(updates)
    chunks: dict[str, list[Artifact]] = {artifact_id: [] for artifact_id in updates}
    for entry in entries:
        if (update := entry.artifact_update) and left.get(update.artifact.artifact_id):
            artifact_id = update.artifact.artifact_id
            left[artifact_id] -= 1
            if not update.append:
                chunks[artifact_id].clear()
            chunks[artifact_id].append(update.artifact)
    return {each: join_chunks(found) if found else None for each, found in chunks.items()}
