import asyncio

import pytest

import depute
from depute import Agent, Client, Context, TaskState
from depute.auth import Bearer, Caller
from tests.support.internals import ignore_tenant_permissions
from tests.support.processes import HELLO
from tests.support.served import VERSION, eventually, message

CALLERS = {
    "alice": Caller("alice", scopes=frozenset({"pay"})),
    "alice-without-scopes": "alice",
    "bob": "bob",
    "tied": Caller("carol", tenants=("acme",)),
    "roaming": Caller("dave", tenants=("acme", "initech")),
    "anywhere": Caller("erin", tenants="*"),
}
agent = Agent("Guarded", "Knows its callers", auth=Bearer(CALLERS), tenants=["acme", "globex"])


@agent.skill
async def who(text: str, ctx: Context) -> str:
    if text == "ask":
        await ctx.ask("Go on?")
    elif text == "sleep":
        await ctx.sleep(3600)
    earlier = [each.text for each in await ctx.conversation()]
    references = [each.text for each in await ctx.references()]
    return " ".join([f"{ctx.caller.id}@{ctx.tenant}", *earlier, *references])


@agent.skill(scopes=["pay"])
async def pay(euros: int, ctx: Context) -> str:
    return await ctx.ask("Sure?")


@agent.skill(public=False, scopes=["pay"])
async def payroll(month: int) -> str:
    return "paid"


@agent.router
def route(message):
    return "payroll" if message.text == "7" else None


@pytest.fixture
async def client_of(serve):
    served = await serve(agent, grpc_port=0)
    clients = []

    def client_of(token, path="", **options):
        clients.append(Client(served.url + path, token=token, **options))
        return clients[-1]

    client_of.served = served
    yield client_of
    for client in clients:
        await client.close()


async def test_the_caller_is_stored_for_replay_without_its_token(serve, tmp_path):
    guarded = Agent("Guarded", "Knows its callers", auth=Bearer({"hunter2": "alice"}))
    guarded.skill(who)
    first = await serve(guarded)
    async with Client(first.url, token="hunter2") as alice:
        task = await alice.send("ask")
    await first.stop()
    assert b"hunter2" not in (tmp_path / "depute.db").read_bytes()
    async with Client((await serve(guarded)).url, token="hunter2") as alice:
        assert (await alice.send("yes", task_id=task.id)).text == "alice@"


async def test_contexts_references_cursors_and_retries_are_each_callers_own(client_of):
    alice, bob = client_of("alice"), client_of("bob")
    same = {"message_id": "msg-1", "context_id": "shared"}
    hers = await alice.send("secret", **same)
    assert (await alice.send("secret", **same)).id == hers.id
    his = await bob.send("secret", references=[hers.id], **same)
    assert (his.text, his.id != hers.id) == ("bob@", True)
    await alice.send("more")
    with pytest.raises(depute.InvalidParamsError, match="pageToken"):
        await bob.list(page_token=(await alice.list(page_size=1)).next_page_token)
    assert [task.id async for task in bob.list()] == [his.id]


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_caller_names_only_the_tenants_that_auth_gives_it(client_of, binding):
    async def said(token, tenant):
        return (await client_of(token, tenant=tenant, binding=binding).send("x")).text

    assert await said("anywhere", "globex") == "erin@globex"
    assert (await said("anywhere", None), await said("bob", None)) == ("erin@", "bob@")
    assert await said("tied", None) == "carol@acme"
    assert await said("roaming", "initech") == "dave@initech"
    for token, tenant in (("anywhere", "initech"), ("anywhere", "*"), ("tied", "globex")):
        with pytest.raises(depute.PermissionDeniedError):
            await said(token, tenant)
    with pytest.raises(depute.PermissionDeniedError, match="your credentials name none"):
        await said("bob", "globex")
    with pytest.raises(depute.InvalidParamsError, match="several"):
        await said("roaming", None)
    assert not await client_of("anywhere", tenant="acme", binding=binding).list()


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_task_accepted_from_a_caller_without_tenants_can_be_finished(
    client_of, binding, monkeypatch
):
    bob, alice = (client_of(each, tenant="acme", binding=binding) for each in ("bob", "alice"))
    with monkeypatch.context() as earlier:
        ignore_tenant_permissions(earlier)
        task = await bob.send("ask")
    for attempt in (alice.get(task), bob.list(), bob.send("x", context_id=task.context_id)):
        with pytest.raises(depute.PermissionDeniedError):
            await attempt
    assert (await bob.get(task)).state is TaskState.INPUT_REQUIRED
    assert [each async for each in bob.stream("yes", task_id=task.id)]
    assert (await bob.get(task)).text == "bob@acme"


async def test_a_caller_that_has_lost_its_tenant_has_lost_its_tasks_there(client_of, serve):
    task = await client_of("tied").send("ask")
    later = Agent("Guarded", "Has dismissed Carol", auth=Bearer({"t": "carol"}), tenants=["acme"])
    later.skill(who)
    async with Client((await serve(later)).url, token="t", tenant="acme") as carol:
        with pytest.raises(depute.PermissionDeniedError):
            await carol.get(task)


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_tenant_has_a_card_that_leads_to_it(client_of, binding, version):
    remote = client_of("anywhere", "/globex", binding=binding, protocol_version=version)
    assert (await remote.send("x")).text == "erin@globex"
    with pytest.raises(depute.PermissionDeniedError):
        await client_of("bob", "/globex", binding=binding, protocol_version=version).send("x")


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_skills_scopes_guard_its_first_message_and_its_answers(client_of, binding):
    alice, lesser = (client_of(t, binding=binding) for t in ("alice", "alice-without-scopes"))
    task = await alice.send(5, skill="pay")
    for attempt in (
        lesser.send(5, skill="pay"),
        lesser.send({"euros": 5}),
        lesser.send("yes", task_id=task.id),
    ):
        with pytest.raises(depute.PermissionDeniedError, match="needs the scope pay"):
            await attempt
    assert (await alice.send("yes", task_id=task.id)).text == "yes"


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_hidden_skill_exists_only_for_those_entitled_to_it(client_of, binding, version):
    options = {"binding": binding, "protocol_version": version}
    alice, bob = client_of("alice", **options), client_of("bob", **options)
    assert [each.id for each in (await alice.card(extended=True)).skills] == [
        "who",
        "pay",
        "payroll",
    ]
    assert "payroll" not in str(await bob.card(extended=True))
    assert ((await alice.send("7")).text, (await bob.send("7")).text) == ("paid", "bob@")
    with pytest.raises(
        depute.InvalidParamsError, match=r"no skill 'payroll'; the skills are who, pay$"
    ):
        await bob.send(7, skill="payroll")


async def test_the_public_card_declares_what_is_enforced_and_hides_the_rest(client_of):
    card = await client_of(None).card()
    [(name, scheme)] = card.security_schemes.items()
    assert scheme.http_auth_security_scheme.scheme.lower() == "bearer"
    assert [list(each.schemes) for each in card.security_requirements] == [[name]]
    assert card.skills[1].security_requirements[0].schemes[name].list == ["pay"]
    assert (card.capabilities.extended_agent_card, "payroll" in str(card)) == (True, False)


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_caller_past_its_rate_is_told_when_to_come_back(serve, binding):
    served = await serve(agent, rate_limit="5/h", grpc_port=0)
    async with Client(served.url, token="alice", binding=binding, retries=0) as alice:
        with pytest.raises(depute.RateLimitedError) as refusal:
            for _ in range(6):
                await alice.list()
    assert 600 < refusal.value.retry_after <= 720
    assert await served.rpc("ListTasks", {}, {"Authorization": "Bearer bob"})


async def test_a_caller_has_only_so_many_tasks_under_way(serve):
    served = await serve(agent, max_per_caller=2)
    async with (
        Client(served.url, token="alice", retries=0) as alice,
        Client(served.url, token="bob") as bob,
    ):
        waiting = await alice.send("ask")
        sends = [alice.send("sleep", wait=False) for _ in range(6)]
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        refusals = [each for each in outcomes if isinstance(each, depute.RateLimitedError)]
        assert (len(refusals), refusals[0].retry_after) == (4, 1)
        assert (await bob.send("x")).state is TaskState.COMPLETED
        assert (await alice.send("yes", task_id=waiting.id)).state is TaskState.COMPLETED
        await alice.cancel((await eventually(lambda: _working(alice)))[0])
        assert (await alice.send("x")).state is TaskState.COMPLETED


async def _working(remote):
    return await remote.list(state=TaskState.WORKING)


async def test_only_named_pages_may_call(serve):
    served = await serve(agent, cors_origin="https://App.example/")
    url, body = f"{served.url}/message:send", {"message": message("x")}
    for origin, status in (
        ("https://app.example", 200),
        (served.url, 200),
        ("https://evil.example", 403),
        ("null", 403),
    ):
        headers = {**VERSION, "Authorization": "Bearer bob", "Origin": origin}
        async with served.http.post(url, json=body, headers=headers) as reply:
            assert reply.status == status
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    for origin, allowed in (
        ("https://app.example", "https://app.example"),
        ("https://evil.example", None),
    ):
        async with served.http.options(url, headers=asking | {"Origin": origin}) as reply:
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed


async def test_a_failing_look_up_lets_nobody_in_and_shows_nothing(serve):
    def look_up(token):
        raise RuntimeError(f"The database password is hunter2, and the token {token}")

    broken = Agent("Broken", "Cannot tell", auth=Bearer(look_up))
    broken.skill(who)
    async with Client((await serve(broken)).url, token="t", retries=0) as remote:
        with pytest.raises(depute.InternalError) as failure:
            await remote.send("x")
    assert "hunter2" not in str(failure.value)


async def test_one_process_serves_several_agents_each_with_its_card_and_tasks(processes):
    shouting = (
        HELLO.read_text().replace("Echo", "Loud Echo").replace("return text", "return text.upper()")
    )
    process = await processes.start(HELLO, processes.write("loud.py", shouting), "--grpc-port", 0)
    for binding in ("jsonrpc", "rest", "grpc"):
        async with (
            Client(f"{process.url}/echo", binding=binding) as echo,
            Client(f"{process.url}/loud-echo", binding=binding) as loud,
        ):
            task = await echo.send("hello")
            assert (task.text, (await loud.send("hello")).text) == ("hello", "HELLO")
            with pytest.raises(depute.TaskNotFoundError):
                await loud.get(task)


@pytest.mark.parametrize("option", [{"scopes": ["a"]}, {"public": False}])
def test_a_guarded_skill_needs_an_agent_with_auth(option):
    with pytest.raises(depute.SetupError, match="need an agent with auth="):
        Agent("Open", "Has no auth").skill(who, **option)


async def test_a_replica_without_the_skill_still_demands_its_scopes(client_of, serve):
    task = await client_of("alice").send(5, skill="pay")
    older = Agent("Guarded", "Has yet to get the skill", auth=Bearer(CALLERS))
    older.skill(who)
    async with Client((await serve(older)).url, token="alice-without-scopes") as lesser:
        with pytest.raises(depute.PermissionDeniedError, match="needs the scope pay"):
            await lesser.send("yes", task_id=task.id)
