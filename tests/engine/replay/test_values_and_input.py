"""A step gives back what it returned, and a skill gets the input that it first got."""

import asyncio
import dataclasses
import enum
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field, create_model, field_validator

from depute import Context, SetupError, StepError
from depute.testing import PausedError, connect
from tests.engine.replay.agents import (
    Snag,
    across_a_restart,
    agent_of,
    also_with_forced_replays,
    answer,
    question,
    result,
    serving,
)
from tests.support.processes import DEPUTE, environment

SECRET = "correct-horse-battery"


class Cents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def to_cents(cls, amount):
        return amount * 100


class Aliased(BaseModel):
    days: int = Field(0, alias="dayCount")


class Excluded(BaseModel):
    discount: int = Field(0, exclude=True)


class Computed(BaseModel, extra="forbid"):
    net: int

    @computed_field
    @property
    def gross(self) -> int:
        return self.net * 2


class Login(BaseModel):
    password: SecretStr


class Paid(BaseModel):
    reference: str


class Refused(BaseModel):
    reference: str


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: Decimal


@dataclasses.dataclass
class Doubled:
    amount: int

    def __post_init__(self):
        self.amount *= 2


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    price: Cents


VALUES = [
    Cents(amount=5),
    Aliased(dayCount=30),
    Excluded(discount=30),
    Computed(net=4),
    Login(password=SECRET),
    SecretStr(SECRET),
    {7: Decimal("12.50")},
    {(1, 2): [Cents(amount=5), Refused(reference="r")]},
    Point(1, Decimal("0.10")),
    Doubled(2),
    Colour.RED,
    Counter("aab"),
    {"at": datetime(2030, 1, 2, tzinfo=UTC), "for": timedelta(days=1), "in": Path("a/b")},
    (b"\xff", frozenset({1}), 2**70, float("inf"), 1.0),
]


async def seen_by_each_run(fn, replay=False):
    seen = []

    async def skill(text: str, ctx: Context):
        seen.append(await ctx.step("get", fn))
        await ctx.ask("Go on?")

    await across_a_restart(skill, replay=replay)
    assert len(seen) > 1
    return seen


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
async def test_a_lambda_gives_back_an_equal_value_of_the_same_type(value):
    for seen in await seen_by_each_run(lambda: value):
        assert (seen, repr(seen)) == (value, repr(value))


@pytest.mark.parametrize("value", VALUES[:5], ids=lambda value: type(value).__name__)
async def test_a_function_annotated_with_a_model_gives_back_what_it_returned(value):
    async def get() -> type(value):
        return value

    assert all(seen == value for seen in await seen_by_each_run(get, replay=True))


async def test_a_union_of_models_with_the_same_fields_gives_back_the_one_returned():
    async def pay() -> Paid | Refused:
        return Refused(reference="r")

    assert all(seen == Refused(reference="r") for seen in await seen_by_each_run(pay))


async def test_a_defaultdict_still_makes_its_defaults():
    for seen in await seen_by_each_run(lambda: defaultdict(list, a=[1])):
        assert (seen["a"], seen["b"]) == ([1], [])


@also_with_forced_replays
async def test_changing_a_result_does_not_change_its_record(replay):
    async def skill(text: str, ctx: Context):
        items = await ctx.step("list", lambda: ["a"])
        items.append("b")
        await ctx.ask("Go on?")
        return items

    assert await across_a_restart(skill, replay=replay) == ["a", "b"]


async def test_a_secret_result_is_encrypted_and_outlives_the_key_that_encrypted_it(tmp_path):
    async def skill(text: str, ctx: Context):
        login = await ctx.step("sign in", lambda: Login(password=SECRET))
        await ctx.step("use", bool, login)
        await ctx.ask("Go on?")
        return str(login.password.get_secret_value() == SECRET)

    store, key_file = f"sqlite:///{tmp_path}/depute.db", tmp_path / "depute.db.key"
    async with connect(agent_of(skill), store=store) as remote:
        task = await remote.send("go")
        assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.iterdir())
    old_key = key_file.read_text().split()[-1]
    for command in ("rotate", "retire"):
        process = await asyncio.create_subprocess_exec(
            *DEPUTE, "key", command, "--store", store, env=environment()
        )
        assert await process.wait() == 0
    assert old_key not in key_file.read_text()
    async with connect(agent_of(skill), store=store) as remote:
        assert result(await answer(remote, task)) == "True"


async def test_a_later_task_gets_the_model_that_an_earlier_one_recorded():
    seen = []

    async def skill(text: str, ctx: Context):
        seen.append((await ctx.earlier("price"), await ctx.earlier("price", into=Cents)))
        await ctx.step("price", lambda: Cents(amount=int(text)))
        await ctx.ask("Go on?")

    async with serving(skill) as remote:
        first = await answer(remote, await remote.send("5"))
        seen.clear()
        second = await remote.send("6", context_id=first.context_id)
        await remote.restart()
        result(await answer(remote, second))
    assert seen == [(Cents(amount=5), Cents(amount=5))] * 2


@dataclasses.dataclass
class Cart:
    items: list

    def add(self):
        self.items.append("fig")


async def append_to_an_argument(ctx):
    items = []
    await ctx.step("add", lambda given: given.append("fig"), items)


async def append_by_a_bound_method(ctx):
    items = []
    await ctx.step("add", items.append, "fig")


async def append_by_an_own_method(ctx):
    await ctx.step("add", Cart([]).add)


async def append_to_a_captured_list(ctx):
    items = []
    await ctx.step("add", lambda: items.append("fig"))
    return items


async def set_a_captured_variable(ctx):
    total = 0

    async def add():
        nonlocal total
        total += 1

    await ctx.step("add", add)
    return total


async def fill_in_a_captured_variable(ctx):
    receipt = None

    async def add():
        nonlocal receipt
        receipt = "r"

    await ctx.step("add", add)
    return receipt


async def set_a_field_of_a_model(ctx):
    await ctx.step("add", lambda paid: setattr(paid, "reference", "b"), Paid(reference="a"))


async def change_through_a_captured_function(ctx):
    totals = {"figs": []}

    def note():
        totals["figs"].append(1)

    await ctx.step("add", lambda: note())
    return totals


async def change_and_then_fail(ctx):
    def add(items):
        items.append("fig")
        raise ValueError("full")

    await ctx.step("add", add, [])


async def change_in_parallel_steps(ctx):
    got = {}

    async def add(item):
        await asyncio.sleep(0.01)
        got[item] = 1

    await asyncio.gather(*(ctx.step("add", add, item) for item in "ab"))
    return got


@pytest.mark.parametrize(
    "change",
    [
        append_to_an_argument,
        append_by_a_bound_method,
        append_by_an_own_method,
        append_to_a_captured_list,
        set_a_captured_variable,
        fill_in_a_captured_variable,
        set_a_field_of_a_model,
        change_through_a_captured_function,
        change_and_then_fail,
        change_in_parallel_steps,
    ],
)
async def test_a_step_that_changes_the_skills_data_is_an_error_at_once(change):
    async def skill(text: str, ctx: Context):
        try:
            await change(ctx)
        except SetupError as error:
            return str(error)
        except StepError:
            return "an ordinary failure"
        return "no error"

    async with serving(skill) as remote:
        assert "'add'" in result(await remote.send("go"))


@also_with_forced_replays
async def test_the_skill_may_change_a_list_that_a_running_step_reads(replay):
    async def count(item, done):
        await asyncio.sleep(0.02 * item)
        return item

    async def skill(text: str, ctx: Context):
        done = []

        async def branch(item):
            done.append(await ctx.step("count", count, item, done))

        await asyncio.gather(*map(branch, range(4)))
        await ctx.ask("Go on?")
        return sorted(done)

    assert await across_a_restart(skill, replay=replay) == [0, 1, 2, 3]


@also_with_forced_replays
async def test_an_input_keeps_its_random_default_and_is_validated_once(replay):
    seen = []

    async def skill(order: Order, ctx: Context):
        seen.append(order)
        await ctx.step("hold", str, order.id)
        await ctx.ask("Pay?")

    await across_a_restart(skill, replay=replay, value={"price": {"amount": 5}})
    assert len(seen) > 1
    assert {(order.id, order.price.amount) for order in seen} == {(seen[0].id, 500)}


async def test_an_input_keeps_its_random_default_when_the_first_step_is_cut_off():
    snag, held = Snag(), []

    async def hold(order_id):
        held.append(order_id)
        await snag()

    async def skill(order: Order, ctx: Context):
        await ctx.step("hold", hold, order.id)

    async with serving(skill) as remote:
        task = await remote.send({"price": {"amount": 5}}, wait=False)
        await snag.restart(remote)
        result(await remote.wait(task))
    assert held == [held[0]] * 2


async def test_an_input_and_an_answer_that_had_to_be_in_the_future_may_have_passed():
    today = [1]

    class Booking(BaseModel):
        day: int

        @field_validator("day")
        @classmethod
        def is_in_the_future(cls, day):
            assert day > today[0]
            return day

    async def skill(out: Booking, ctx: Context):
        back = await ctx.ask("Back when?", into=Booking)
        await ctx.ask("Pay?")
        return [out.day, back.day]

    async with serving(skill) as remote:
        task = await answer(remote, await remote.send({"day": 2}), {"day": 3})
        today[0] = 9
        await remote.restart()
        assert result(await answer(remote, task)) == [2, 3]


@also_with_forced_replays
async def test_a_typed_answer_keeps_its_random_default_and_is_validated_once(replay):
    async def skill(text: str, ctx: Context):
        order = await ctx.ask("What?", into=Order)
        await ctx.ask(f"{order.id} {order.price.amount}", name="confirm")
        return f"{order.id} {order.price.amount}"

    async with serving(skill, replay=replay) as remote:
        task = await answer(remote, await remote.send("go"), {"price": {"amount": 5}})
        await remote.restart()
        assert result(await answer(remote, task)) == question(task)
    assert question(task).endswith(" 500")


def claim_with(make, **fields):
    if make == "pydantic":
        return create_model("Claim", **{name: (int, each) for name, each in fields.items()})
    return dataclasses.make_dataclass(
        "Claim",
        [(name, int) if each is ... else (name, int, each) for name, each in fields.items()],
    )


def payer(claim_type):
    async def skill(claim: claim_type, ctx: Context):
        await ctx.ask("Pay?")
        return dict(vars(claim))

    return skill


@pytest.mark.parametrize("make", ["pydantic", "dataclass"])
@pytest.mark.parametrize(
    ("fields", "named"),
    [({"total": 0}, "amount"), ({"amount": ..., "account": ...}, "account")],
    ids=["renamed", "required"],
)
async def test_a_deploy_that_the_input_does_not_fit_pauses_until_it_is_undone(make, fields, named):
    old = agent_of(payer(claim_with(make, amount=...)))
    async with connect(old) as remote:
        task = await remote.send({"amount": 120})
        new = payer(claim_with(make, **fields))
        await remote.restart(agent_of(new))
        with pytest.raises(PausedError, match=named):
            await answer(remote, task)
        await remote.restart(old)
        await remote.resume(task)
        assert result(await remote.wait(task)) == {"amount": 120}


@pytest.mark.parametrize("make", ["pydantic", "dataclass"])
async def test_a_deploy_may_add_an_optional_field_to_the_input(make):
    old, new = payer(claim_with(make, amount=...)), payer(claim_with(make, amount=..., tip=3))
    assert await across_a_restart(old, new, value={"amount": 120}) == {"amount": 120, "tip": 3}


async def test_a_renamed_parameter_pauses_the_task_until_its_default_is_accepted():
    async def old(item: str, amount: int, ctx: Context):
        await ctx.ask("Pay?")

    async def new(ctx: Context, item: str, total: int = 0):
        await ctx.ask("Pay?")
        return f"{item} {total}"

    async with serving(old) as remote:
        task = await remote.send({"item": "fig", "amount": 120})
        await remote.restart(agent_of(new))
        with pytest.raises(PausedError, match="amount"):
            await answer(remote, task)
        await remote.resume(task, accept=True)
        assert result(await remote.wait(task)) == "fig 0"


async def test_a_renamed_field_of_a_result_pauses_the_task_until_its_default_is_accepted():
    def version(claim_type, **fields):
        async def find() -> claim_type:
            return claim_type(**fields)

        async def skill(text: str, ctx: Context):
            claim = await ctx.step("find", find)
            await ctx.ask("Pay?")
            return dict(vars(claim))

        return skill

    async with serving(version(claim_with("pydantic", amount=...), amount=120)) as remote:
        task = await remote.send("go")
        await remote.restart(agent_of(version(claim_with("pydantic", total=0), total=120)))
        with pytest.raises(PausedError, match="amount"):
            await answer(remote, task)
        await remote.resume(task, accept=True)
        assert result(await remote.wait(task)) == {"total": 0}


async def test_a_step_that_changes_an_object_of_the_skills_own_class_is_an_error():
    class Basket:
        def __init__(self):
            self.total = 0

        async def add(self):
            self.total += 1

    async def skill(text: str, ctx: Context):
        basket = Basket()
        with pytest.raises(SetupError, match="step 'add' has changed 'self'"):
            await ctx.step("add", basket.add)
        return await ctx.ask("Go on?")

    assert await across_a_restart(skill) == "yes"
