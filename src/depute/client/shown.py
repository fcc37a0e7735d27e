"""What a stream's consumer has been shown of a task, and what it lacks of a later snapshot."""

from collections import deque

from msgspec.structs import replace

from depute.protocol.extensions import RECEIPTS
from depute.protocol.model import (
    Artifact,
    Event,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
    has_separate_texts,
)
from depute.protocol.snapshot import Snapshot
from depute.protocol.states import SETTLED


class Shown:
    def __init__(self, task: Task) -> None:
        self.task_id = task.id
        self._snapshot = Snapshot(task)

    @property
    def status(self) -> TaskStatus:
        return self._snapshot.status

    def add(self, event: Event) -> None:
        if isinstance(event, TaskArtifactUpdateEvent):
            self._snapshot.add_artifact(event.artifact, append=event.append)
        elif isinstance(event, TaskStatusUpdateEvent):
            self._snapshot.status = event.status

    def missing(self, task: Task) -> list[Event]:
        """The events that lead from what has been shown to this snapshot."""
        had = {artifact.artifact_id: artifact for artifact in self._snapshot.task().artifacts}
        is_final = task.state in SETTLED
        events: list[Event] = []
        for artifact in task.artifacts:
            chunks = _chunks(had.get(artifact.artifact_id), artifact, is_final)
            events += [
                TaskArtifactUpdateEvent(
                    task_id=task.id,
                    context_id=task.context_id,
                    artifact=chunk,
                    append=append,
                    last_chunk=task.state.terminal and number == len(chunks),
                )
                for number, (chunk, append) in enumerate(chunks, 1)
            ]
        if not _same(task.status, self.status):
            update = TaskStatusUpdateEvent(
                task_id=task.id, context_id=task.context_id, status=task.status
            )
            if receipt := (task.metadata or {}).get(RECEIPTS):
                update.metadata = {RECEIPTS: receipt}
            events.append(update)
        return events


def _same(one: TaskStatus, other: TaskStatus) -> bool:
    ids = [status.message and status.message.message_id for status in (one, other)]
    return one.state is other.state and ids[0] == ids[1]


def _chunks(had: Artifact | None, has: Artifact, is_final: bool) -> list[tuple[Artifact, bool]]:
    """The updates that turn one artifact into another, each with whether it appends."""
    rest = _remainder(had.parts, has.parts) if had else has.parts
    if not had and has_separate_texts(has):  # as chunks, they would run on
        return [(has, False)]
    if rest is not None:
        return [(replace(has, parts=[part]), bool(had or n)) for n, part in enumerate(rest)]
    assert had
    # An agent's store may lag behind its stream.
    if not is_final and _remainder(has.parts, had.parts) is not None:
        return []
    return [(has, False)]


def _remainder(had: list[Part], has: list[Part]) -> list[Part] | None:
    """What follows `had` in `has`, however each has cut its text, or `None` if they differ."""
    ahead = deque(part for part in has if part.text != "")
    for part in had:
        if part.text is None:
            if not ahead or _content(ahead.popleft()) != _content(part):
                return None
            continue
        done = 0
        while done < len(part.text):
            if not ahead or (text := ahead[0].text) is None:
                return None
            shared = min(len(text), len(part.text) - done)
            if not part.text.startswith(text[:shared], done):
                return None
            piece = ahead.popleft()
            if shared < len(text):
                ahead.appendleft(replace(piece, text=text[shared:]))
            done += shared
    return list(ahead)


def _content(part: Part) -> tuple[object, ...]:
    return (part.text, part.raw, part.url, part.data)
