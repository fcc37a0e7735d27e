"""What identifies a step's call, and which changes by a step are noticed."""

import asyncio
import collections
import copy
import enum
import functools
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import UUID, uuid4

import attrs
import msgspec
import pydantic
import pytest

from depute import File
from depute.engine.fingerprints.arguments import Arguments, Surroundings, digest_of

SENT = []
ACCOUNTS = {"ann": {"orders": []}, "bob": {"orders": []}}


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclass
class Cart:
    items: list = field(default_factory=list)

    def total(self):
        return len(self.items)

    def put(self, item):
        self.items.append(item)


@attrs.define
class Point:
    x: int


class Line(msgspec.Struct):
    sku: str


class Order(pydantic.BaseModel):
    amount: int = pydantic.Field(0, exclude=True)
    key: pydantic.SecretStr | None = None
    client: Any = None
    _lock: Any = pydantic.PrivateAttr(default_factory=threading.Lock)

    @pydantic.model_serializer
    def refuse(self):
        raise AssertionError("a serializer ran")


def send(to, *more, **options):
    return to


def cached(fn):
    cache, misses = {}, 0

    @functools.wraps(fn)
    def wrapper(key):
        nonlocal misses
        misses += 1
        return cache.setdefault(key, fn(key))

    return wrapper


lookup = cached(send)


def sender(order):
    seen = []
    return lambda: seen.append(order)


class Steps:
    """Stands where the engine does: calls each step, and keeps what `Arguments` said of it."""

    def __init__(self, skill, state, concurrent):
        self.state, self.concurrent = state, concurrent
        self.surroundings = Surroundings(skill, state, "task")
        self.digests, self.changes = [], []

    retries = False

    def step(self, fn, *args):
        arguments = Arguments(fn, args, self.surroundings)
        self.digests.append(arguments.digests)
        return self.perform(arguments)

    async def perform(self, arguments):
        fn, args = arguments.for_try(self.concurrent)
        await asyncio.sleep(0)
        result = fn(*args)
        if asyncio.iscoroutine(result):
            result = await result
        if label := arguments.changed(may_retry=self.retries, has_retried=self.retries):
            self.changes.append(label)
        return result

    @property
    def labels(self):
        return [set(each) - {"fn"} for each in self.digests]


def run(skill, state=None, concurrent=False):
    ctx = Steps(skill, state, concurrent)
    asyncio.run(skill(ctx))
    return ctx


def differing(skill, state=None):
    """For each step, the labels whose digests differ between two runs."""
    pairs = zip(run(skill, state).digests, run(skill, state).digests, strict=True)
    return [{label for label, _ in a.items() ^ b.items()} for a, b in pairs]


either_way = pytest.mark.parametrize("concurrent", [False, True])

VALUES = [
    *(1, 1.0, True, "1", b"1", None, "None", "\ud800", 10**5000, Decimal(1), Decimal(10)),
    *(Fraction(1, 3), UUID(int=1), date(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC)),
    *(timedelta(1), Path("1"), Colour.RED, Colour.BLUE, [1], (1,), {1}, {1: 1}, {"1": 1}, [[1]]),
    *(["a,b"], ["a", "b"], {"fig", "kiwi", "plum", 3}, {frozenset("abc"): {"x", "y"}}),
    *(Cart([1]), Cart([2]), Point(1), Point(2), Line("a"), Line("b"), collections.deque([1])),
    *(Order.model_construct(amount=1), Order.model_construct(amount=2)),
    *(pydantic.HttpUrl("http://a.test"), pydantic.HttpUrl("http://b.test")),
    *(File(b"a", "a"), File(b"b", "a"), File(b"a", "b"), File.from_url("http://a.test/a")),
]


def test_different_values_have_different_digests():
    assert len({digest_of(each, "task") for each in VALUES}) == len(VALUES)


def test_equal_values_have_one_digest():
    row = [1]
    pairs = [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ([row, row], [[1], [1]]),
        (Decimal("12.50"), Decimal("12.5")),
        *((each, copy.copy(each)) for each in VALUES),
    ]
    for one, other in pairs:
        assert digest_of(one, "task") == digest_of(other, "task")


def test_a_digest_depends_on_its_salt():
    assert digest_of("1234", "one") != digest_of("1234", "other")


def test_digests_are_the_same_under_every_hash_seed():
    program = """if True:
        import runpy, sys
        tests = runpy.run_path(sys.argv[1])
        async def skill(ctx):
            for value in tests["VALUES"]:
                await ctx.step(lambda: str(type(value)) in {"a", "b", "c"})
        print(tests["run"](skill).digests, [tests["digest_of"](v, "") for v in tests["VALUES"]])
    """
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", program, __file__], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(printed) == 1
    assert printed.pop().count(b"'value'") == len(VALUES)


def test_live_objects_and_secrets_are_left_out():
    async def skill(ctx):
        lock = threading.Lock()
        await ctx.step(send, lock, ctx, send, pydantic.SecretStr(uuid4().hex))
        await ctx.step(send, Order(amount=uuid4().int, client=lock), Cart([uuid4(), lock]))
        await ctx.step(send, [1, object()], Order(amount=1, key=uuid4().hex))

    assert run(skill).labels == [set(), set(), {"to", "2"}]
    assert differing(skill) == [set()] * 3


def test_cycles_and_huge_values_are_digested():
    ring, deep, wide = [1], [], [1]
    ring.append(ring)
    for _ in range(5000):
        deep = [deep]
    for _ in range(60):
        wide = [wide, wide]
    web = [[] for _ in range(30)]
    for node in web:
        node.extend(web)
    assert len({digest_of(each, "") for each in (ring, deep, wide, list(range(10**5)))}) == 4
    assert digest_of(ring, "") == digest_of(copy.deepcopy(ring), "")
    assert digest_of(web, "") == digest_of(copy.deepcopy(web), "")


def test_a_function_is_known_by_its_name_and_a_lambda_by_its_words():
    async def skill(ctx):
        await ctx.step(send, 1)
        await ctx.step(functools.partial(lookup, 1))
        await ctx.step(lambda: send("audit"))
        await ctx.step(lambda: send("audit"))
        await ctx.step(lambda: send("customer"))
        await ctx.step(Cart().total)

    names = [each["fn"] for each in run(skill).digests]
    assert [names.index(each) for each in names] == [0, 0, 2, 2, 4, 5]


def test_a_value_of_the_run_is_digested_however_it_reaches_the_step():
    async def hold(ctx, item):
        await ctx.step(lambda: send(item))

    async def hold_in_branches(ctx, items):
        async def one():
            await ctx.step(lambda: send(items))

        await asyncio.gather(one())

    async def skill(ctx):
        order = uuid4()

        def nested():
            return order

        await ctx.step(send, order, 1, order)
        await ctx.step(functools.partial(send, order, cc=order))
        await ctx.step(lambda: send(order))
        await ctx.step(nested)
        await ctx.step(lambda: nested())
        await ctx.step(asyncio.to_thread, nested)
        await ctx.step(sender(order))
        await ctx.step(lambda given=order: given)
        await ctx.step(Cart([order]).total)
        await ctx.step(lambda fn: fn, order)
        await hold(ctx, order)
        await hold_in_branches(ctx, [order])

    assert differing(skill) == [
        *({"to", "3"}, {"to", "cc"}, *[{"order"}] * 5),
        *({"given"}, {"self"}, {"fn'"}, {"item"}, {"items"}),
    ]


@either_way
def test_what_outlives_the_run_may_change(concurrent):
    calls, count = [], 0

    def make_state():
        hits = []
        return SimpleNamespace(log=[], cart=Cart(), hit=lambda: hits.append(1), by={"a": [[]]})

    def note():
        nonlocal count
        count += 1
        calls.append(count)

    async def skill(ctx):
        log = ctx.state.log
        await ctx.step(note)
        await ctx.step(lambda: calls.append(count))
        await ctx.step(calls.append, 1)
        await ctx.step(lambda: log.append(1))
        await ctx.step(lookup, "a")
        await ctx.step(ctx.state.hit)
        await ctx.step(ctx.state.cart.put, 1)
        for each in (calls, SENT, log, ACCOUNTS["ann"]["orders"], ctx.state.by["a"][0]):
            await ctx.step(list.append, each, 1)
        await ctx.step(lambda cart: cart.items.append(1), Cart(calls))

    state = make_state()
    first, second = run(skill, state, concurrent), run(skill, state, concurrent)
    assert first.digests == second.digests
    assert first.changes == second.changes == []
    assert (len(calls), state.log, state.cart.items) == (10, [1] * 4, [1, 1])


def test_objects_that_outlive_the_run_are_told_apart_by_name():
    async def skill(ctx):
        for name in ("ann", "bob"):
            await ctx.step(send, ACCOUNTS[name])

    ann, bob = run(skill).digests
    assert ann != bob


def test_a_value_stays_the_runs_when_a_step_has_stored_it():
    async def skill(ctx):
        cart = Cart([1])
        await ctx.step(SENT.append, cart)
        await ctx.step(send, cart.items)

    assert run(skill).digests[1]["to"] == digest_of([1], "task")


@either_way
def test_a_step_that_changes_the_runs_data_is_noticed(concurrent):
    async def skill(ctx):
        results, totals, order, total, rows, kept = [], {"a": 0}, Order(), 0, [], []

        def count():
            totals["a"] += 1

        def price():
            order.amount = 5

        def add():
            nonlocal total
            total += 1

        def grow():
            nonlocal rows
            rows += [1]

        await ctx.step(lambda items: items.append(1), [])
        await ctx.step(functools.partial(lambda model: setattr(model, "amount", 1), model=Order()))
        await ctx.step(Cart().put, 1)
        await ctx.step(results.append, 1)
        await ctx.step(lambda: results.append(1))
        await ctx.step(lambda into=kept: into.append(1))
        for fn in (count, price, add, grow):
            await ctx.step(fn)
        for cart in [Cart()]:
            await ctx.step(lambda: cart.items.append(1))  # noqa: B023
        return results, totals, order, total, rows

    assert run(skill, concurrent=concurrent).changes == [
        *("items", "model", "self", "self", "results", "into"),
        *("totals", "order", "total", "rows", "cart"),
    ]


def test_gathered_steps_that_fill_a_list_are_noticed():
    async def collect(ctx):
        results = []

        async def branch(number):
            async def work():
                results.append(number)

            await ctx.step(work)

        await asyncio.gather(*map(branch, range(2)))
        return results

    async def skill(ctx):
        await collect(ctx)

    assert run(skill, concurrent=True).changes == ["results"] * 2


@either_way
def test_a_history_that_only_the_step_reads_is_a_change_too(concurrent):
    async def skill(ctx):
        history = []

        def chat(said):
            history.append(said)
            return len(history)

        await ctx.step(chat, "hello")

    assert run(skill, concurrent=concurrent).changes == ["history"]


@either_way
def test_a_steps_own_try_counter_is_neither_a_change_nor_part_of_its_identity(concurrent):
    async def skill(ctx):
        ctx.retries = True
        tries, seen = 0, {}
        seen["tries"] = []

        def flaky(notes=[]):  # noqa: B006
            nonlocal tries
            tries += 1
            seen["tries"].append(tries)
            notes.append(tries)

        for _ in range(2):
            await ctx.step(flaky)
        for _ in range(2):
            await ctx.step(lambda: flaky())

    ctx = run(skill, concurrent=concurrent)
    assert ctx.changes == []
    assert ctx.digests[0] == ctx.digests[1]
    assert ctx.digests[2] == ctx.digests[3]


def test_another_branch_may_change_what_a_step_reads():
    async def skill(ctx):
        lock = threading.Lock()
        queue = [lock, 1]

        async def other():
            queue.append(2)

        given, _, _ = await asyncio.gather(
            ctx.step(send, queue), ctx.step(lambda: [].append(len(queue))), other()
        )
        assert given == [lock, 1]

    assert run(skill, concurrent=True).changes == []


def test_the_skill_may_change_an_argument_before_the_step_starts():
    async def skill(ctx):
        items = []
        step = ctx.step(send, items)
        items.append(1)
        await step

    assert run(skill).changes == []


@either_way
def test_reading_is_no_change(concurrent):
    @dataclass
    class Report:
        file: File

        @functools.cached_property
        def lock(self):
            return threading.Lock()

    async def read(report):
        with report.lock:
            return await report.file.read()

    async def skill(ctx):
        report = Report(File(b"text", "a.txt"))
        for _ in range(2):
            assert await ctx.step(read, report) == b"text"

    ctx = run(skill, concurrent=concurrent)
    assert ctx.changes == []
    assert ctx.digests[0] == ctx.digests[1]
