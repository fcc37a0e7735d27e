"""`/metrics` and `/readyz`."""

import asyncio
import json

import aiohttp
import pytest

from depute import Agent, Client, Context, Fail, SetupError, TaskNotFoundError
from depute.auth import Bearer
from tests.support.databases import Postgres
from tests.support.paths import ROOT
from tests.support.scraping import get, scrape
from tests.support.served import eventually

TOKEN = "a-token-for-metrics"


def make_agent(gate=None, **options):
    agent = Agent("Watched", "Is counted", **options)

    @agent.skill
    async def obey(text: str, ctx: Context) -> str:
        if text == "fail":
            raise Fail("As told.")
        if text == "hold":
            await gate.wait()
        if text == "sleep":
            await ctx.sleep(40)
        return await ctx.ask("Well?") if text == "ask" else text

    return agent


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
async def test_requests_are_counted_by_binding_operation_and_outcome(serve, binding):
    served = await serve(make_agent(), grpc_port=0)
    async with Client(served.url, binding=binding) as remote:
        for text in ("one", "two", "fail"):
            await remote.send(text)
        await remote.cancel(await remote.send("ask"))
        with pytest.raises(TaskNotFoundError):
            await remote.get("missing")
        assert [each async for each in remote.stream("three")]
    metrics = await scrape(served.url)
    assert metrics("requests_total") == metrics("requests_total", binding=binding) == 7
    assert metrics("requests_total", operation="SendMessage", outcome="OK") == 4
    assert metrics("requests_total", operation="SendStreamingMessage", outcome="OK") == 1
    assert metrics("requests_total", operation="GetTask", outcome="TASK_NOT_FOUND") == 1
    assert metrics("request_seconds_bucket", operation="SendMessage", le="60.0") == 4
    ended = {each: metrics("tasks_ended_total", state=each) for each in ("FAILED", "CANCELED")}
    assert (metrics("tasks_ended_total"), ended) == (5, {"FAILED": 1, "CANCELED": 1})
    assert metrics("commit_seconds_count") >= 5
    assert metrics("commit_seconds_sum") > 0
    assert metrics("takeovers_total") == 0


async def test_nothing_that_a_caller_sends_makes_a_new_series(serve):
    served = await serve(make_agent(auth=Bearer({"right": "alice"})))

    async def series_after(word):
        for token in ("right", word):
            options = {"headers": {"Authorization": f"Bearer {token}"}}
            await get(f"{served.url}/{word}", **options)
            body = {"jsonrpc": "2.0", "id": 1, "method": word}
            (await served.http.post(served.url, json=body, **options)).close()
        metrics = await scrape(served.url)
        assert metrics("requests_total", outcome="UNAUTHENTICATED")
        return [(each.name, each.labels) for each in metrics.samples]

    assert await series_after("one") == await series_after("another")


async def test_the_gauges_show_what_the_store_holds(serve, any_store, inbox):
    gate = asyncio.Event()
    for_webhooks = {"allow_outbound": "127.0.0.1", "secret_key": "ab" * 32}
    served = await serve(make_agent(gate), store=any_store, max_running=1, **for_webhooks)
    inbox.open.clear()
    async with Client(served.url) as remote:
        await remote.send("done", push=inbox.url)
        await remote.send("ask")
        await remote.send("sleep", wait=False)
        for _ in range(3):
            last = await remote.send("hold", wait=False)

        async def settled():
            metrics = await scrape(served.url)
            return metrics("tasks", state="WORKING") == 2 and metrics

        metrics = await eventually(settled)
        states = ("COMPLETED", "INPUT_REQUIRED", "SUBMITTED", "FAILED")
        assert [metrics("tasks", state=each) for each in states] == [1, 1, 2, 0]
        gauges = ("tasks_running", "queue_depth", "webhook_backlog", "webhooks_given_up")
        assert [metrics(each) for each in gauges] == [1, 2, 1, 0]
        assert metrics("queue_age_seconds") > 0
        gate.set()
        inbox.open.set()
        await remote.wait(last)

    async def is_idle():
        metrics = await scrape(served.url)
        return [metrics(each) for each in (*gauges, "queue_age_seconds")] == [0] * 5

    await eventually(is_idle)
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    for each in metrics.samples:
        name = each.name.removesuffix("_bucket").removesuffix("_count").removesuffix("_sum")
        assert f"`{name}`" in manual


@pytest.mark.parametrize("options", [{}, {"auth": Bearer({"a-callers": "alice"})}])
async def test_without_a_token_metrics_are_for_this_machine_alone(serve, options):
    served = await serve(make_agent(**options), allow_anonymous=True)
    url = f"{served.url}/metrics"
    assert (await get(url))[0] == 200
    for name in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via", "Origin"):
        assert (await get(url, headers={name: "127.0.0.1"}))[0] == 403, name
    assert (await get(url, headers={"Host": "agents.example"}))[0] == 403
    async with aiohttp.request("GET", url, version=aiohttp.HttpVersion10) as reply:
        assert reply.status == 403

    async def status_for(peer):
        sent = asyncio.Queue()
        headers = [(b"host", b"localhost"), (b"authorization", b"Bearer a-callers")]
        scope = {"type": "http", "method": "GET", "path": "/metrics", "headers": headers}
        await served.app({**scope, "client": peer}, None, sent.put)
        return sent.get_nowait()["status"]

    peers = [("::1", 1), ("192.0.2.1", 1), None]
    assert [await status_for(each) for each in peers] == [200, 403, 403]


async def test_a_token_is_needed_from_everywhere_and_opens_nothing_else(serve):
    served = await serve(make_agent(auth=Bearer({"a-callers": "alice"})), metrics_token=TOKEN)
    for wrong in ("", "Bearer", "Bearer a-callers", f"Basic {TOKEN}", f"Bearer {TOKEN}é"):
        assert (await get(f"{served.url}/metrics", headers={"Authorization": wrong}))[0] == 401
    headers = {"Authorization": f"bearer {TOKEN}", "X-Forwarded-For": "192.0.2.1"}
    assert (await scrape(served.url, headers=headers))("store_up") == 1
    assert (await get(f"{served.url}/tasks", headers=headers))[0] == 401
    assert TOKEN not in repr(served.app.settings)
    with pytest.raises(SetupError, match=r"16 or more ASCII characters, with no spaces\.$"):
        make_agent().app(metrics_token="short")


async def test_readiness_follows_the_store_and_the_drain(serve):
    with Postgres() as postgres:
        served = await serve(make_agent(), store=postgres.database())

        async def says(code, status):
            answer = await get(f"{served.url}/readyz")
            return (answer[0], json.loads(answer[1])) == (code, {"status": status})

        assert await says(200, "ok")
        await served.send("hello")
        await asyncio.to_thread(postgres.stop)
        await eventually(lambda: says(503, "store unavailable"))
        assert (await get(f"{served.url}/healthz"))[0] == 200
        metrics = await scrape(served.url)
        assert (metrics("store_up"), metrics("tasks"), metrics("requests_total")) == (0, None, 1)
        await asyncio.to_thread(postgres.start)
        await eventually(lambda: says(200, "ok"))
        await served.app.drain()
        assert await says(503, "draining")
        await served.stop()
