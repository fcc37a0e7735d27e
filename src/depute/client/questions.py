"""Remembers the question that a client last showed of each task, for its answer to name."""

from typing import NamedTuple

from depute.protocol.model import Event, Task, TaskStatusUpdateEvent
from depute.protocol.protojson import encode
from depute.protocol.states import TaskState
from depute.protocol.structured_input import Question, open_question

MAX_TASKS = 10_000
MAX_BYTES = 16 * 2**20


class _Seen(NamedTuple):
    question: Question
    size: int


class SeenQuestions:
    """A question is kept after it has been answered, so that a second answer names it too."""

    def __init__(self) -> None:
        # By task id, oldest first.
        self._seen: dict[str, _Seen] = {}
        self._size = 0

    def note(self, event: Event) -> None:
        if not isinstance(event, Task | TaskStatusUpdateEvent):
            return
        if not (event.state.terminal or event.state is TaskState.INPUT_REQUIRED):
            return
        task_id = event.id if isinstance(event, Task) else event.task_id
        self._forget(task_id)
        if question := open_question(event.status):
            self._seen[task_id] = seen = _Seen(question, len(task_id) + len(encode(question)))
            self._size += seen.size
            while len(self._seen) > 1 and (len(self._seen) > MAX_TASKS or self._size > MAX_BYTES):
                self._forget(next(iter(self._seen)))

    def question_for(self, task: str | Task, question_id: str | None) -> Question | None:
        """The question that an answer is for. Of one that was never seen, the schema is `None`."""
        own = open_question(task.status) if isinstance(task, Task) else None
        seen = self._seen.get(task.id if isinstance(task, Task) else task)
        known = [each for each in (own, seen and seen.question) if each]
        if question_id == "":
            return None
        if question_id:
            return next((q for q in known if q.id == question_id), Question(question_id, None))
        return known[0] if known else None

    def _forget(self, task_id: str) -> None:
        if seen := self._seen.pop(task_id, None):
            self._size -= seen.size
