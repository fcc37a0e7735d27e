"""Finds which logged call each call of a replay is, or why none can be.

A call with the name and arguments of a logged one is that one, wherever it stands. Any other call
waits until the replay is stuck. If a logged call is in its place, it borrows that one's result and
the replay becomes a trial: it goes on, starting and sending nothing, to see whether a later call
proves to be the owner. The trial ends in a `Finding`, for the next replay, or in a `Pause`.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from depute.engine.calls import Call, Digests, LoggedCall, describe
from depute.engine.log import Finding, Key, Pause
from depute.engine.past import Past

Name = tuple[str, str]
Signature = tuple[str, str, frozenset[tuple[str, str]]]

# The label of a step's function among its arguments.
FUNCTION = "fn"
# The calls that a skill does not skip unless it has gone another way.
_ACTIONS = ("step", "ask", "authorize", "delegate")
# A trial gives calls that have no record another's result, to get past them. This much, at most.
_MAX_STAND_INS, _STAND_IN_SECONDS = 10_000, 5.0
_MAX_TRIALS = 8
_ADVICE = (
    "The agent's code is the same, so something outside a step has changed, such as the time, a "
    "random id or a setting. Get that value in a step"
)


@dataclass(eq=False, slots=True)
class _Loan:
    call: Call
    logged: LoggedCall
    differing: frozenset[str]
    is_disproved: bool = False


class Matcher:
    def __init__(self, past: Past, code: str) -> None:
        self._past = past
        self._code = code
        self._uses: dict[Name, int] = {}
        self._highest: dict[Name, int] = {}
        self._new_keys: set[Key] = set()
        self._alike: dict[Signature, dict[str, deque[LoggedCall]]] = {}
        self._unclaimed: dict[Name, dict[LoggedCall, None]] = {}
        # Passed over, though this very code made them.
        self._missed: dict[LoggedCall, None] = {}
        self._known_new = past.new_calls.get(code, ())
        self._loans: dict[LoggedCall, _Loan] = {}
        self._disproved: list[Call] = []
        self._stand_ins: list[Call] = []
        self._proven_stand_ins = 0
        self._trial_ends = 0.0
        for logged in sorted(past.calls.values(), key=lambda each: each.key.occurrence):
            kind, name, occurrence, _ = logged.key
            self._highest[kind, name] = occurrence
            self._unclaimed.setdefault((kind, name), {})[logged] = None
            if logged.args is not None:
                alike = self._alike.setdefault((kind, name, frozenset(logged.args.items())), {})
                alike.setdefault(logged.branch, deque()).append(logged)

    @property
    def is_trial(self) -> bool:
        """Whether the skill has been given a result that may not be its own."""
        return bool(self._loans)

    @property
    def has_time(self) -> bool:
        """Whether a trial may go on looking for owners."""
        return time.monotonic() < self._trial_ends

    def claim(self, call: Call, is_live: Callable[[str], bool]) -> None:
        """Give a call that has just been made its logged call, or else a key of its own."""
        kind, name, _, _ = call.key
        self._uses[kind, name] = use = self._uses.get((kind, name), 0) + 1
        call.key = key = Key(kind, name, use)
        if not self._past.calls:
            return
        in_place = self._past.calls.get(key)
        if logged := self._take_alike(call, lambda branch: not is_live(branch)):
            self._give(logged, call)
        elif in_place and in_place.args is None and in_place.claimant is None:
            self._give(in_place, call)
        else:
            call.is_identified = False
            self._new_key(call)

    def _new_key(self, call: Call) -> None:
        key, highest = call.key, self._highest.get(call.key[:2], 0)
        if key in self._past.calls or key in self._new_keys:
            call.key = key = key._replace(occurrence=highest + 1)
        self._new_keys.add(key)
        self._highest[key[:2]] = max(highest, key.occurrence)

    def _take_alike(self, call: Call, may_take_from: Callable[[str], bool]) -> LoggedCall | None:
        alike = self._alike.get((call.key.kind, call.key.name, frozenset(call.args.items())))
        if not alike:
            return None
        branch = call.branch if call.branch in alike else next(filter(may_take_from, alike), None)
        if branch is None:
            return None
        logged = alike[branch].popleft()
        if not alike[branch]:
            del alike[branch]
        is_free = logged.claimant is None or logged in self._loans
        return logged if is_free else self._take_alike(call, may_take_from)

    def _give(self, logged: LoggedCall, call: Call) -> None:
        if loan := self._loans.get(logged):
            if not loan.is_disproved:
                self._disproved.append(loan.call)
            loan.is_disproved = call.is_stand_in = True
            self._proven_stand_ins = len(self._stand_ins)
        else:
            logged.claimant = call
        call.logged, call.key = logged, logged.key
        call.is_identified = call.is_in_log = True
        self._unclaimed[logged.key[:2]].pop(logged, None)
        self._missed.pop(logged, None)

    def take_as_it_is(self, key: Key) -> bool:
        """Whether a call has a result. The skill may now skip it, or make it with any arguments."""
        logged = self._past.calls.get(key)
        if logged is None or logged.record is None:
            return False
        logged.args, logged.is_accepted = None, True
        return True

    def pass_over(self, logged: LoggedCall) -> None:
        logged.is_passed_over = True
        if self._is_owed(logged):
            self._missed[logged] = None

    def _is_owed(self, logged: LoggedCall) -> bool:
        """Whether a replay that does not make this call has gone another way than the first run."""
        key = logged.key
        return (
            logged.claimant is None
            and logged.code == self._code
            and key.kind in _ACTIONS
            and not (logged.is_accepted or logged.is_inner or logged.was_cancelled)
            and (key.kind != "ask" or key in self._past.records)
        )

    def is_plainly_new(self, call: Call) -> bool:
        """For a call that comes after the last logged one."""
        return not (self._loans or self._missed) or call.identity in self._known_new

    def place(
        self, call: Call, next_up: LoggedCall | None, is_expected: Callable[[LoggedCall], bool]
    ) -> Pause | None:
        """Identify a call of a stuck replay, if that can be done. One that it cannot be is new.

        `is_expected` tells the logged calls that a branch which is held up may yet make.
        """
        if logged := self._take_alike(call, lambda _: True) or self._take_unawaited(call):
            self._give(logged, call)
        elif call.identity in self._known_new:
            if self._loans:
                self._stand_in(call)
        elif logged := self._in_place_whatever_its_arguments(call, next_up):
            self._give(logged, call)
        elif logged := self._closest(call, is_expected):
            self._lend(logged, call)
        elif owed := [
            each
            for each in (*self._missed, *filter(None, [next_up]))
            if self._is_owed(each) and not is_expected(each)
        ]:
            # The skill may be going through a set, whose order differs between processes.
            if owed[0].key.kind == call.key.kind:
                self._lend(owed[0], call)
            elif not self._loans:
                return _explain(call, owed[0])
        elif self._loans:
            self._stand_in(call)
        return None

    def place_inner(self, call: Call) -> Pause | None:
        """A call inside a step is in no order, so it can only be the one with its number."""
        in_place = self._past.calls.get(call.key._replace(occurrence=self._uses[call.key[:2]]))
        if in_place and in_place.claimant is None:
            if in_place.code == self._code and not (in_place.is_accepted or call.may_differ):
                return _explain(call, in_place)
            self._give(in_place, call)
        call.is_identified = True
        return None

    def _take_unawaited(self, call: Call) -> LoggedCall | None:
        """From a twin that was made first but never awaited, and so was never logged."""
        for occurrence in range(1, self._uses[call.key[:2]] + 1):
            logged = self._past.calls.get(call.key._replace(occurrence=occurrence))
            twin = logged.claimant if logged else None
            if logged and twin and not twin.is_awaited and logged.args == call.args:
                twin.logged, twin.key = None, call.key
                twin.is_identified = twin.is_in_log = False
                return logged
        return None

    def _in_place_whatever_its_arguments(
        self, call: Call, next_up: LoggedCall | None
    ) -> LoggedCall | None:
        if call.key.kind not in _ACTIONS:
            free = [it for it in self._unclaimed.get(call.key[:2], ()) if not it.is_passed_over]
            return min(free, key=lambda each: each.branch != call.branch, default=None)
        if not (next_up and next_up.code and next_up.args is None and next_up.claimant is None):
            return None
        is_renamed = next_up.is_accepted and next_up.key.kind == call.key.kind
        return next_up if is_renamed or next_up.key[:2] == call.key[:2] else None

    def _closest(self, call: Call, is_expected: Callable[[LoggedCall], bool]) -> LoggedCall | None:
        """The logged call of the same name whose arguments are most like this one's."""
        best, best_distance = None, (2, 0, True)
        # What a deploy has changed in this step's other calls, such as a prompt.
        changes = {it.differing for it in self._loans.values() if it.logged.key[:2] == call.key[:2]}
        for logged in self._unclaimed.get(call.key[:2], ()):
            if logged.args is None or (logged.branch != call.branch and is_expected(logged)):
                continue
            differing = _differing(logged.args, call.args)
            if logged.is_passed_over and logged.code != self._code and differing not in changes:
                continue
            distance = (*_distance(differing), logged.branch != call.branch)
            if distance < best_distance:
                best, best_distance = logged, distance
                if distance == (0, 1, False):
                    return best
        for loan in self._loans.values():
            if loan.logged.key[:2] == call.key[:2] and _distance(loan.differing) > (0, 1):
                closeness = _distance(_differing(loan.logged.args or {}, call.args))
                if closeness < min(_distance(loan.differing), best_distance[:2]):
                    best, best_distance = loan.logged, (*closeness, False)
        return best

    def _lend(self, logged: LoggedCall, call: Call) -> None:
        self._trial_ends = self._trial_ends or time.monotonic() + _STAND_IN_SECONDS
        self._give(logged, call)
        differing = _differing(logged.args or {}, call.args)
        self._loans.setdefault(logged, _Loan(call, logged, differing))

    def _stand_in(self, call: Call) -> None:
        """Let a trial get past a call that has no record, while an owner may yet come."""
        if len(self._stand_ins) >= _MAX_STAND_INS or not self.has_time:
            return
        for loan in self._loans.values():
            logged = loan.logged
            is_alike = logged.key[:2] == call.key[:2] or loan.call.name != logged.key.name
            if is_alike and logged.key.kind == call.key.kind and logged.has_result:
                self._stand_ins.append(call)
                call.logged, call.key = logged, logged.key
                call.is_identified = call.is_stand_in = True
                return

    def conclude(self) -> Finding | Pause:
        """What a trial has shown."""
        loans = list(self._loans.values())
        if self._past.trials >= _MAX_TRIALS:
            return _explain(loans[0].call, loans[0].logged)
        if self._disproved:
            # The rest may have had other arguments only because of these, and are tried again.
            new = (*self._disproved, *self._stand_ins[: self._proven_stand_ins])
            return Finding(code=self._code, new=[call.identity for call in new])
        changed: list[tuple[Key, Digests | None]] = []
        for loan in loans:
            call, logged = loan.call, loan.logged
            if logged.code != self._code:
                # The next replay holds the call to these, which shows up a random argument.
                changed.append((logged.key, call.args))
            elif logged.is_accepted or (call.may_differ and call.name == logged.key.name):
                changed.append((logged.key, None))
            else:
                return _explain(call, logged)
        return Finding(code=self._code, changed=changed)

    def skipped(self, error: BaseException | None) -> Pause | None:
        """For a skill that has ended: why it should not have, if it should not."""
        unclaimed: Iterable[LoggedCall] = self._past.calls.values()
        if logged := next(filter(self._is_owed, unclaimed), None):
            how = f"raised {type(error).__name__}" if error else "returned"
            reason = (
                f"The skill {how} without coming to the {describe(logged.key)}, as it had before."
            )
            return Pause(reason=f"{reason} {_ADVICE}.", call=describe(logged.key))
        return None


def _differing(logged: Digests, given: Digests) -> frozenset[str]:
    return frozenset(name for name, _ in logged.items() ^ given.items())


def _distance(differing: frozenset[str]) -> tuple[int, int]:
    return FUNCTION in differing, len(differing)


def _explain(call: Call, logged: LoggedCall) -> Pause:
    now, before = describe(Key(call.key.kind, call.name, 1)), describe(logged.key)
    differing = sorted(_differing(logged.args or {}, call.args))
    if call.name == logged.key.name and call.key.kind == logged.key.kind:
        arguments = ", ".join(repr(name) for name in differing if name != FUNCTION)
        what = f"another value for {arguments}" if arguments else "another function"
        reason = f"The {now} is given {what} than when it was recorded. {_ADVICE}."
    elif call.is_unnamed and call.key.kind == logged.key.kind:
        reason = (
            f"The skill now puts the {now} where it had put the {before}. It has no name, so it is "
            "known by its text: if that may change, give it a name with name=."
        )
    else:
        reason = f"The skill now comes to the {now} where it had come to the {before}. {_ADVICE}."
    return Pause(reason=reason, call=now, line=call.line)
