"""The agent whose tasks are in the dumps. A release begins them, and today's code finishes them.

Every effect says whether it took place "before" or "after" the upgrade, so a result shows which
steps ran when. The names of skills, steps and questions are in the dumps, and cannot be changed.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from pydantic import BaseModel, Field

from depute import Agent, Context, StepError

HOUR, DAY = 3600, 86400
LONG_NAME = "a step whose name goes on for more than the sixty characters of a label"
SKILLS = []


@dataclass
class World:
    """What lies outside the agent."""

    era: str
    url: str = ""
    # The task's id, the name and the idempotency key of each effect.
    effects: list = field(default_factory=list)
    # The ids of the tasks that have come to where they are to be killed.
    stuck: set = field(default_factory=set)


def agent_in(world):
    agent = Agent("Old", "Waits in every way", lifespan=lambda: contextlib.nullcontext(world))
    for each in SKILLS:
        agent.skill(each)
    return agent


def skill(fn):
    SKILLS.append(fn)
    return fn


async def effect(ctx, name):
    ctx.state.effects.append((ctx.task_id, name, ctx.idempotency_key))
    return f"{name} {ctx.state.era}"


def do(ctx, name):
    return ctx.step(name, effect, ctx, name)


async def be_killed(ctx):
    if ctx.state.era == "before":
        ctx.state.stuck.add(ctx.task_id)
        await asyncio.Event().wait()


async def killed_effect(ctx, name):
    # The status puts the key into the dump, where the test can compare it.
    await ctx.progress(f"{name} has the key {ctx.idempotency_key}")
    await be_killed(ctx)
    return await effect(ctx, name)


@dataclass
class Parcel:
    label: str
    sent: date


class Invoice(BaseModel):
    label: str = Field(alias="invoiceLabel")
    total: Decimal
    parcels: list[Parcel]


class Order(BaseModel):
    item: str
    count: int = 1
    by: date


@skill
async def plain(ctx: Context):
    return await do(ctx, "work")


# Questions.


@skill
async def question(ctx: Context):
    return [await do(ctx, "draft"), await ctx.ask("Send it?"), await do(ctx, "send")]


@skill
async def typed_question(ctx: Context):
    return repr(await ctx.ask("Which order?", into=Order, name="order"))


@skill
async def timed_question(ctx: Context):
    try:
        return await ctx.ask("Still there?", timeout=DAY)
    except TimeoutError:
        return await do(ctx, "give up")


@skill
async def after_expiry(ctx: Context):
    try:
        wrap = await ctx.ask("Gift wrap?", timeout=60)
    except TimeoutError:
        wrap = await do(ctx, "skip wrapping")
    return [wrap, await ctx.ask("Ship it?")]


@skill
async def interview(ctx: Context):
    answers = [await ctx.ask("Name?")]
    for _ in range(3):
        answers += [await ctx.ask("Next number?", into=int), await do(ctx, "note")]
    return answers


# Timers.


@skill
async def sleeper(text: str, ctx: Context):
    done = []
    for _ in range(int(text)):
        await ctx.sleep(60)
        done.append(await do(ctx, "poll"))
    await ctx.sleep(DAY)
    return [*done, await do(ctx, "wake")]


@skill
async def race(text: str, ctx: Context):
    approval = asyncio.create_task(ctx.ask("Approve?"))
    expiry = asyncio.create_task(ctx.sleep(DAY))
    done, losers = await asyncio.wait([approval, expiry], return_when=asyncio.FIRST_COMPLETED)
    for each in losers:
        each.cancel()
    if approval not in done:
        return await do(ctx, "expire")
    result = [approval.result(), await do(ctx, "pay")]
    if text == "ask":
        result.append(await ctx.ask("Receipt?"))
    elif text == "sleep":
        await ctx.sleep(3 * DAY)
    return [*result, await do(ctx, "close")]


# Authorization. A credential in a result would be masked, so these give it backwards.


@skill
async def one_request(ctx: Context):
    planned = await do(ctx, "plan")
    return [planned, (await ctx.authorize("Open the calendar"))[::-1]]


@skill
async def two_requests(ctx: Context):
    async def log_in(token):
        return f"{await effect(ctx, 'log in')} with {token}"

    calendar = await ctx.authorize("Open the calendar")
    session = await ctx.step("log in", log_in, calendar)
    mail = await ctx.authorize("Open the mail", name="mail")
    return [session.replace(calendar, calendar[::-1]), mail[::-1]]


# Delegation.


@skill
async def parent(text: str, ctx: Context):
    briefed = await do(ctx, "brief")
    child = await ctx.delegate("child", ctx.state.url, f"child {text}", skill=text)
    return [briefed, child.data, await do(ctx, "report")]


# Crashes.


@skill
async def charge(ctx: Context):
    return [await do(ctx, "reserve"), await ctx.step("charge", killed_effect, ctx, "charge")]


@skill
async def nested(ctx: Context):
    async def trip():
        found = [ctx.has_record(name) for name in ("flight", "hotel", "car")]
        flight = await do(ctx, "flight")
        hotel = await ctx.step("hotel", killed_effect, ctx, "hotel")
        return [found, flight, hotel, await do(ctx, "car")]

    return await ctx.step("trip", trip)


@skill
async def stream(ctx: Context):
    yield "one, "
    yield f"{await do(ctx, 'two')}, "
    yield f"three {ctx.state.era}, "
    await be_killed(ctx)
    yield "four"


@skill
async def stream_in_step(ctx: Context):
    async def write():
        for name in (None, "named"):
            await ctx.emit(f"{name} begun {ctx.state.era}, ", name=name, last=False)
        await be_killed(ctx)
        for name in (None, "named"):
            await ctx.emit("ended", name=name, append=True)

    await ctx.step(LONG_NAME, write)


# Branches.


@skill
async def branches(ctx: Context):
    async def make(side):
        await ctx.progress(f"making {side}")
        await ctx.emit(f"{side} from its step", name=f"{side} step")
        return await effect(ctx, side)

    async def branch(side, name):
        await ctx.progress(f"starting {side}")
        made = await ctx.step(name, make, side)
        await ctx.emit(made)
        await ctx.emit(f"{side} by name", name=side)
        await ctx.progress(f"finished {side}")

    await ctx.progress("starting")
    await ctx.emit("log begun, ", name="log", last=False)
    await asyncio.gather(branch("left", "left"), branch("right", LONG_NAME))
    await ctx.emit("joined")
    await ctx.progress("asking")
    answer = await ctx.ask("Publish?")
    await ctx.progress("publishing")
    await ctx.emit("log ended", name="log", append=True)
    await ctx.emit(answer)


@skill
async def prices(text: str, ctx: Context):
    async def price(item, delay):
        if item == text:
            return await killed_effect(ctx, item)
        await asyncio.sleep(delay)
        return await effect(ctx, item)

    # They end in the opposite order to that of their calls.
    delays = {"fig": 0.2, "kiwi": 0.1, "lime": 0}
    found = await asyncio.gather(*(ctx.step("price", price, *each) for each in delays.items()))
    return [*found, await ctx.ask("Buy?")]


# Values.


@skill
async def values(ctx: Context):
    async def pack() -> Parcel:
        return Parcel(await effect(ctx, "pack"), date(2024, 2, 29))

    async def bill() -> Invoice:
        return Invoice(invoiceLabel=await effect(ctx, "bill"), total="12.50", parcels=[parcel])

    async def decline():
        raise ValueError(await effect(ctx, "decline"))

    era = ctx.state.era
    parcel = await ctx.step("pack", pack)
    got = [
        parcel,
        await ctx.step("bill", bill),
        await ctx.step("as parcel", lambda: {"label": era, "sent": "2024-03-01"}, into=Parcel),
        await ctx.step("as order", lambda: Order(item=era, by=date(2024, 3, 2)), into=Order),
    ]
    try:
        await ctx.step("decline", decline, retries=1)
    except StepError as error:
        got.append((error.kind, error.detail))
    await ctx.ask("Go on?")
    return [repr(each) for each in got]


@skill
async def typed_input(order: Order, ctx: Context):
    return [await ctx.ask("Confirm?"), repr(order)]


@skill
async def chat(text: str, ctx: Context):
    async def remember() -> Parcel:
        return Parcel(await effect(ctx, text), date(2024, 2, 29))

    said = [message.text for message in await ctx.conversation()]
    last = await ctx.earlier("remember", into=Parcel)
    await ctx.step("remember", remember)
    if text == "second turn":
        await ctx.ask("More?")
    return "hello" if text == "first turn" else [said, repr(last)]


# Cancels.


@skill
async def booking(text: str, ctx: Context):
    async def refund(name):
        if text == "slowly":
            # A cancelled task sends no status, so a record puts the key into the dump.
            await ctx.step("key", str, f"{name} has the key {ctx.idempotency_key}")
            await be_killed(ctx)
        return await effect(ctx, name)

    seat = await do(ctx, "reserve")
    try:
        await ctx.ask("Which card?")
    except asyncio.CancelledError:
        await do(ctx, "release")
        await ctx.step("refund", refund, f"refund of {seat}")
        raise
