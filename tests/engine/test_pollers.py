"""A background loop that meets an unexpected error says so, and goes on."""

import asyncio

import pytest

from depute import Context
from tests.support.internals import store_of
from tests.support.processes import until
from tests.support.scraping import get
from tests.support.served import texts
from tests.support.skills import agent_of


async def ask(text: str, ctx: Context) -> str:
    return await ctx.ask("What?")


@pytest.mark.parametrize("error", [RuntimeError("a bug"), asyncio.CancelledError("a stray")])
@pytest.mark.parametrize(
    ("poller", "part", "call"),
    [
        ("task", None, "claim"),
        ("recovery", None, "orphans"),
        ("retention", None, "remove_ended"),
        ("webhook", "webhooks", "due"),
        ("skill", "key_values", "get"),
    ],
)
async def test_a_poller_that_fails_is_logged_restarted_and_not_ready_meanwhile(
    serve, monkeypatch, caplog, poller, part, call, error
):
    served = await serve(agent_of(ask), retention=2)
    store = store_of(served)

    async def fail(*_):
        raise error

    async def readiness_is(expected):
        status, body = await get(f"{served.url}/readyz")
        return (status, expected in body) == (200 if expected == "ok" else 503, True)

    with monkeypatch.context() as broken:
        broken.setattr(getattr(store, part) if part else store, call, fail)
        await until(lambda: readiness_is(f"{poller} poller failing"))
    await until(lambda: readiness_is("ok"))

    first = next(each for each in caplog.records if each.levelname == "ERROR")
    assert (f"The {poller} poller has failed" in first.message, first.exc_info[1]) == (True, error)
    assert texts(await served.answer(await served.send("go"), "done")) == ["done"]
