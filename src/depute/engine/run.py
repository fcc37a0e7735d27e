"""One run of a skill under one lease: from the top, until its task ends or parks."""

import asyncio
import enum
import math
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from depute.engine import pausing, standing
from depute.engine.activity import Activity, Wait
from depute.engine.host import Host
from depute.engine.journal import Journal, LeaseLost
from depute.engine.log import Entry, Key, Pause, Record
from depute.engine.outages import patiently
from depute.engine.outcomes import conceal, printable, verdict_in
from depute.engine.output import Output
from depute.engine.parking import is_over, park
from depute.engine.past import FINISHED, Past
from depute.protocol.authority import Authority
from depute.protocol.errors import SetupError, UnavailableError
from depute.protocol.model import Message, Part
from depute.protocol.states import TaskState
from depute.store.interface import Segment

# How long a cancelled coroutine gets before its run goes on without it: to unwind, when nothing
# more is recorded, and to run its cleanup steps, when the task has ended.
UNWIND_SECONDS = 2.0
CLEANUP_SECONDS = 60.0
# Output that is dropped never fills the journal, so a loop of it has to be made to give way.
_MOST_OUTPUTS_AT_ONCE = 2000


class Leaving(enum.Enum):
    """Why a run stops before its skill has. From then on it records nothing."""

    # Every branch waits.
    PARK = enum.auto()
    # The server is stopping, or the lease is gone: the next runner starts as soon as it can.
    RELEASE = enum.auto()
    # No run is to follow.
    FINISH = enum.auto()


class Run:
    """`execute` runs the skill in an asyncio task of its own, and commits what that produces."""

    def __init__(
        self, host: Host, journal: Journal, past: Past, *, resume: bool, timeout: float | None
    ) -> None:
        self.host = host
        self.journal = journal
        self.past = past
        self.output = Output(journal, past)
        self.activity = Activity(self._on_idle)
        self.leaving: Leaving | None = None
        # The first commit, for whoever made the task; `None` if the message had been taken.
        self.created: asyncio.Future[Segment | None] | None = None
        self.due: float | None = None
        self.authority = past.origin.caller.authority if past.origin.caller else None
        self._resume = resume
        self._timeout = timeout
        self._ran_before = past.last.ran if past.last else 0.0
        self._main: asyncio.Task[Any] | None = None
        self._returned = False
        self._over = False
        self._receipts = host.receipts
        self._stale = False
        self._draining = False
        self._held_back = False
        self._not_before = 0.0
        self._outputs = 0
        # The task has ended, but the skill has yet to get its `CancelledError`.
        self._cancel_owed = journal.ended
        # Once it has: the asyncio tasks that were inside durable calls then.
        self._interrupted: list[asyncio.Task[Any]] | None = None
        self._parked: list[Wait] = []
        self._pause: Pause | None = None
        self._names: dict[tuple[str, str], tuple[int, object]] = {}
        self._deadline: asyncio.TimerHandle | None = None

    # Supervision.

    async def execute(self, skill: Callable[[], Awaitable[None]]) -> None:
        """Run until the lease is released. Raises if it is lost, or the store fails."""
        watching = await self._hold_to(self.authority) if self.authority else []
        work = asyncio.create_task(self._work(skill))
        try:
            # A skill that never waits is over after this turn, and costs a single commit.
            await asyncio.sleep(0)
            while not await self._commit():
                pass
        finally:
            self.leaving = self.leaving or Leaving.RELEASE
            self._over = True
            if self._deadline:
                self._deadline.cancel()
            self.journal.abandon()
            self.activity.close()
            for branch in (work, *watching, *self.activity.branches):
                branch.cancel()

    async def _hold_to(self, authority: Authority) -> list[asyncio.Task[None]]:
        """Keep the skill from going on under a chain that has lapsed, now or while it runs."""
        if self.journal.ended:
            return []
        try:
            # The door has only just judged the chain of a new task.
            if not self.journal.new and (why := await standing.lapse(self.host, authority)):
                self.end(TaskState.FAILED, why)
                self._leave(Leaving.RELEASE)  # to be replayed for its cleanup, as after a cancel
        except UnavailableError:
            self._not_before = self.host.clock() + standing.RETRY_SECONDS
            self._leave(Leaving.RELEASE)
        return [asyncio.create_task(standing.watch(self.host, authority, self._fail, self.drain))]

    async def _commit(self) -> bool:
        """Commit once, when there is reason to, and say whether that was the last time."""
        await self.journal.wanted()
        if self._stale:
            await self._catch_up()
        closing = self._closing() if self._over else None
        # The lease is kept until the end has its receipt, so that a crash leaves the task due.
        is_last = closing is not None and self.due is None and self.journal.ended
        if receipts := self._receipts if is_last else None:
            self.journal.append(Entry(note=(FINISHED, None)))
            closing = None
        is_first = self.journal.new is not None
        segment = await self.journal.commit(closing, self.due)
        if is_first and self.created and not self.created.done():
            self.created.set_result(segment)
            self.created = None  # or the run would hold its first commit to the end
        if segment is None and (is_first or not await self._catch_up()):
            raise LeaseLost
        if receipts and segment is not None:
            await patiently(receipts.of, self.journal.subject.task_id)
            self._receipts = None
            self.journal.want_commit()
        return segment is not None and closing is not None

    async def _catch_up(self) -> bool:
        self._stale = False
        was_open = not self.journal.ended
        news = await self.journal.catch_up()
        for entry in news:
            self.past.note(entry)
        for wait in self.activity.waits:
            if is_over(wait, self.past):
                wait.end()
        if was_open and self.journal.ended:
            self._pause = None  # the replay for its cleanup comes first
            self._cancel()
        return bool(news)

    def notice(self) -> None:
        """Someone else may have written to the task's log."""
        self._stale = True
        self.journal.want_commit()

    def drain(self) -> None:
        """Start nothing new, and leave once the steps that are running have been recorded."""
        self._draining = self._resume

    def yield_lease(self) -> None:
        """Stop, as the lease may be another's by now. What is finished is still to be recorded."""
        # Nobody else will run a skill that is never run twice, so it may as well go on.
        if self._resume:
            self._leave(Leaving.RELEASE)

    def stop(self) -> None:
        """Leave now, for the server is stopping."""
        if self._resume:
            self._leave(Leaving.RELEASE)
        elif self.leaving is None:
            self.end(TaskState.FAILED, "The server stopped, and this skill is never run twice.")
            self._leave(Leaving.FINISH)

    def pause(self, reason: str, call: str = "", line: str = "") -> None:
        """Leave, and keep the task until it is resumed. `check` raises from here on."""
        if self.leaving is None:
            self._pause = Pause(reason, call, line, self.host.code.version)
            self._leave(Leaving.PARK)

    # The skill's life.

    async def _work(self, skill: Callable[[], Awaitable[None]]) -> None:
        self._main = self.output.main = asyncio.current_task()
        try:
            self.check()
            if self.journal.ended:
                self._set_deadline(CLEANUP_SECONDS, lambda: self._leave(Leaving.FINISH))
            elif self._timeout is not None:
                self._watch_time()
            if self.journal.status.state is TaskState.SUBMITTED:
                self.journal.set_state(TaskState.WORKING)
            if not self._resume:
                await self.journal.flush()
            await skill()
            self.end(TaskState.COMPLETED)
        except BaseException as error:  # a skill's `sys.exit()` must not stop the server
            self._report(error)
        self._returned, self._cancel_owed = True, False
        if self.leaving is None and (self._interrupted is not None or self.activity.branches):
            # The branches of a `gather` outlive its failure, and may have cleanup steps to run.
            left = self.activity.branches if self._interrupted is None else self._interrupted
            for branch in left:
                if not branch.cancelling():
                    branch.cancel()
            self._set_deadline(CLEANUP_SECONDS, lambda: self._leave(Leaving.FINISH))
            self.activity.watch()
        else:
            self.leaving = self.leaving or Leaving.FINISH
            self._conclude()

    def _report(self, error: BaseException) -> None:
        stopped = self.leaving or self.journal.ended
        if verdict := verdict_in(error):
            self.end(verdict.state, printable(verdict))
        elif not stopped or isinstance(error, Exception):
            self.end(TaskState.FAILED, conceal(error, f"Task {self.journal.subject.task_id}"))

    def end(self, state: TaskState, text: str = "") -> None:
        """Give the task its last status, unless it has one or this run no longer speaks for it."""
        if self.leaving is None and not self.journal.ended:
            self.output.caught_up()
            message = self.journal.subject.say([Part(text=text)]) if text else None
            self.journal.set_state(state, message)

    def _watch_time(self) -> None:
        assert self._timeout is not None
        left = self._timeout - self._ran_before - self.activity.ran
        if left > 0:
            self._set_deadline(max(left, 0.01), self._watch_time)
        else:
            self._fail(f"The task timed out after {self._timeout:g} s of running.")

    def _fail(self, why: str) -> None:
        if not self.journal.ended:
            self.end(TaskState.FAILED, why)
            self._cancel()

    def _cancel(self) -> None:
        """Raise `CancelledError` in the skill, which may then run cleanup steps."""
        self._cancel_owed = False
        if self.leaving is not None or self._returned:
            return
        if self._main is None:
            self._leave(Leaving.FINISH)
            return
        self._interrupted = [each for each in self.activity.branches if each is not self._main]
        self._set_deadline(CLEANUP_SECONDS, lambda: self._leave(Leaving.FINISH))
        self._main.cancel()

    def _on_idle(self) -> None:
        waits = [wait for wait in self.activity.waits if not wait.over.done()]
        if self.leaving is not None:
            return
        if self._returned:
            self._leave(Leaving.FINISH)
        elif self._cancel_owed:
            self._cancel()
        elif waits:
            self._parked = waits
            self._leave(Leaving.PARK)

    def _leave(self, why: Leaving) -> None:
        if self.leaving is not None:
            return
        self.leaving = why
        if self._returned:
            self._conclude()
        elif self._main:
            self._main.cancel()
            self._set_deadline(UNWIND_SECONDS, self._conclude)

    def _conclude(self) -> None:
        self._over = True
        self.journal.want_commit()

    def _set_deadline(self, seconds: float, action: Callable[[], None]) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = asyncio.get_running_loop().call_later(seconds, action)

    # Releasing the lease.

    def _closing(self) -> list[Entry]:
        """The entries that go with the release, and `due`. Asked again if the log has moved on."""
        now = self.host.clock()
        if self.leaving is Leaving.FINISH:
            self.due = None
            return []
        if self._pause:
            entries, self.due = pausing.pause(self.journal, self._pause, now)
            return entries
        waits = self._parked
        has_news = self.journal.ended or any(is_over(wait, self.past) for wait in waits)
        if not waits or self._held_back or has_news:
            self.due = max(now, self._not_before)
            return []
        entries, self.due = park(waits, self.journal, now)
        if self.authority:
            self.due = min(self.due or math.inf, self.authority.last.expires)
        if entries and entries[0].record:
            self._stamp(entries[0].record)
        return entries

    # What durable calls are built from.

    def check(self) -> None:
        """Keep a run that is leaving from doing anything more."""
        if self.leaving is not None:
            raise asyncio.CancelledError

    async def room(self) -> None:
        """Come here before output. It waits for the disk if too much is queued."""
        self.check()
        self._outputs += 1
        if self.journal.full or self._outputs > _MOST_OUTPUTS_AT_ONCE:
            self._outputs = 0
            await self.journal.flush()
            self.check()

    def key(self, kind: str, name: str) -> Key:
        """The key for the next use of a name."""
        self.check()
        if self.journal.veil:
            name = self.journal.veil.in_name(name)
        flow = asyncio.current_task()
        uses, user = self._names.get((kind, name), (0, flow))
        if user is not flow:
            raise SetupError(
                f"The {kind} name {name!r} is used by two asyncio tasks, whose order may differ on "
                "replay: give each its own name."
            )
        self._names[kind, name] = (uses + 1, flow)
        return Key(kind, name, uses + 1)

    def recall(self, key: Key) -> Record | None:
        """What an earlier run recorded for a call."""
        self.check()
        record = self.past.records.get(key)
        if record and self.journal.veil:
            self.journal.veil.lift(record)
        self.output.passed(key, record)
        if self._cancel_owed and record is self.past.last:
            self.activity.watch()
        return record

    async def begin(self, key: Key, *, within_step: bool = False) -> None:
        """Come here before doing what has no record. It holds back a run that must not go on."""
        if self.journal.new:
            with self.activity.step():
                await self.journal.flush()
        if self._cancel_owed or (self._draining and not within_step):
            self._held_back = self._draining
            await self.activity.wait(Wait(key=key), self.host.clock())

    async def record(self, record: Record) -> None:
        """Commit a record."""
        self.check()
        self._stamp(record)
        self.output.seal()
        self.journal.append(Entry(record=record))
        await self.journal.flush()
        # While other steps are running, the replay is left to the record of the last of them.
        if self.host.replay and self._resume and len(self.activity.steps) == 1:
            self._leave(Leaving.RELEASE)
            await asyncio.sleep(0)
            self.check()

    def _stamp(self, record: Record) -> None:
        record.sent = self.output.unsealed()
        record.ran = round(self._ran_before + self.activity.ran, 3)

    async def wait(self, wait: Wait) -> None:
        """Wait, parking the task once nothing else is going on. An ended task never waits."""
        self.check()
        if self._cancel_owed:
            await self.begin(wait.key)
        if self.journal.ended:
            raise asyncio.CancelledError
        if not is_over(wait, self.past):
            await self.activity.wait(wait, self.host.clock())

    def withdraw(self, question: Message) -> None:
        """Close a question that has expired or is no longer needed, if it is the open one."""
        if self.leaving is None and self.journal.is_asking(question):
            self.journal.set_state(TaskState.WORKING)

    def postpone(self, seconds: float) -> NoReturn:
        """Leave the cleanup of an ended task, which cannot wait, for a later replay."""
        self._not_before = self.host.clock() + seconds
        self._leave(Leaving.RELEASE)
        raise asyncio.CancelledError
