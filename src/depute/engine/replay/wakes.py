"""Puts the ends of plain awaits in the order of a run's events, if it has several branches.

A plain await, such as `asyncio.sleep` or a socket, happens again on replay and takes another time.
So a branch that comes out of one waits for its turn, and the log says between which two results
that was. These are hints: code outside steps may await more or less often than it did.
"""

import asyncio
import time
from collections.abc import Callable

from depute.engine.log import Wake
from depute.engine.replay.awaiting import Future
from depute.engine.replay.branches import Branch, Branches

# The `timeout` of a wake that `wait`, `wait_for` or `as_completed` gave up with.
_TIMED_WAIT = -1
# A replay spends this long, in all, on plain sleeps after which nothing was seen to happen.
_IDLE_SECONDS, _MIN_IDLE_SECONDS = 0.5, 0.00025
_SLACK_SECONDS = 5.0
_MAX_WAKES, _MERGE_FROM = 2000, 200

# A branch that has left a plain await, or else with its `asyncio.timeout` that has run out.
Waker = tuple[Branch, asyncio.Timeout | None]


class Wakes:
    def __init__(self, branches: Branches) -> None:
        self._branches = branches
        self._waiting: dict[Waker, Future | None] = {}
        self._log: list[Wake] = []
        # The last one logged, until its effects are known: its branch's rests, and the stirs since.
        self._unjudged: tuple[Branch, int] | None = None
        self._stirs = 0
        self._since = time.monotonic()
        # The hint that a replay is at, and how far it has got with it.
        self._hint: Wake | None = None
        self._owed = self._rests = 0
        self._give_up_at = 0.0
        # By branch: wakes that were skipped, and have to be made up if a later one matters.
        self._skipped: dict[str, int] = {}
        self._idle_seconds = _IDLE_SECONDS

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def hold(self, branch: Branch) -> Future:
        gate = self._waiting[branch, None] = asyncio.get_running_loop().create_future()
        return gate

    def hold_timeout(self, branch: Branch, timeout: asyncio.Timeout) -> None:
        self._waiting[branch, timeout] = None

    def release_next(self, wanted: Callable[[Branch], bool] | None = None) -> bool:
        """Let the first branch that waits go on, and say whether there was one."""
        for waker, gate in list(self._waiting.items()):
            if (gate and gate.done()) or waker[0].task.done():
                del self._waiting[waker]
            elif wanted is None or wanted(waker[0]):
                self.note(*waker)
                self._release(waker)
                return True
        return False

    def release_needless(self) -> bool:
        """Let go a wait that has ended since its timer did, or a branch that has no rival left."""
        for (branch, timeout), gate in self._waiting.items():
            timer = branch.awaited.timer if gate and not gate.done() else None
            if timeout is None and (not self._branches.is_concurrent or (timer and timer.is_met())):
                self._release((branch, timeout))
                return True
        return False

    def release_all(self) -> None:
        for waker in list(self._waiting):
            self._release(waker)

    def _release(self, waker: Waker) -> None:
        (branch, timeout), gate = waker, self._waiting.pop(waker)
        if timeout:
            branch.time_out(timeout)
        elif gate and not gate.done():
            gate.set_result(None)
        self._branches.watcher.unsettle()

    # The log.

    def note(self, branch: Branch, timeout: asyncio.Timeout | None = None) -> None:
        """A branch is about to go on."""
        if len(self._log) >= _MAX_WAKES:
            return
        max_wait = round(2 * (time.monotonic() - self._since) + _SLACK_SECONDS, 1)
        wake = Wake(branch.label, max_wait=max_wait)
        if timeout:
            if timeout not in (timeouts := branch.timeouts()):
                return
            wake.timeout = timeouts.index(timeout)
            wake.is_alone = not (branch.call or self._branches.is_concurrent)
        elif branch.awaited.timer:
            wake.timeout = _TIMED_WAIT
        else:
            self._unjudged, self._stirs = (branch, branch.rests), 0
        self._log.append(wake)

    def stirred(self) -> None:
        self._stirs += 1
        if self._unjudged and self._stirs == 1:
            branch, rests = self._unjudged
            self._log[-1].rests = branch.rests != rests

    def settled(self) -> None:
        """A wake that moved nothing but its own branch, to another plain await, hardly matters."""
        if not self._unjudged:
            return
        self._unjudged, wake = None, self._log[-1]
        if wake.rests or self._stirs > 1:
            return
        wake.max_wait = 0
        earlier = self._log[-2::-1] if len(self._log) > _MERGE_FROM else self._log[-2:-1]
        twin = next((each for each in earlier if each.branch == wake.branch), None)
        if twin and not twin.max_wait:
            twin.times += 1
            self._log.pop()

    def take(self) -> list[Wake] | None:
        """What has yet to be logged."""
        if not self._log:
            return None
        log, self._log, self._unjudged = self._log, [], None
        return log

    @property
    def is_unlogged(self) -> bool:
        return bool(self._log)

    # Replay.

    def follow(self, hints: list[Wake]) -> bool:
        """Have the next of some wakes happen, or wait for it. False once all are behind."""
        while hints:
            hint = hints[0]
            if branch := self._branches.live.get(hint.branch):
                if hint is not self._hint:
                    self._begin(hint, branch)
                if (
                    self._expire(hint, branch)
                    if hint.timeout is not None
                    else self._wake(hint, branch)
                ):
                    return True
            del hints[0]
        return False

    def _begin(self, hint: Wake, branch: Branch) -> None:
        self._hint, self._rests, self._owed = hint, branch.rests, hint.times
        self._give_up_at = time.monotonic() + hint.max_wait
        if hint.max_wait and hint.timeout is None:
            self._owed += self._skipped.pop(hint.branch, 0)

    def _wake(self, hint: Wake, branch: Branch) -> bool:
        is_done = branch.rests != self._rests or (self._owed <= 0 and not hint.rests)
        if is_done or not branch.is_at_work:
            return False
        is_ready = (branch, None) in self._waiting
        if hint.max_wait:
            if not self._may_wait():
                return False
        else:
            delay = branch.awaited.delay
            cost = _MIN_IDLE_SECONDS if is_ready and delay > self._idle_seconds else delay
            if max(cost, _MIN_IDLE_SECONDS) > self._idle_seconds:
                self._skipped[hint.branch] = self._skipped.get(hint.branch, 0) + self._owed
                return False
            self._idle_seconds -= max(cost, _MIN_IDLE_SECONDS) * is_ready
        if is_ready:
            self._owed -= 1
            self._release((branch, None))
        return True

    def _expire(self, hint: Wake, branch: Branch) -> bool:
        """A time-out that ran out before does so now, without its time being waited again."""
        if self._owed <= 0:
            return False
        if hint.timeout == _TIMED_WAIT:
            if branch.call or not branch.awaited.timer:
                return False
            timeout = None
            branch.end_timed_wait()
        else:
            timeout = dict(enumerate(branch.timeouts())).get(hint.timeout or 0)
            if timeout is None or hint.is_alone:
                return False
            self._waiting[branch, timeout] = None
        self._owed = 0
        if (branch, timeout) in self._waiting:
            self._release((branch, timeout))
        self._branches.watcher.unsettle()
        return True

    def _may_wait(self) -> bool:
        left = self._give_up_at - time.monotonic()
        self._branches.watcher.poke_in(left)
        return left > 0
