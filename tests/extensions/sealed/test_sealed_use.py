import asyncio
import copy

import pytest

from depute import (
    Agent,
    Client,
    Context,
    InvalidParamsError,
    InvalidRequestError,
    Message,
    SetupError,
    TaskNotFoundError,
    TaskState,
)
from depute.auth import Bearer, Signed
from depute.push import Receiver
from depute.testing import connect
from depute.trust import Signer, Trust
from tests.support import constants
from tests.support.internals import advertise_grpc_port, idle_session_ids, store_of
from tests.support.proxy import CuttingProxy
from tests.support.sealing import TRUST, found_in, listening, vault
from tests.support.served import eventually
from tests.support.signing import key, public, saved

SECRET = "the-heron-flies-at-dawn"
TEXTS = {SECRET, "marmalade_jars", "8675309867530986", "no-such-skill-as-this"}


async def use_everything(client):
    task = await client.send(SECRET, skill="echo")
    assert task.text == f"heard {SECRET}"
    direct = await client.send(SECRET, skill="quick")
    assert isinstance(direct, Message) and direct.text == f"quickly {SECRET}"

    asked, *updates = [event async for event in client.stream(SECRET, skill="talk")]
    said = [each.text for each in updates if each.text]
    assert said == [f"pondering {SECRET}", f"first {SECRET};", f"how much {SECRET}?"]
    done = await client.send({"marmalade_jars": 8675309867530986}, task_id=asked.id)
    assert done.text == f"first {SECRET};then 8675309867530986"
    assert (await client.get(asked.id)).history[0].text == SECRET

    waiting = await client.send(SECRET, skill="talk")
    events = client.subscribe(waiting)
    assert (await anext(events)).status.message.text == f"how much {SECRET}?"
    await events.aclose()
    assert (await client.cancel(waiting)).state is TaskState.CANCELED
    with pytest.raises(InvalidParamsError, match="no-such-skill-as-this"):
        await client.send("x", skill="no-such-skill-as-this")
    with pytest.raises(InvalidParamsError, match="no-such-skill-as-this"):
        await anext(client.stream("x", skill="no-such-skill-as-this"))
    return task


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_every_operation_is_sealed(behind_proxy, proxy, binding, version):
    served = await behind_proxy(vault(), grpc_port=0)
    async with CuttingProxy(served.app.grpc_port, record=True) as grpc:
        advertise_grpc_port(served, grpc.port)
        choice = {"binding": binding, "protocol_version": version, "trusted": grpc.url}
        async with Client(proxy.url, trust=TRUST, sealed=True, **choice) as client:
            task = await use_everything(client)
            listed = [each async for each in client.list(artifacts=True, page_size=2)]
    assert len(listed) == 3 and listed[-1].text == task.text
    assert found_in(grpc.heard if binding == "grpc" else proxy.heard, ["vnd.depute.sealed"])
    assert not found_in(proxy.heard + grpc.heard, TEXTS | {task.id})


async def test_the_same_search_finds_everything_without_sealing(behind_proxy, proxy):
    await behind_proxy(vault(sealed=False))
    async with Client(proxy.url) as client:
        await use_everything(client)
    assert found_in(proxy.heard, TEXTS) == TEXTS


@pytest.mark.every_store(restarts=True)
async def test_sessions_and_tasks_outlast_a_restart(behind_proxy, proxy, key_file):
    options = {"secret_key": ["ab" * 32]}
    first = await behind_proxy(vault(), **options)
    async with Client(proxy.url, trust=TRUST, sealed=key_file) as client:
        task = await client.send(SECRET, skill="talk")
        [before] = idle_session_ids(client)
        await first.stop()
        await behind_proxy(vault(), **options)
        await client.get(task)
        assert idle_session_ids(client) == [before]
    async with Client(proxy.url, trust=TRUST, sealed=key_file) as client:
        assert (await client.send({"marmalade_jars": 2}, task_id=task.id)).text.endswith("then 2")


@pytest.mark.every_store
async def test_many_requests_at_once_keep_within_a_callers_sessions(
    behind_proxy, proxy, monkeypatch
):
    monkeypatch.setattr(constants.SEALED_MAX_SESSIONS_PER_CALLER, 16)
    served = await behind_proxy(agent := vault(), secret_key=["ab" * 32])
    texts = [str(n) for n in range(24)]
    async with Client(proxy.url, trust=TRUST, sealed=True, retries=12) as client:
        tasks = await asyncio.gather(*(client.send(each, skill="echo") for each in texts))
    assert [each.text for each in tasks] == [f"heard {each}" for each in texts]
    assert sorted(agent.runs) == sorted(texts)
    kept = await store_of(served).key_values.scan("secret/session/")
    assert 0 < len(kept) <= 16 and all(each.expires for each in kept)
    assert not found_in([each.value for each in kept], ["own_ratchet_priv"])


async def test_a_cut_stream_goes_on_where_it_was(behind_proxy, proxy):
    await behind_proxy(agent := vault())
    said = []
    async with Client(proxy.url, trust=TRUST, sealed=True) as client:
        async for event in client.stream("x", skill="slow"):
            said.append(event.text)
            if event.text == "before;":
                proxy.cut()
                agent.go_on.set()
    assert "".join(said) == "before;after"


async def test_a_client_follows_an_agent_to_its_new_key(behind_proxy, proxy):
    first = await behind_proxy(vault(), store="memory")
    async with Client(proxy.url, trust=TRUST, sealed=True) as client:
        await client.send("one", skill="echo")
        await first.stop()
        await behind_proxy(vault(), store="memory")
        assert (await client.send("two", skill="echo")).text == "heard two"


async def test_a_task_belongs_to_its_key_as_well_as_its_caller(behind_proxy, proxy):
    await behind_proxy(vault(sealed="optional", auth=Bearer({"t": "alice"})))
    async with Client(proxy.url, token="t", trust=TRUST, sealed=True) as client:
        task = await client.send(SECRET, skill="talk")
        async with copy.copy(client) as twin:
            assert (await twin.get(task)).id == task.id
    for sealed in (False, True):
        async with Client(proxy.url, token="t", trust=TRUST, sealed=sealed) as other:
            assert not [each async for each in other.list(context_id=task.context_id)]
            for attempt in (other.get(task), other.send("x", task_id=task.id), other.cancel(task)):
                with pytest.raises(TaskNotFoundError, match="was not found"):
                    await attempt
            assert (await other.send("hi", skill="echo")).text == "heard hi"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_tenants_stay_apart(behind_proxy, proxy, key_file, version):
    await behind_proxy(vault(tenants=["a", "b"]))
    options = {"trust": TRUST, "sealed": key_file}
    async with Client(f"{proxy.url}/a", protocol_version=version, **options) as client:
        task = await client.send("hi", skill="echo")
    async with Client(f"{proxy.url}/a", **options) as a, Client(f"{proxy.url}/b", **options) as b:
        assert (await a.get(task)).text == "heard hi"
        with pytest.raises(TaskNotFoundError):
            await b.get(task)


async def test_the_limits_hold_inside_the_seal(behind_proxy, proxy):
    await behind_proxy(vault(), max_depth=12, max_objects=50)
    deep = {}
    for _ in range(12):
        deep = {"a": deep}
    async with Client(proxy.url, trust=TRUST, sealed=True) as client:
        for value, limit in ((deep, "max_depth"), ({"a": [[]] * 60}, "max_objects")):
            with pytest.raises(InvalidRequestError, match=limit):
                await client.send(value, skill="echo")


async def test_webhooks_are_sealed(behind_proxy, proxy, key_file):
    await behind_proxy(vault(), allow_outbound=["127.0.0.1"])
    events = []
    async with CuttingProxy(record=True) as way_back:
        receiver = Receiver(events.append, url=way_back.url, store="memory", sealed=key_file)
        async with (
            listening(receiver) as way_back.target_port,
            Client(proxy.url, trust=TRUST, sealed=key_file, protocol_version="0.3") as client,
        ):
            config = receiver.config()
            task = await client.send(SECRET, skill="talk", push=config)
            await eventually(lambda: f"how much {SECRET}?" in [each.text for each in events])
            assert [each.token for each in await client.list_push_configs(task)] == [config.token]
            assert (await client.get_push_config(task, config.id)).token == config.token
            await client.delete_push_config(task, config.id)
            assert (await client.create_push_config(task, way_back.url)).token == ""
    assert f"first {SECRET};" in [each.text for each in events]
    assert found_in(way_back.heard, ["TASK_STATE_INPUT_REQUIRED"])
    assert not found_in(way_back.heard + proxy.heard, TEXTS | {task.id})


async def test_a_delegation_by_client_is_sealed_and_wakes_its_parent(behind_proxy, proxy, serve):
    await behind_proxy(child := vault(), allow_outbound=["127.0.0.1"])
    parent = Agent("Parent", "Delegates")

    @parent.skill
    async def relay(text: str, ctx: Context) -> str:
        return (await ctx.delegate("ask", remote, text, skill="slow")).text

    async with (
        Client(proxy.url, trust=TRUST, sealed=True) as remote,
        CuttingProxy(record=True) as b,
    ):
        served = await serve(parent, url=b.url)
        b.target_port = int(served.url.rpartition(":")[2])
        task = await served.begin(SECRET)
        await eventually(lambda: found_in(b.heard, ["/delegations/wake"]))
        child.go_on.set()
        done = await served.reaches(task, "COMPLETED")
    assert done["artifacts"][0]["parts"] == [{"text": "before;after"}]
    assert not found_in(b.heard + proxy.heard, [SECRET])


async def test_the_testing_kit_seals_by_itself():
    async with connect(vault()) as remote:
        task = await remote.send("x", skill="talk")
        await remote.restart()
        await remote.skip(3600)
        assert (await remote.send("y", skill="quick")).text == "quickly y"
        assert (await remote.send({"marmalade_jars": 1}, task_id=task.id)).text == "first x;then 1"


@pytest.mark.parametrize("binding", ["jsonrpc", "grpc"])
async def test_it_goes_with_signed_requests_and_receipts(behind_proxy, proxy, tmp_path, binding):
    own, agents = key("Ed25519"), key("Ed25519")
    agent = vault(auth=Signed({"alice": public(own)}), receipts=True)
    await behind_proxy(agent, signing_key=[saved(agents, tmp_path / "a.json")], grpc_port=0)
    trust = Trust(keys=public(agents))
    options = {"signer": Signer(own), "trust": trust, "sealed": True, "binding": binding}
    async with Client(proxy.url, **options) as client:
        task = await client.send(SECRET, skill="echo")
    assert (await trust.check_receipt(task, SECRET)).caller == "alice"


async def test_mistakes_are_explained(behind_proxy, proxy, tmp_path):
    (short := tmp_path / "short.key").write_text("abc")
    for make, said in (
        (lambda: vault(sealed="yes"), 'sealed is True, "optional" or a Trust'),
        (lambda: vault().app(), "needs --signing-key"),
        (lambda: Client(proxy.url, sealed=True), "needs `trust`"),
        (lambda: Client(proxy.url, trust=TRUST, sealed=1), "or the path of a key file"),
        (lambda: Client(proxy.url, trust=TRUST, sealed=tmp_path / "no"), "cannot be read"),
        (lambda: Client(proxy.url, trust=TRUST, sealed=short), "is not a key"),
        (lambda: Receiver(print, url=proxy.url, store="memory", sealed=True), "the key file"),
    ):
        with pytest.raises(SetupError, match=said):
            make()
    await behind_proxy(vault())
    async with Client(proxy.url, trust=TRUST, sealed=True) as client:
        with pytest.raises(SetupError, match="No Receiver could open"):
            await client.send("x", skill="echo", push=proxy.url)
