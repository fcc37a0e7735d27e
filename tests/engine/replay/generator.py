"""Writes random asyncio programs, as the source of `async def program(s, v)`.

`s` is an `interpreter.Script`, and the first argument of each of its calls numbers the place in the
source. `v` is the last result that a branch got, and `s.last` the last that any branch got.

No program can deadlock, and none depends on the order of a set: branches are made into tasks before
`as_completed` gets them, and what `wait` returns is read in the order of a list.
"""

import itertools
import random
from dataclasses import dataclass

STRAIGHT, CONCURRENT, PLAIN_AWAITS = "straight", "concurrent", "plain_awaits"
MAX_DEPTH = 3


@dataclass(frozen=True)
class Program:
    family: str
    number: int
    source: str
    shares_names: bool
    # The caller sends CancelTask once the skill has seen this many outcomes.
    cancel_after: int | None

    @property
    def has_plain_awaits(self):
        return self.family == PLAIN_AWAITS


def generate(seed, family, number, *, may_share_names=True):
    rng = random.Random(f"{seed}/{family}/{number}")
    source = "\n".join(_Writer(rng, family).program())
    cancel_after = rng.randint(0, 8) if rng.random() < 0.15 else None
    shares_names = may_share_names and rng.random() < 0.8
    return Program(family, number, source, shares_names, cancel_after)


def _indent(lines):
    return [f"    {line}" for line in lines]


def _catching(error, lines, handler):
    return ["try:", *_indent(lines), f"except{error}:", *_indent(handler)]


class _Writer:
    """Each method that is named for a construct gives its lines."""

    def __init__(self, rng, family):
        self._rng = rng
        self._family = family
        self._place = itertools.count(1).__next__
        self._calls_left = rng.randint(4, 14)
        self._depth = 0
        self._holds_lock = False

    def program(self):
        lines = []
        if self._family != STRAIGHT:
            lines += ["lock, slots = asyncio.Lock(), asyncio.Semaphore(2)"]
        while self._calls_left > 0:
            lines += self.statement()
        # A last wait makes even a program that no kill has met replay all that it did.
        if self._rng.random() < 0.7:
            lines += [f"await s.sleep({self._place()}, 'end', 60)"]
        return ["async def program(s, v):", *_indent(lines)]

    def block(self, most=2):
        self._depth += 1
        lines = [line for _ in range(self._rng.randint(1, most)) for line in self.statement()]
        self._depth -= 1
        return lines

    def statement(self):
        weights = {self.awaited: 8, self.emit: 2, self.failure: 1}
        if self._family != STRAIGHT:
            weights[self.time_limit] = 1
        if self._family == PLAIN_AWAITS:
            weights[self.plain_sleep] = 5
        if self._depth < MAX_DEPTH and self._calls_left > 0:
            weights |= {self.loop: 0.7, self.choice: 0.7, self.cleanup: 1.5}
            if self._family != STRAIGHT:
                forks = [self.gather, self.group, self.as_completed, self.race, self.cancel]
                weights |= dict.fromkeys([*forks, self.pool], 0.5 if self._depth else 3)
                if self._depth and not self._holds_lock:
                    weights[self.locked] = 3
        return self._rng.choices(list(weights), list(weights.values()))[0]()

    # Durable calls, as expressions.

    def _call(self):
        return self._rng.choices([self._step, self._sleep, self._ask], [7, 2, 1])[0]()

    def _start(self):
        self._calls_left -= 1
        return f"{self._place()}, {self._rng.choice('aab')!r}"

    def _step(self, *, fails=False, argument=None):
        rng = self._rng
        argument = argument or rng.choice(["None", "v", "v", "s.last"])
        options = rng.choices(
            ["", ", plain=True", ", emits=True", ", emits=True, retries=1"], [10, 5, 5, 0.5]
        )[0]
        return f"s.step({self._start()}, {argument}{options}{', fails=True' * fails})"

    def _sleep(self):
        return f"s.sleep({self._start()}, {self._rng.choice([0, 0.002, 0.02, 60, 600])})"

    def _ask(self):
        timeout = self._rng.choice(["", "", ", timeout=30", ", timeout=300"])
        return f"s.ask({self._start()}, {self._rng.choice(['None', 'v'])}{timeout})"

    # Statements of one branch.

    def awaited(self):
        return [f"v = await {self._call()}"]

    def emit(self):
        return [f"await s.emit({self._place()})"]

    def failure(self):
        return _catching(
            " StepError as error", [f"await {self._step(fails=True)}"], ["v = error.detail"]
        )

    def time_limit(self):
        seconds = self._rng.choice([0.002, 0.01, 0.03, 30])
        lines = self._rng.choice(
            [
                ["async with asyncio.timeout({1}):", "    v = await {0}"],
                ["v = await asyncio.wait_for({0}, {1})"],
            ]
        )
        step = self._step()
        lines = [line.format(step, seconds) for line in lines]
        return _catching(" TimeoutError", lines, [f"v = s.saw({self._place()}, 'timed out')"])

    def plain_sleep(self):
        seconds = self._rng.choice([0, 0, 0.001, 0.003, 0.008])
        return [f"await asyncio.sleep({seconds})", f"s.saw({self._place()}, 'plain sleep')"]

    def loop(self):
        return [f"for _ in range({self._rng.randint(2, 3)}):", *_indent(self.block())]

    def choice(self):
        test = f"if is_odd({self._rng.choice(['v', 's.last'])}):"
        return [test, *_indent(self.block()), "else:", *_indent(self.block(1))]

    def cleanup(self):
        # A TaskGroup cancels in the order of a set, so each cleanup has an argument of its own.
        lines = self.block()
        undo = self._step(argument=f"['undo {self._place()}', v]")
        return _catching(" asyncio.CancelledError", lines, [f"await {undo}", "raise"])

    def locked(self):
        self._holds_lock = True
        lines = self.block()
        self._holds_lock = False
        return [f"async with {self._rng.choice(['lock', 'lock', 'slots'])}:", *_indent(lines)]

    # Statements that make branches.

    def _function(self, lines):
        name = f"branch{self._place()}"
        return [f"async def {name}(v):", *_indent([*lines, "return v"])], f"{name}(v)"

    def _branches(self, *, bare=0.35, one_fails=False):
        """The definitions of a few branches, and the expressions that make their coroutines."""
        lines, calls = [], []
        for _ in range(self._rng.randint(2, 3)):
            if self._rng.random() < bare:
                calls.append(self._call())
            else:
                definition, call = self._function(self.block(3))
                lines += definition
                calls.append(call)
        if one_fails:
            calls.insert(self._rng.randint(0, len(calls)), self._step(fails=True))
        return lines, calls

    def _tasks(self):
        lines, calls = self._branches()
        name = f"tasks{self._place()}"
        made = [f"    asyncio.create_task({call})," for call in calls]
        return [*lines, f"{name} = [", *made, "]"], name

    def gather(self):
        one_fails = self._rng.random() < 0.2
        lines, calls = self._branches(one_fails=one_fails)
        gather = [f"v = (await asyncio.gather({', '.join(calls)}))[-1]"]
        if one_fails:
            gather = _catching(" StepError", gather, [f"s.saw({self._place()}, 'gather failed')"])
        return lines + gather

    def group(self):
        one_fails = self._rng.random() < 0.4
        lines, calls = self._branches(one_fails=one_fails)
        body = [f"group.create_task({call})" for call in calls]
        if self._rng.random() < 0.3:
            body += self.awaited()
        group = ["async with asyncio.TaskGroup() as group:", *_indent(body)]
        if one_fails:
            group = _catching("* StepError", group, [f"s.saw({self._place()}, 'group failed')"])
        return lines + group

    def as_completed(self):
        if self._rng.random() < 0.5:
            lines, each = self._tasks()
        else:
            lines, calls = self._branches(bare=1)
            each = f"[{', '.join(calls)}]"
        body = [f"v = s.saw({self._place()}, await next_done)", *self.block(1)]
        return [*lines, f"for next_done in asyncio.as_completed({each}):", *_indent(body)]

    def race(self):
        lines, tasks = self._tasks()
        until = "return_when=asyncio.FIRST_COMPLETED"
        if self._family == PLAIN_AWAITS and self._rng.random() < 0.6:
            until = f"timeout={self._rng.choice([0.002, 0.01, 0.03])}"
        lines += [
            f"done, _ = await asyncio.wait({tasks}, {until})",
            f"v = s.saw({self._place()}, [task in done for task in {tasks}])",
        ]
        if self._rng.random() < 0.6:
            return lines + self._cancelling(tasks)
        return [*lines, *self.block(1), f"v = (await asyncio.gather(*{tasks}))[0]"]

    def cancel(self):
        lines, tasks = self._tasks()
        return lines + self.block() + self._cancelling(tasks)

    def _cancelling(self, tasks):
        lines = [f"for task in {tasks}:", "    task.cancel()"]
        if self._rng.random() < 0.6:
            lines += [
                f"await asyncio.wait({tasks})",
                f"v = s.saw({self._place()}, [task.cancelled() for task in {tasks}])",
            ]
        return lines

    def pool(self):
        items, count = f"items{self._place()}", self._rng.randint(3, 5)
        work = [f"v = await {self._step(argument='item')}"]
        if self._rng.random() < 0.5:
            work += self.block(1)
        if self._rng.random() < 0.5:
            loop = [f"while {items}:", f"    item = {items}.pop()", *_indent(work)]
            lines, worker = self._function(loop)
            start = f"await asyncio.gather({worker}, {worker})"
            return [f"{items} = list(range({count}))", *lines, start]
        loop = [f"while (item := await {items}.get()) is not None:", *_indent(work)]
        lines, worker = self._function(loop)
        put = f"    {items}.put_nowait(await {self._step()})"
        ends = [f"{items}.put_nowait(None)"] * 2
        filling, producer = self._function(
            ["try:", *_indent([f"for _ in range({count}):", put]), "finally:", *_indent(ends)]
        )
        start = f"await asyncio.gather({producer}, {worker}, {worker})"
        return [f"{items} = asyncio.Queue()", *lines, *filling, start]
