"""A mandate pays once, and its limits hold, through replays, outages and two replicas."""

import asyncio
from collections import Counter

import pytest
from msgspec.structs import replace

from depute import Agent, Context
from depute.store.interface import OutageError
from depute.testing import connect
from depute.trust import ap2
from depute.trust.ap2.chains import MandateChain
from tests.support import shop
from tests.support.internals import mandate_token, store_in
from tests.support.shop import CARD, MERCHANTS, PEOPLE, PERSON

DAY, YEARS = 86400, 10**8
ANY_TIME = ap2.Recurrence("ON_DEMAND")
agent = Agent("Till", "Takes mandates")


@agent.skill
async def pay(mandate: str, bill: ap2.Bill, then: str, ctx: Context) -> str:
    try:
        payment = await ap2.accept_payment(ctx, mandate, PEOPLE, bill=bill, audience="psp")
    except ap2.MandateError as error:
        return str(error)
    if then == "decline":
        await ap2.release(ctx, payment)
        await ap2.release(ctx, payment)
        return "declined"
    if then == "wait":
        await ctx.ask("Go on?")
    return "paid"


@agent.skill
async def order(mandate: str, ctx: Context) -> str:
    try:
        await ap2.accept_order(ctx, mandate, PEOPLE, merchants=MERCHANTS, audience="shop")
    except ap2.MandateError as error:
        return str(error)
    return "ordered"


async def present(remote, closed, then=""):
    found = await ap2.verify_order(closed.checkout, PEOPLE, merchants=MERCHANTS, audience="shop")
    request = {"mandate": closed.payment, "bill": found.bill, "then": then}
    return await remote.send(request, skill="pay")


async def outcome(remote, opened, then=""):
    return (await present(remote, shop.close(opened, expires_in=YEARS), then)).text


@pytest.fixture
async def till():
    async with connect(agent, replay=True) as remote:
        yield remote


async def test_a_checkout_is_paid_once_however_often_it_is_signed(till):
    offer = shop.offer()
    first = ap2.approve(offer, CARD, PERSON)
    assert (await present(till, first)).text == "paid"
    await till.restart()
    for again in (
        first,
        replace(first, payment=shop.malleated(first.payment)),
        ap2.approve(offer, CARD, PERSON),
        shop.close(shop.allow(), offer),
    ):
        assert "has been used for this checkout already" in (await present(till, again)).text


async def test_a_checkout_is_ordered_once_however_its_offer_is_encoded(till):
    offer, opened = shop.offer(id="7"), shop.allow()
    said = [
        (await till.send(shop.close(opened, each).checkout, skill="order")).text
        for each in (offer, offer, shop.malleated(offer), shop.offer(id="7"), shop.offer(id="8"))
    ]
    assert said == ["ordered", *["This checkout has been ordered already."] * 3, "ordered"]
    forged = ap2.approve(shop.offer(), CARD, shop.STRANGER).checkout
    assert "is not trusted" in (await till.send(forged, skill="order")).text


async def test_an_open_mandate_is_not_new_for_being_encoded_or_signed_anew(till):
    opened = shop.allow(ap2.AllowedPayees([shop.SHOP, ap2.Merchant("b", "B")]), id="monday")
    assert await outcome(till, opened) == "paid"
    jwt, *disclosures, _ = opened.payment.split("~")
    content = MandateChain.read(opened.payment, "payment", is_closed=False).closed.content
    for same in (
        opened,
        replace(opened, payment=shop.malleated(opened.payment)),
        replace(opened, payment="~".join([jwt, *reversed(disclosures), ""])),
        replace(opened, payment=mandate_token(content, PERSON, "dc+sd-jwt", {})),
        shop.allow(id="monday"),
    ):
        assert "paid already, and allows no recurrence" in await outcome(till, same)
    assert await outcome(till, shop.allow(id="tuesday")) == "paid"


async def test_a_refusal_spends_nothing_and_a_release_gives_back_once(till):
    opened = shop.allow(ap2.Budget(2400, "EUR"), ANY_TIME)
    assert await outcome(till, opened) == "paid"
    assert await outcome(till, opened, "decline") == "declined"
    assert await outcome(till, opened) == "paid"
    assert "overspent: 1000 is asked for, and 400 is left" in await outcome(till, opened)
    assert (await present(till, shop.close(opened, shop.offer({shop.TEA: 1})))).text == "paid"
    daily = shop.allow(ap2.Recurrence("DAILY", 1))
    assert [await outcome(till, daily, then) for then in ("decline", "")] == ["declined", "paid"]


@pytest.mark.parametrize(
    ("frequency", "too_soon", "enough"),
    [
        ("DAILY", 0.99, 1),
        ("WEEKLY", 6.99, 7),
        ("BIWEEKLY", 13.99, 14),
        ("MONTHLY", 27.99, 31),
        ("QUARTERLY", 88.99, 92),
        ("ANNUALLY", 364.99, 366),
    ],
)
async def test_a_recurring_mandate_waits_for_its_time(till, frequency, too_soon, enough):
    opened = shop.allow(ap2.Recurrence(frequency, 2), expires_in=YEARS)
    assert await outcome(till, opened) == "paid"
    await till.skip(too_soon * DAY)
    assert f"pays {frequency}, so not again before" in await outcome(till, opened)
    await till.skip((enough - too_soon) * DAY)
    assert await outcome(till, opened) == "paid"
    assert "all of its 2 payments" in await outcome(till, opened)


async def test_a_replay_after_the_mandate_has_expired_is_still_paid(till):
    task = await present(till, shop.close(shop.allow()), "wait")
    await till.skip(DAY)
    assert (await till.send("yes", task_id=task.id)).text == "paid"
    assert "expired" in await outcome(till, shop.allow())


async def test_a_write_whose_reply_is_lost_counts_once(monkeypatch):
    lost = []

    @(watched := Agent("Till", "Loses replies")).skill(id="pay")
    async def unlucky(mandate: str, bill: ap2.Bill, then: str, ctx: Context) -> str:
        key_values = type(store_in(ctx).key_values)
        put = key_values.put

        async def losing(self, *items):
            lost.append(await put(self, *items))
            raise OutageError("The database went away.")

        with monkeypatch.context() as patch:
            patch.setattr(key_values, "put", losing)
            return await pay(mandate, bill, then, ctx)

    opened = shop.allow(ap2.Budget(2000, "EUR"), ANY_TIME)
    async with connect(watched) as remote:
        said = [await outcome(remote, opened) for _ in range(3)]
    assert (said[:2], len(lost)) == (["paid", "paid"], 2)
    assert "overspent" in said[2]


@pytest.mark.every_store(restarts=True)
async def test_limits_hold_among_concurrent_tasks_on_two_replicas(tmp_path):
    shared = {"store": f"sqlite:///{tmp_path}/shared.db", "secret_key": ["ab" * 32]}
    budget = shop.allow(ap2.Budget(5500, "EUR"), ANY_TIME)
    thrice, once = shop.allow(ap2.Recurrence("ON_DEMAND", 3)), shop.allow()
    direct = ap2.approve(shop.offer(), CARD, PERSON)
    async with connect(agent, **shared) as one, connect(agent, **shared) as other:
        for mandates, paid, reason in [
            ([shop.close(budget) for _ in range(12)], 5, "overspent"),
            ([shop.close(thrice) for _ in range(8)], 3, "all of its 3 payments"),
            ([shop.close(once) for _ in range(6)], 1, "paid already"),
            ([direct] * 6, 1, "used for this checkout already"),
        ]:
            sending = [present((one, other)[n % 2], each) for n, each in enumerate(mandates)]
            said = Counter(task.text for task in await asyncio.gather(*sending))
            assert said.pop("paid") == paid
            assert all(reason in each for each in said)
