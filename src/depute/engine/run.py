"""One run of a skill under one lease: from the top, until its task ends, parks or pauses."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from depute.engine import parking
from depute.engine.errors import conceal, log, printable, verdict_in
from depute.engine.fingerprints.arguments import Surroundings
from depute.engine.log import Entry, Finding, Pause, Record
from depute.engine.log_writer import LeaseLost, LogWriter
from depute.engine.outages import retry_on_outage
from depute.engine.output import Output
from depute.engine.parking import Activity, Wait
from depute.engine.pausing import pause
from depute.engine.replay.branches import MAIN, Branch
from depute.engine.replay.calls import describe
from depute.engine.replay.order import Order
from depute.engine.replay.state import FINISHED, ReplayState
from depute.engine.run_states import TRANSITIONS, RunState
from depute.engine.runtime import Runtime
from depute.protocol.authority import Authority
from depute.protocol.errors import UnavailableError
from depute.protocol.model import Message, Part
from depute.protocol.states import TaskState
from depute.store.interface import Segment
from depute.store.secrets import Secret

if TYPE_CHECKING:
    from depute.skills.skill import Skill

# How long a cancelled coroutine gets before its run goes on without it: to unwind, when nothing
# more is recorded, and to run its cleanup steps, when the task has ended.
UNWIND_SECONDS = 2.0
CLEANUP_SECONDS = 60.0
# How many times that long a cancelled skill waits for a step's thread, which cannot be stopped.
_THREAD_PERIODS = 10
# How long a question waits for branches in plain awaits, which may be on their way to a step.
_QUESTION_SECONDS = 1.0
# Output that is dropped never fills the writer, so a loop of it has to be made to give way.
_MAX_OUTPUTS_AT_ONCE = 2000


class Run:
    """`execute` runs the skill in an asyncio task of its own, and commits what that produces."""

    def __init__(
        self,
        runtime: Runtime,
        writer: LogWriter,
        recorded: ReplayState,
        skill: "Skill",
        *,
        resume: bool,
        timeout: float | None,
    ) -> None:
        self.runtime = runtime
        self.writer = writer
        self.recorded = recorded
        self.fn = skill.fn
        # Only a skill with a `Context` can make durable calls. Most others never need an order.
        self._takes_context = skill.context_parameter is not None
        self._order: Order | None = None
        self.state = RunState.RUNNING
        # Whether the state is one that none follows.
        self.is_leaving = False
        self.output = Output(writer, recorded)
        self.activity = Activity()
        # The first commit, for whoever made the task; `None` if the message had been taken.
        self.created: asyncio.Future[Segment | None] | None = None
        # The record of the input, which a task that ends in its first commit has no use for.
        self.input: tuple[Entry, Secret | None] | None = None
        self.due: float | None = None
        self.authority = recorded.origin.caller.authority if recorded.origin.caller else None
        self._resume = resume
        self._timeout = timeout
        self._receipts = runtime.receipts
        self._main: asyncio.Task[None] | None = None
        self._has_started = self._has_returned = self._has_unwound = False
        self._is_stale = False
        # What the run leaves for once its steps have ended.
        self._divergence: Finding | Pause | None = None
        self._parked: list[Wait] = []
        self._not_before = 0.0
        # The branches that were in durable calls when the task ended.
        self._left: list[Branch] | None = None
        self._ask_at: float | None = None
        # The status that put a question, until it has been committed.
        self._question: Entry | None = None
        self._outputs = 0
        self._deadline: asyncio.TimerHandle | None = None

    @property
    def order(self) -> Order:
        if self._order is None:
            surroundings = Surroundings(
                self.fn,
                self.runtime.state,
                self.writer.subject.task_id,
                self.writer.redactor.in_name,
            )
            parts = (self.writer, self.recorded, self.output, self.runtime.code)
            self._order = Order(self, *parts, self.fn, surroundings)
        return self._order

    def _enter(self, state: RunState) -> bool:
        """Go to a state, if the table lets it follow the present one."""
        if state not in TRANSITIONS[self.state]:
            return False
        self.state, self.is_leaving = state, not TRANSITIONS[state]
        return True

    # Supervision.

    async def execute(self, skill: Callable[[], Awaitable[None]]) -> None:
        """Run until the lease is released. Raises if it is lost, or the store fails."""
        watching = await self._hold_to(self.authority) if self.authority else []
        start = self.order.branches.start if self._takes_context else asyncio.create_task
        self._main = main = start(self._work(skill))
        try:
            # A skill that never waits is over after this turn, and costs a single commit.
            await asyncio.sleep(0)
            while not await self._commit():
                pass
        finally:
            self._enter(RunState.RELEASING)
            if self._deadline:
                self._deadline.cancel()
            self.writer.abandon()
            if self._order:
                self.order.close()
                watching += [each.task for each in self.order.calls.values()]
            for task in (main, *watching):
                task.cancel()

    async def _hold_to(self, authority: Authority) -> list[asyncio.Task[None]]:
        """Fail the task if its delegated authority has lapsed, now or while it runs."""
        from depute.extensions import authority as standing

        if self.writer.ended:
            return []
        try:
            # The chain of a new task has only just been judged.
            if not self.writer.new and (why := await standing.lapse(self.runtime, authority)):
                self.end(TaskState.FAILED, why)
                self._leave(RunState.RELEASING)  # to be replayed for its cleanup, as after a cancel
        except UnavailableError:
            self._not_before = self.runtime.clock() + standing.RETRY_SECONDS
            self._leave(RunState.RELEASING)
        return [
            asyncio.create_task(standing.watch(self.runtime, authority, self._fail, self.drain))
        ]

    async def _commit(self) -> bool:
        """Commit once, when there is reason to, and say whether that was the last time."""
        writer = self.writer
        await writer.wanted()
        if self._is_stale:
            await self._catch_up()
        if self.input and not writer.ended:
            entry, writer.secret = self.input
            writer.append(entry)
        self.input = None
        if self._order and not self.is_leaving:
            self.order.log_begun()
        closing = self._closing() if self._has_unwound else None
        # The lease is kept until the end has its receipt, so that a crash leaves the task due.
        is_last = closing is not None and self.due is None and writer.ended
        if receipts := self._receipts if is_last else None:
            writer.append(Entry(note=(FINISHED, None)))
            closing = None
        is_first, question = writer.new is not None, self._question
        segment = await writer.commit(closing, self.due)
        if is_first and self.created and not self.created.done():
            self.created.set_result(segment)
            self.created = None  # or the run would hold its first commit to the end
        if segment is None and (is_first or not await self._catch_up()):
            raise LeaseLost
        if question and segment is not None:
            self.recorded.questions.note(question)
            self._question = None if self._question is question else self._question
        if receipts and segment is not None:
            await retry_on_outage(receipts.of, writer.subject.task_id)
            self._receipts = None
            writer.want_commit()
        return segment is not None and closing is not None

    async def _catch_up(self) -> bool:
        self._is_stale = False
        was_open = not self.writer.ended
        news = await self.writer.catch_up()
        for entry in news:
            self.recorded.note(entry)
        for wait in self.activity.waits:
            if parking.is_over(wait, self.recorded):
                wait.end()
        if was_open and self.writer.ended:
            # The replay for its cleanup comes first.
            self._divergence = None if self.is_leaving else self._divergence
            if self._order and not self._has_returned:
                self.order.overtake_waits()
            self._interrupt()
        return bool(news)

    def notice(self) -> None:
        """Someone else may have written to the task's log."""
        self._is_stale = True
        self.writer.want_commit()

    def drain(self) -> None:
        """Start nothing new, and leave once the steps that are running have been recorded."""
        if self._resume:
            self.order.stop_admitting()

    def yield_lease(self) -> None:
        """Stop, as the lease may be another's by now. What is finished is still to be recorded."""
        # Nobody else will run a skill that is never run twice, so it may as well go on.
        if self._resume:
            self._log_cut("the task store is away")
            self._leave(RunState.RELEASING)

    def stop(self) -> None:
        """Leave now, for the server is stopping."""
        self._log_cut("the server's --grace is over")
        if self._resume or (not self.activity.steps and self.activity.waits):
            self._leave(RunState.RELEASING)
        else:
            self.end(TaskState.FAILED, "The server stopped, and this skill is never run twice.")
            self._leave(RunState.FINISHING)

    def _log_cut(self, why: str) -> None:
        if self.is_leaving or not self._has_started or self._has_unwound or self.is_resting:
            return
        steps = [each for each in self.order.calls if each.key.kind == "step" and not each.is_idle]
        where = ", ".join(f"the {describe(each.key)}" for each in steps) or "code outside steps"
        fate = "That runs again when the task goes on" if self._resume else "It is never run twice"
        task_id = self.writer.subject.task_id
        log.warning("Task %s is cut short in %s, as %s. %s.", task_id, where, why, fate)

    @property
    def is_resting(self) -> bool:
        """Whether nothing will happen before a timer ends or an answer comes."""
        order = self.order
        if self.is_leaving or self.activity.steps or not (order.calls and order.is_quiet):
            return False
        is_at_work = order.branches.is_any_at_work
        return not is_at_work and self.activity.waiting_calls >= order.calls.keys()

    # The skill's life.

    async def _work(self, skill: Callable[[], Awaitable[None]]) -> None:
        self._has_started = True
        error: BaseException | None = None
        try:
            self.check()
            if self.writer.ended:
                self._interrupt()
            elif self._timeout is not None:
                self._watch_time()
            if self.writer.status.state is TaskState.SUBMITTED:
                self.writer.set_state(TaskState.WORKING)
            if not self._resume:
                await self.writer.flush()
            await skill()
        except BaseException as raised:  # a skill's `sys.exit()` must not stop the server
            error = raised
        self._has_returned = True
        if self.is_leaving:
            self._conclude()
        elif self.recorded.calls and (divergence := self._divergence_at_end(error)):
            self.on_divergence(divergence)
            return
        if error is None:
            self.end(TaskState.COMPLETED)
        else:
            self._report(error)
            del error  # whose traceback holds this frame
        if self._left is None and not (self._order and self.order.calls):
            self._leave(RunState.FINISHING)
        elif not self.is_leaving:
            self._clean_up_branches()

    def _divergence_at_end(self, error: BaseException | None) -> Finding | Pause | None:
        matcher = self.order.matcher
        if self._divergence:
            return self._divergence
        if matcher.trial:
            return matcher.trial.conclude()
        return None if self.writer.ended else matcher.skipped(error)

    def _clean_up_branches(self) -> None:
        """The branches of a `gather` outlive its failure, and may have cleanup steps to run."""
        self.order.cancel_interrupt()
        self._begin_cleanup()
        for branch in self._left or ():
            if not (branch.task.cancelling() or branch.held_cancels):
                branch.task.cancel()
        self.order.stir()

    def _report(self, error: BaseException) -> None:
        if verdict := verdict_in(error):
            self.end(verdict.state, printable(verdict))
        elif not (self.is_leaving or self.writer.ended) or isinstance(error, Exception):
            self.end(TaskState.FAILED, conceal(error, f"Task {self.writer.subject.task_id}"))

    def end(self, state: TaskState, text: str = "") -> None:
        """Give the task its last status, unless it has one or this run no longer speaks for it."""
        if self.is_leaving or self.writer.ended:
            return
        if self._has_returned:
            self.output.finish()
        message = self.writer.subject.say([Part(text=text)]) if text else None
        self.writer.set_state(state, message)

    def _watch_time(self) -> None:
        assert self._timeout is not None
        left = self._timeout - self.recorded.ran - self.activity.ran
        if left > 0:
            self._set_deadline(max(left, 0.01), self._watch_time)
        else:
            self._fail(f"The task timed out after {self._timeout:g} s of running.")

    def _fail(self, why: str) -> None:
        if not self.writer.ended:
            self.end(TaskState.FAILED, why)
            self._interrupt()

    def _interrupt(self) -> None:
        """The task has ended. The skill is told in its turn, and may then run cleanup steps."""
        if self._has_started and not self._has_returned and self._enter(RunState.ENDING):
            self._limit_cleanup()
            self.activity.stop_timers()
            self.order.interrupt()

    def on_interrupt(self) -> None:
        if self._main and not self._has_returned:
            self._begin_cleanup()
            self._main.cancel()

    def _begin_cleanup(self) -> None:
        if self._enter(RunState.CLEANING_UP):
            branches = self.order.branches
            self._left = [each for each in branches if each.call and each.label != MAIN]
            self._limit_cleanup()

    def _limit_cleanup(self, periods: int = _THREAD_PERIODS) -> None:
        def give_up() -> None:
            if periods and any(branch.is_shielded for branch in self.order.branches):
                self._limit_cleanup(periods - 1)
            else:
                self._leave(RunState.FINISHING)

        self._set_deadline(CLEANUP_SECONDS, give_up)

    def pause(self, reason: str, call: str = "", line: str = "") -> NoReturn:
        """Leave, and keep the task until it is resumed."""
        matcher = self.order.matcher
        why = matcher.trial.conclude() if matcher.trial else Pause(reason, call, line)
        self.on_divergence(why, at_once=True)
        raise asyncio.CancelledError

    def on_divergence(self, outcome: Finding | Pause, *, at_once: bool = False) -> None:
        if self.is_leaving:
            return
        self._divergence = self._divergence or outcome
        self.output.hold_all()
        self.order.stop_admitting()
        if at_once or not self.activity.steps:
            self._leave_diverged()

    def _leave_diverged(self) -> None:
        if isinstance(self._divergence, Finding):
            self.writer.append(Entry(finding=self._divergence))
            self._leave(RunState.RELEASING)
        elif self._divergence and self.recorded.is_cleanup_accepted:
            task_id, why = self.writer.subject.task_id, self._divergence.describe()
            log.warning("Task %s has ended, and its cleanup is given up. %s", task_id, why)
            self._leave(RunState.FINISHING)
        else:
            self._leave(RunState.PAUSING)

    def on_idle(self) -> None:
        order = self.order
        if self.activity.steps or self.is_leaving:
            return
        waits = [wait for wait in self.activity.waits if not wait.over.done()]
        if self._divergence:
            self._leave_diverged()
        elif order.is_stopping and (order.held or order.replay or waits or order.is_interrupt_owed):
            self._leave(RunState.RELEASING)
        elif self._has_returned:
            if not (
                order.calls
                or any(branch.task.cancelling() or branch.held_cancels for branch in order.branches)
            ):
                self._leave(RunState.FINISHING)
        elif self.state is RunState.CLEANING_UP:
            if not (order.replay or order.branches.is_any_at_work):
                order.give_up_waiting([wait.over for wait in waits])
        elif waits and len(waits) == len(self.activity.waits) and not self.writer.ended:
            self._ask_or_park(waits)

    def _ask_or_park(self, waits: list[Wait]) -> None:
        now, order = self.runtime.clock(), self.order
        may_park = parking.may_park(order, waits, now)
        if wait := parking.next_question(waits, self.writer):
            self._ask_at = self._ask_at or time.monotonic() + _QUESTION_SECONDS
            if not parking.check_no_deadline(wait, order, self.recorded):
                return
            if not may_park and (left := self._ask_at - time.monotonic()) > 0:
                order.poke_in(left)
                return
        self._ask_at = None
        if may_park or wait:
            self.output.finish()
        if may_park:
            self._parked = waits
            self._leave(RunState.PARKING)
        elif wait:
            self.log(parking.question_record(wait, now))
            self.writer.set_state(wait.state, wait.question)
            self._question = self.writer.last_queued
            self.activity.set_alarm(wait, now)

    def _leave(self, state: RunState) -> None:
        if not self._enter(state):
            return
        if self._order:
            if state is not RunState.FINISHING and not self.order.matcher.trial:
                self.order.log_the_rest()
            self.order.close()
        if self._has_returned:
            self._conclude()
        elif self._main and self._has_started:
            self._main.cancel()
            self._set_deadline(UNWIND_SECONDS, self._conclude)

    def _conclude(self) -> None:
        self._has_unwound = True
        self.writer.want_commit()

    def _set_deadline(self, seconds: float, action: Callable[[], None]) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = asyncio.get_running_loop().call_later(seconds, action)

    def _closing(self) -> list[Entry]:
        """The entries that go with the release, and `due`. Asked again if the log has moved on."""
        if self.state is RunState.FINISHING:
            self.due = None
            return []
        now, writer, waits = self.runtime.clock(), self.writer, self._parked
        if self.state is RunState.PAUSING and isinstance(self._divergence, Pause):
            why = replace(self._divergence, code=self.runtime.code.version)
            entries, self.due = pause.pause(writer, why, now)
            return entries
        if not waits or writer.ended or any(parking.is_over(wait, self.recorded) for wait in waits):
            self.due = max(now, self._not_before)
            return []
        entries = parking.closing_entries(waits, writer, self.order.mark_of_question(), now)
        self.due = parking.due(waits)
        if self.authority:
            self.due = min(self.due or math.inf, self.authority.last.expires)
        if entries and entries[0].record:
            self.stamp(entries[0].record)
        return entries

    # What durable calls are built from.

    def check(self) -> None:
        """Keep a run that is leaving from doing anything more."""
        if self.is_leaving:
            raise asyncio.CancelledError

    async def room(self) -> None:
        """Come here before output. It waits for the disk if too much is queued."""
        self.check()
        self._outputs += 1
        if self.writer.full or self._outputs > _MAX_OUTPUTS_AT_ONCE:
            self._outputs = 0
            await self.writer.flush()
            self.check()

    def commit_soon(self) -> None:
        """May be called from a step's thread."""
        if self._main and not self.is_leaving:
            self._main.get_loop().call_soon_threadsafe(self.writer.want_commit)

    def stamp(self, record: Record) -> None:
        """Have a record make the output so far final."""
        record.sent = self.output.unsealed()
        record.ran = round(self.recorded.ran + self.activity.ran, 3)

    def log(self, record: Record) -> None:
        """Queue a record that does not end its call."""
        self.stamp(record)
        self.output.seal()
        self.order.log("other", None, record)

    async def force_replay(self) -> None:
        """For tests: give way to a replay, unless that would cut something short."""
        order = self.order
        is_at_work = order.branches.is_any_at_work or order.held or order.wakes
        is_asking = parking.next_question(self.activity.waits, self.writer)
        if self._resume and not (self.activity.steps or is_at_work or is_asking):
            self._leave(RunState.RELEASING)
            await asyncio.sleep(0)
            self.check()

    def withdraw(self, question: Message) -> None:
        """Close a question that has expired or is no longer needed, if it is the open one."""
        may_write = not (self.is_leaving or self._divergence or self.order.matcher.trial)
        if may_write and self.writer.is_asking(question):
            self.writer.set_state(TaskState.WORKING)

    def postpone(self, seconds: float) -> NoReturn:
        """Leave what cannot be done now, and cannot wait, for a later replay."""
        self._not_before = self.runtime.clock() + seconds
        self._leave(RunState.RELEASING)
        raise asyncio.CancelledError
