import asyncio
import copy
import os

import aiohttp
import pytest

from depute import (
    Client,
    ExtensionSupportRequiredError,
    InvalidAgentResponseError,
    InvalidParamsError,
    UnreachableError,
)
from depute.auth import Bearer
from depute.protocol.extensions import SEALED
from depute.push import Receiver
from depute.store.interface import OutageError
from depute.trust import UntrustedCardError
from depute.trust.sealed.frames import MEDIA_TYPE, BrokenSealError
from depute.trust.sealed.ratchet import KeyAgreement
from tests.support import constants
from tests.support.internals import store_of
from tests.support.sealing import TRUST, listening, raw_of, vault, with_raw
from tests.support.served import RpcError, eventually, message
from tests.support.terminal import Shell

OPTIONS = {"binding": "jsonrpc", "trust": TRUST, "sealed": True, "token": "a"}
STALE = "SEALED_SESSION: The sealed request was changed or has come before"
UNOPENED = "does not open: it was changed, or is not the reply to this request"


@pytest.fixture
async def client(middle):
    async with Client(middle.url, retries=0, **OPTIONS) as it:
        yield it


@pytest.fixture
async def retrying(middle):
    async with Client(middle.url, **OPTIONS) as it:
        yield it


def flip(holder, at):
    raw = bytearray(raw_of(holder))
    raw[at] ^= 1
    with_raw(holder, raw)


async def test_a_clear_request_is_refused(behind_proxy, proxy):
    await behind_proxy(agent := vault())
    async with Client(proxy.url) as reader:
        card = await reader.card()
    card.capabilities.extensions.clear()
    for extensions in ([], [SEALED]):
        async with Client(card, extensions=extensions) as clear:
            stream = anext(clear.stream("x", skill="echo"))
            for attempt in (clear.send("x", skill="echo"), clear.get("id"), clear.list(), stream):
                with pytest.raises(ExtensionSupportRequiredError, match="must be sealed"):
                    await attempt
    assert not agent.runs


@pytest.mark.parametrize("mode", [True, "optional"])
async def test_a_stripped_header_is_refused(behind_gateway, middle, client, mode):
    await behind_gateway(agent := vault(sealed=mode))
    middle.on_request = lambda _, headers: headers.pop("a2a-extensions")
    with pytest.raises(ExtensionSupportRequiredError, match="A2A-Extensions does not name"):
        await client.send("x", skill="echo")
    assert not agent.runs


async def test_a_card_stripped_of_its_key_is_refused(behind_gateway, middle, client):
    await behind_gateway(vault())

    def strip(card):
        listed = card["capabilities"]["extensions"]
        listed[:] = [each for each in listed if each["uri"] != SEALED]
        return card

    middle.on_card = strip
    with pytest.raises(UntrustedCardError, match="signature"):
        await client.send("x", skill="echo")


async def test_nothing_is_sent_to_an_agent_that_does_not_seal(behind_proxy, proxy):
    await behind_proxy(vault(sealed=False))
    async with Client(proxy.url, trust=TRUST, sealed=True) as client:
        with pytest.raises(UntrustedCardError, match=f"does not offer {SEALED}"):
            await client.send("x", skill="echo")
    assert proxy.heard and not any(b"POST" in each for each in proxy.heard)


async def test_a_clear_reply_or_error_is_not_believed(behind_gateway, middle, client):
    await behind_gateway(vault())
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}
    for forged, said in (
        ({"result": {"message": message("forged", role="ROLE_AGENT")}}, "a reply in clear text"),
        ({"result": {"task": task}}, "a reply in clear text"),
        ({"error": {"code": -32001, "message": "gone"}}, "an error in clear text"),
    ):
        middle.on_reply = lambda _, forged=forged: {"jsonrpc": "2.0", "id": 1} | forged
        for attempt in (client.send("x", skill="echo"), anext(client.stream("x", skill="echo"))):
            with pytest.raises(InvalidAgentResponseError, match=said):
                await attempt


@pytest.mark.parametrize("at", [2, 10, 20, 60, -1])
async def test_a_changed_request_is_refused(behind_gateway, middle, client, at):
    await behind_gateway(agent := vault())
    middle.on_request = lambda body, _: flip(body["params"]["message"], at)
    with pytest.raises(UnreachableError, match=STALE):
        await client.send("x", skill="echo")
    assert not agent.runs


async def test_what_is_no_letter_is_refused(behind_gateway):
    served = await behind_gateway(vault())
    for raw in (b"", b"\x01", b"\x01" + bytes(144), b"\x02", b"\x02" + bytes(99), b"\x03abc"):
        sent = message([{"mediaType": MEDIA_TYPE}])
        with_raw(sent, raw)
        with pytest.raises(RpcError, match="SEALED_KEY" if raw[:1] == b"\x01" else STALE):
            await served.rpc("SendMessage", {"message": sent}, {"A2A-Extensions": SEALED})


async def test_a_request_moved_to_another_caller_or_tenant_is_refused(
    behind_gateway, middle, client
):
    await behind_gateway(agent := vault(auth=Bearer({"a": "alice", "b": "bob"}), tenants=["t"]))
    middle.on_request = lambda _, headers: headers.update(authorization="Bearer b")
    with pytest.raises(UnreachableError, match="another caller's"):
        await client.send("x", skill="echo")
    middle.on_request = lambda body, _: body["params"].update(tenant="t")
    with pytest.raises(InvalidParamsError, match="Not the one that was sealed"):
        await client.send("x", skill="echo")
    assert not agent.runs


@pytest.mark.every_store(restarts=True)
async def test_a_request_works_once_on_any_replica(behind_gateway, middle, client):
    options = {"secret_key": ["ab" * 32]}
    replicas = [await behind_gateway(agent := vault(), **options)]
    replicas.append(await behind_gateway(agent, **options))
    await client.card()
    held = []

    def hold(body, headers):
        held.append((copy.deepcopy(body), dict(headers)))
        headers.pop("a2a-extensions")

    middle.on_request = hold
    with pytest.raises(ExtensionSupportRequiredError):
        await client.send("once", skill="quick")
    replies = await asyncio.gather(*(middle.post(*held[0], each.url) for each in replicas * 4))
    await replicas[0].stop()
    await behind_gateway(agent, **options)
    replies.append(await middle.post(*held[0]))
    assert sum(STALE in each["error"]["message"] for each in replies if "error" in each) == 8
    assert agent.runs == ["once"]


async def test_a_retry_has_a_new_key_and_finds_its_task(behind_gateway, middle, retrying):
    await behind_gateway(agent := vault())
    middle.on_reply = lambda reply: reply if len(middle.replies) > 1 else None
    assert (await retrying.send("once", skill="echo")).text == "heard once"
    first, second = (raw_of(body["params"]["message"]) for body, _ in middle.requests)
    assert first[17:49] != second[17:49] and agent.runs == ["once"]


@pytest.mark.parametrize("has_committed", [False, True])
async def test_a_failure_at_the_ratchets_commit_loses_no_message(
    behind_gateway, middle, retrying, monkeypatch, has_committed
):
    served = await behind_gateway(agent := vault())
    await retrying.send("first", skill="echo")
    key_values = store_of(served).key_values
    put, ran_by_then = key_values.put, []

    async def fail(*items):
        monkeypatch.undo()
        if has_committed:
            await put(*items)
        ran_by_then.extend(agent.runs)
        raise OutageError("The database is away")

    monkeypatch.setattr(key_values, "put", fail)
    assert (await retrying.send("second", skill="echo")).text == "heard second"
    assert "result" not in middle.replies[1]
    assert (ran_by_then, agent.runs) == (["first"], ["first", "second"])


async def test_a_forged_refusal_does_not_repeat_a_direct_skill(behind_gateway, middle, retrying):
    await behind_gateway(agent := vault())
    middle.on_reply = lambda _: {"jsonrpc": "2.0", "error": {"code": -32600, "message": STALE}}
    with pytest.raises(UnreachableError, match=STALE):
        await retrying.send("once", skill="quick")
    assert agent.runs == ["once"]


async def test_an_idle_session_ends(behind_gateway, middle, retrying, monkeypatch):
    await behind_gateway(vault())
    await retrying.send("x", skill="echo")
    monkeypatch.setattr(constants.SEALED_SESSION_IDLE_SECONDS, -1)
    await retrying.send("x", skill="echo")
    monkeypatch.undo()
    assert (await retrying.send("y", skill="echo")).text == "heard y"
    assert STALE in middle.replies[2]["error"]["message"]


async def test_a_changed_or_earlier_reply_is_refused(behind_gateway, middle, client):
    await behind_gateway(vault())
    task = await client.send("x", skill="echo")
    for meddle in (
        lambda _: middle.replies[0],
        lambda reply: flip(reply["result"]["message"], 5) or reply,
        lambda reply: flip(reply["result"]["message"], -1) or reply,
    ):
        middle.on_reply = meddle
        with pytest.raises(InvalidAgentResponseError, match=UNOPENED):
            await client.get(task)


@pytest.mark.parametrize("order", [(0, 2, 1), (0, 1, 1), (0, 1, 3), (0, 1, -1), (1, 2)])
async def test_a_stream_cannot_be_reordered_or_thinned(behind_gateway, middle, client, order):
    await behind_gateway(vault())
    middle.on_reply = lambda events: [events[n] for n in order]
    with pytest.raises(InvalidAgentResponseError, match=UNOPENED):
        [each async for each in client.stream("x", skill="talk")]


async def test_a_stream_cut_short_is_not_taken_for_whole(behind_gateway, middle, retrying):
    await behind_gateway(vault())
    middle.on_reply = lambda events: events[:2] if len(middle.replies) == 1 else events
    assert [each async for each in retrying.stream("x", skill="talk")][-1].text == "how much x?"
    assert len(middle.replies) == 2


async def test_a_webhook_opens_only_in_its_place(behind_gateway, middle, key_file):
    await behind_gateway(vault(), allow_outbound=["127.0.0.1"])
    events, seen = [], []
    receiver = Receiver(events.append, url="http://127.0.0.1", store="memory", sealed=key_file)

    async def keep(scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        seen.append((headers["webhook-id"], (await receive())["body"]))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    async def post(body, id, token):
        headers = {"webhook-id": id, "x-a2a-notification-token": token}
        async with aiohttp.request("POST", url, data=body, headers=headers) as response:
            return await response.text()

    async with listening(keep) as kept, listening(receiver) as port:
        url, config = f"http://127.0.0.1:{port}", receiver.config()
        config.url = f"http://127.0.0.1:{kept}"
        async with Client(middle.url, binding="jsonrpc", trust=TRUST, sealed=key_file) as client:
            task = await client.send("x", skill="echo", push=config)
        id, body = (await eventually(lambda: seen))[0]
        clear = b'{"task":{"id":"t","status":{"state":"TASK_STATE_COMPLETED"}}}'
        for attempt in (
            (body, id + "0", config.token),
            (body, id, receiver.config().token),
            (clear, id, config.token),
        ):
            assert "not sealed for this token and this Webhook-Id" in await post(*attempt)
        assert [await post(body, id, config.token) for _ in range(2)] == ["", ""]
    assert [each.id for each in events] == [task.id]


@pytest.mark.parametrize("at", [0, 32, 96], ids=["identity", "ephemeral", "ratchet"])
async def test_an_opening_with_a_key_of_low_order_does_not_open(at):
    agent = KeyAgreement.new()
    _, opening = await KeyAgreement.new().begin(agent.published())
    await agent.accept(opening)
    with pytest.raises(BrokenSealError):
        await agent.accept(opening[:at] + bytes(32) + opening[at + 32 :])


async def test_a_forked_client_leaves_its_parents_session_alone(
    behind_gateway, middle, client, monkeypatch
):
    await behind_gateway(vault())
    await client.list()
    await client.list()
    with monkeypatch.context() as forked:
        forked.setattr(os, "getpid", os.getppid)
        await client.list()
    first, second, third = (raw_of(body["params"]["message"])[1:17] for body, _ in middle.requests)
    assert first == second != third


async def test_a_command_says_that_it_cannot_seal(behind_proxy, proxy, tmp_path):
    await behind_proxy(vault())
    done = await Shell(tmp_path)("send", "-a", proxy.url, "hello")
    assert "Commands do not seal" in done.err
