"""A run's artifacts and progress, and which of them a replay must not send again.

Output goes down channels: one for each artifact, and one for progress. A record makes final all
that was sent before it outside steps, by noting how often each channel has been used, and a replay
drops that many uses. What a step sends becomes final with that step's own record. An artifact that
holds more than is final starts over, from what is, at its next update.
"""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from depute.engine.journal import Journal
from depute.engine.log import Entry, Key, Record, read_log
from depute.engine.past import Past, artifacts_after
from depute.protocol.model import Artifact, Part, TaskArtifactUpdateEvent
from depute.protocol.snapshot import join_chunks
from depute.protocol.states import INTERRUPTED, TaskState
from depute.protocol.values import checked, to_parts
from depute.store.interface import Store

# The id and name of the artifact that holds what a skill returns or yields.
RESULT = "result"
# The channel of the main asyncio task's progress, and of any branch before its first durable call.
_COMMON_PROGRESS = "progress:"

Flow = asyncio.Task[Any] | None


class Try:
    """One try of a step: the artifacts that it has updated, with their updates before it did."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.made: dict[str, int] = {}
        # Of those, the ones that it had to start over, with what they held before.
        self.restarted: dict[str, Artifact | None] = {}
        self.unnamed = 0


class Output:
    def __init__(self, journal: Journal, past: Past) -> None:
        self.main: Flow = None
        self._journal = journal
        self._past = past
        self._catching_up = past.last is not None
        self._uses: dict[str, int] = {}
        self._users: dict[str, Flow] = {}
        # Recorded uses of the common progress channel, for the main task to go on from.
        self._common_uses: int | None = None
        self._unsealed: set[str] = set()
        self._unnamed: dict[str, int] = {}
        # For each asyncio task but the main one, the last durable call that it made.
        self._branches: dict[Flow, str] = {}
        # Output beyond the recorded uses, before the replay has caught up: a model's stream, say,
        # that is longer this time. It is dropped if a record follows it, and sent otherwise.
        self._doubtful: list[tuple[Flow, str, Callable[[], None]]] = []

    def progress(self, value: Any, within: Try | None) -> None:
        send = functools.partial(self._send_progress, to_parts(value))
        if within:
            send()
            return
        if self._common_uses is not None and asyncio.current_task() is self.main:
            self._uses[_COMMON_PROGRESS] = max(self._uses[_COMMON_PROGRESS], self._common_uses)
            self._common_uses = None
        self._use(_COMMON_PROGRESS + self._branch(), send, hold=True)

    def emit(
        self, value: Any, name: str | None, append: bool, last: bool, within: Try | None
    ) -> None:
        if isinstance(value, Artifact):
            artifact = _own(replace(value, name=name) if name else value)
        else:
            artifact_id = f"name:{name}" if name else self._unnamed_id(append, within)
            artifact = Artifact(artifact_id=artifact_id, name=name or "", parts=to_parts(value))
        self._emit(artifact, append, last, within)

    def result(self, value: Any, *, append: bool, last: bool) -> None:
        """What the skill has returned, or one value that it has yielded."""
        if isinstance(value, Artifact):
            self._emit(_own(value), False, True, None)
        else:
            name = "" if append else RESULT
            artifact = Artifact(artifact_id=RESULT, name=name, parts=to_parts(value))
            self._emit(artifact, append, last, None)

    def end_result(self) -> None:
        """Mark the generator's last chunk, or send an empty one if that has left already."""
        self.caught_up()
        entry = self._journal.last_queued
        update = entry.artifact_update if entry else None
        if update and update.artifact.artifact_id == RESULT:
            update.last_chunk = True
            self._journal.rewrite_last()
        else:
            self._send(Artifact(artifact_id=RESULT, parts=[Part(text="")]), True, True)

    def _emit(self, artifact: Artifact, append: bool, last: bool, within: Try | None) -> None:
        artifact_id = artifact.artifact_id
        if within:
            within.made.setdefault(artifact_id, self._past.updates.get(artifact_id, 0))
            if artifact_id in self._past.unfinished:
                within.restarted[artifact_id] = self._past.unfinished[artifact_id]
            self._send(artifact, append, last)
        else:
            send = functools.partial(self._send, artifact, append, last)
            self._use(artifact_id, send, hold=artifact_id in self._past.sent)

    def _unnamed_id(self, append: bool, within: Try | None) -> str:
        # Numbered within their step or branch, since branches take turns differently on replay.
        if within:
            within.unnamed += not (append and within.unnamed)
            return f"artifact:{_label(within.key)}{within.unnamed}"
        branch = self._branch()
        number = self._unnamed.get(branch, 0)
        self._unnamed[branch] = number = number + (not (append and number))
        return f"artifact:{branch}{number}"

    def _branch(self) -> str:
        return self._branches.get(asyncio.current_task(), "") if self._branches else ""

    def _use(self, channel: str, send: Callable[[], None], *, hold: bool) -> None:
        self._uses[channel] = uses = self._uses.get(channel, 0) + 1
        if self._past.sent:
            self._users[channel] = asyncio.current_task()
            if uses <= self._past.sent.get(channel, 0):
                return
        if hold and self._catching_up:
            self._doubtful.append((asyncio.current_task(), channel, send))
        else:
            self._unsealed.add(channel)
            send()

    def _send_progress(self, parts: list[Part]) -> None:
        # While one branch's question is open, another's progress must not take it back.
        if self._journal.status.state not in INTERRUPTED:
            self._journal.set_state(TaskState.WORKING, self._journal.subject.say(parts))

    def _send(self, artifact: Artifact, append: bool, last: bool) -> None:
        if self._journal.ended:
            return
        artifact_id = artifact.artifact_id
        updates = self._past.updates.get(artifact_id, 0)
        if artifact_id in self._past.unfinished:
            final = self._past.unfinished.pop(artifact_id)
            if append and final:
                artifact = join_chunks([final, artifact])
            append = False
        task_id, context_id = self._journal.subject
        update = TaskArtifactUpdateEvent(
            task_id=task_id,
            context_id=context_id,
            artifact=artifact,
            append=append and updates > 0,
            last_chunk=last,
        )
        self._journal.append(Entry(artifact_update=update))
        self._past.updates[artifact_id] = updates + 1

    def passed(self, key: Key, record: Record | None) -> None:
        """The current asyncio task has come to a durable call, which has this record or none."""
        flow = asyncio.current_task()
        if flow is not self.main:
            self._branches[flow] = _label(key)
        if record is not None:
            self._doubtful = [each for each in self._doubtful if each[0] is not flow]
            # However much this run has sent so far, it stands for what the earlier one had.
            for channel, uses in record.sent.items():
                user = self._users.get(channel)
                if channel == _COMMON_PROGRESS and flow is not self.main:
                    # Some of these uses may be those of branches that have yet to start.
                    if user is flow:
                        self._common_uses = uses
                elif user is flow or (flow is self.main and (user is None or user.done())):
                    self._uses[channel] = uses
        if record is None or record is self._past.last:
            self.caught_up()

    def caught_up(self) -> None:
        self._catching_up = False
        doubtful, self._doubtful = self._doubtful, []
        for _, channel, send in doubtful:
            self._unsealed.add(channel)
            send()

    def unsealed(self) -> dict[str, int]:
        """What the next record makes final."""
        return {channel: self._uses[channel] for channel in self._unsealed}

    def seal(self) -> None:
        self._unsealed.clear()

    async def take_back(self, failed: Try, store: Store) -> None:
        """Have the artifacts that a failed try added to start over at their next update."""
        if failed.made:
            await self._journal.flush()
            task_id = self._journal.subject.task_id
            entries = [entry async for page in read_log(store, task_id) for _, entry in page]
            self._past.unfinished.update(artifacts_after(entries, failed.made) | failed.restarted)


def _own(artifact: Artifact) -> Artifact:
    if not (artifact.artifact_id and artifact.parts):
        raise TypeError("An Artifact needs an artifact_id, and at least one part")
    return checked(artifact)


def _label(key: Key) -> str:
    return f"{key.name[:60]}:{key.occurrence}:"
