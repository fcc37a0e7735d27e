"""An agent without `auth`: whom it answers, and how it keeps anonymous callers apart."""

import uuid

import aiohttp
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from depute import Agent, Client, Context, InvalidParamsError
from depute.auth import Bearer
from depute.registry import RegistryServer
from tests.server.test_card import hosted
from tests.support.bindings import VERSION, Refusal, bindings_of
from tests.support.registries import registry

PROXY_HEADERS = ["x-forwarded-for", "x-forwarded-proto", "forwarded", "x-real-ip", "via"]
CARD = "/.well-known/agent-card.json"


def diary(**options):
    agent = Agent("Diary", "Remembers", **options)

    @agent.skill
    async def note(text: str, ctx: Context) -> str:
        if text == "ask":
            return await ctx.ask("What?")
        return " ".join(each.text for each in await ctx.conversation()) or "nothing"

    @agent.skill(direct=True)
    async def recall(number: int, ctx: Context) -> str:
        return ctx.context_id

    return agent


async def test_a_request_through_a_proxy_is_refused_on_every_binding(serve):
    served = await serve(diary(), grpc_port=0)
    await served.send("secret")
    async with bindings_of(served) as bindings:
        for binding in bindings:
            assert len((await binding.call("ListTasks", {}))["tasks"]) == 1
            for name in PROXY_HEADERS:
                with pytest.raises(Refusal, match=f"{name}.*--allow-anonymous") as refusal:
                    await binding.call("ListTasks", {}, VERSION | {name: "192.0.2.1"})
                assert refusal.value.reason == "PERMISSION_DENIED"
    for path, status in ((CARD, 403), ("/v1/tasks/1", 403), ("/healthz", 200), ("/readyz", 200)):
        async with served.http.get(served.url + path, headers={"Via": "1.1 proxy"}) as reply:
            assert reply.status == status


async def test_a_proxy_that_shows_only_by_its_http_version_is_refused(serve):
    served = await serve(diary())
    async with (
        aiohttp.ClientSession(version=aiohttp.HttpVersion10) as http,
        http.get(f"{served.url}/tasks", headers=VERSION) as reply,
    ):
        assert (reply.status, "HTTP/1.0" in await reply.text()) == (403, True)


@pytest.mark.parametrize(("auth", "allow_anonymous"), [(Bearer({"t": "ann"}), False), (None, True)])
async def test_an_agent_that_is_meant_for_others_answers_a_proxy(serve, auth, allow_anonymous):
    served = await serve(diary(auth=auth), grpc_port=0, allow_anonymous=allow_anonymous)
    for binding in ("jsonrpc", "rest", "grpc"):
        headers = dict.fromkeys(("x-forwarded-for", "via"), "192.0.2.1")
        async with Client(served.url, token="t", binding=binding, headers=headers) as remote:
            assert (await remote.send("x")).text == "nothing"


async def test_a_mounted_agent_refuses_a_proxy():
    app = diary().app(store="memory")
    async with hosted(Starlette(routes=[Mount("/a", app)], lifespan=app.lifespan)) as origin:
        # uvicorn makes the peer of this header, so only the header itself gives the proxy away.
        for more, status in (({}, 200), ({"X-Forwarded-For": "127.0.0.1"}, 403)):
            async with aiohttp.request("GET", f"{origin}/a/tasks", headers=VERSION | more) as reply:
                assert reply.status == status


@pytest.mark.parametrize(("allow_anonymous", "status"), [(False, 403), (True, 200)])
async def test_a_registry_refuses_a_proxy_unless_it_is_open(allow_anonymous, status):
    async with registry(RegistryServer(model=None), allow_anonymous=allow_anonymous) as it:
        for path in ("/agents", "/.well-known/ai-catalog.json"):
            assert (await it.call("GET", path, headers={"Via": "1.1 proxy"}))[0] == status


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_anonymous_callers_cannot_meet_in_a_context(serve, binding, version):
    served = await serve(diary(), grpc_port=0, allow_anonymous=True)
    async with Client(served.url, binding=binding, protocol_version=version) as remote:
        for skill, value in (("note", "secret"), ("recall", 1)):
            with pytest.raises(InvalidParamsError, match=r"'default'.*random UUID"):
                await remote.send(value, skill=skill, context_id="default")
        with pytest.raises(InvalidParamsError, match="random UUID"):
            [each async for each in remote.stream("secret", context_id="default")]
        first = await remote.send("secret")
        assert "secret" in (await remote.send("x", context_id=first.context_id)).text


async def test_an_anonymous_callers_own_context_id_holds_a_random_uuid(serve):
    served = await serve(diary(), allow_anonymous=True)
    random = uuid.uuid4()
    async with Client(served.url) as remote:
        for chosen in (str(random), random.hex, str(random).upper(), f"thread{random}/2"):
            assert (await remote.send("x", context_id=chosen)).context_id == chosen
            assert len(await remote.list(context_id=chosen)) == 1
        for chosen in (
            "customer-support-conversation-number-0000001",
            "00000000-0000-4000-8000-000000000001",
            "123e4567-e89b-12d3-a456-426614174000",
            str(uuid.uuid5(uuid.NAMESPACE_URL, "default")),
        ):
            with pytest.raises(InvalidParamsError, match="random UUID"):
                await remote.send("x", context_id=chosen)


async def test_a_stored_task_in_a_guessable_context_is_reached_only_by_its_id(serve):
    local, again = await serve(diary()), {"context_id": "default", "message_id": str(uuid.uuid4())}
    async with Client(local.url) as remote:
        task = await remote.send("ask", **again)
        assert [each.id for each in await remote.list(context_id="default")] == [task.id]
    await local.stop()
    async with Client((await serve(diary(), allow_anonymous=True)).url) as remote:
        with pytest.raises(InvalidParamsError, match="random UUID"):
            await remote.list(context_id="default")
        assert (await remote.send("ask", **again)).id == task.id
        assert (await remote.send("this", task_id=task.id, context_id="default")).text == "this"


async def test_an_authenticated_caller_names_its_contexts_as_it_likes(serve):
    served = await serve(diary(auth=Bearer({"t": "ann"})), allow_anonymous=True)
    async with Client(served.url, token="t") as remote:
        assert (await remote.send("x", context_id="default")).context_id == "default"
