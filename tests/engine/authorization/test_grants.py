"""`ctx.authorize`, decided by `grant` and `deny`."""

import asyncio
import logging
from urllib.parse import quote

import pytest

from depute import (
    Agent,
    AuthorizationDeniedError,
    Context,
    Fail,
    Part,
    SetupError,
    StepError,
    TaskNotFoundError,
    TaskState,
    UnsupportedOperationError,
)
from depute.testing import connect
from tests.support.inbox import receiving
from tests.support.internals import app_of
from tests.support.served import eventually
from tests.support.terminal import Shell

SECRET = "hunter2/open+sesame"


@pytest.fixture
def seen():
    return []


@pytest.fixture
def agent(seen):
    agent = Agent("Bank", "Moves money")

    @agent.skill
    async def pay(text: str, ctx: Context) -> str:
        await ctx.progress("Looking")
        await ctx.step("before", seen.append, "before")
        token = await ctx.authorize("Allow the payment")
        await ctx.step("pay", seen.append, token)
        return "paid"

    @agent.skill
    async def twice(text: str, ctx: Context) -> str:
        tokens = [await ctx.authorize("Allow it"), await ctx.authorize("Allow it")]
        await ctx.step("use", seen.append, tokens)
        return "done"

    @agent.skill
    async def hold(text: str, ctx: Context) -> str:
        token = await ctx.authorize("Allow a hold")
        try:
            await ctx.ask("Go on?")
        except asyncio.CancelledError:
            await ctx.step("release", seen.append, ("released", token))
            raise
        await ctx.step("use", seen.append, token)
        return "held"

    return agent


@pytest.mark.every_store(restarts=True)
async def test_a_grant_after_a_restart_reaches_the_skill(site, agent, seen, replay):
    remote = await site.start(agent, replay=replay)
    task = await remote.send("go")
    assert (task.state, task.status.message.text) == (TaskState.AUTH_REQUIRED, "Allow the payment")
    await remote.restart()
    await remote.grant(task.id, {"token": SECRET, "limit": 5})
    assert (await remote.wait(task)).text == "paid"
    assert seen == ["before", {"token": SECRET, "limit": 5}]
    await eventually(lambda: not site.secrets())
    assert not site.holds(SECRET)


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_stream_stays_open_until_the_grant_and_beyond(agent, binding, version):
    states = []
    async with connect(agent, binding=binding, protocol_version=version) as remote:
        async for event in remote.stream("go"):
            if not states:
                task_id = event.id
            states.append(event.state.name if hasattr(event, "status") else "artifact")
            if states[-1] == "AUTH_REQUIRED":
                await remote.grant(task_id, SECRET)
    assert states[-4:] == ["AUTH_REQUIRED", "WORKING", "artifact", "COMPLETED"]


async def test_a_message_grants_nothing_and_gets_the_request_again(site, agent, seen, replay):
    remote = await site.start(agent, replay=replay)
    task = await remote.send("go")
    for text in ("yes", "here is my token"):
        again = await remote.send(text, task_id=task.id)
        assert again.state is TaskState.AUTH_REQUIRED
        assert again.status.message.text == "Allow the payment"
    assert seen == ["before"]
    await remote.grant(task.id, SECRET)
    assert (await remote.wait(task)).text == "paid"


async def test_a_grant_is_not_lost_to_a_message_that_comes_with_it(site, agent):
    remote = await site.start(agent)
    for _ in range(5):
        task = await remote.send("go")
        await remote.send("hello?", task_id=task.id, wait=False)
        await remote.grant(task.id, SECRET)
        assert (await remote.wait(task)).text == "paid"


async def test_a_denial_ends_the_task_unless_the_skill_catches_it(site, agent, replay):
    @agent.skill
    async def modest(text: str, ctx: Context) -> str:
        try:
            return await ctx.authorize("Allow more")
        except AuthorizationDeniedError:
            await ctx.step("shrug", str)
            return "did without"

    remote = await site.start(agent, replay=replay)
    tasks = [await remote.send("go", skill=skill) for skill in ("pay", "modest")]
    for task in tasks:
        await remote.deny(task.id)
    ended, went_on = [await remote.wait(task) for task in tasks]
    assert ended.state is TaskState.REJECTED
    assert ended.status.message.text == "Authorization was denied: Allow the payment"
    assert went_on.text == "did without"


async def test_a_grant_serves_one_request_of_one_task(site, agent, seen, replay):
    remote = await site.start(agent, replay=replay)
    task, other = [await remote.send("go", skill="twice") for _ in range(2)]
    await remote.grant(task.id, "the first one")
    second = await remote.wait(task)
    assert second.state is TaskState.AUTH_REQUIRED
    await remote.grant(task.id, "the second one", request_id=second.status.message.message_id)
    assert (await remote.wait(task)).text == "done"
    assert seen == [["the first one", "the second one"]]
    assert (await remote.get(other)).state is TaskState.AUTH_REQUIRED


async def race(remote, task, **options):
    """The one of five tokens, granted at once, that was not refused."""
    tokens = [f"token number {n}" for n in range(5)]
    grants = [app_of(remote).grant(task.id, token, **options) for token in tokens]
    results = await asyncio.gather(*grants, return_exceptions=True)
    assert sum(isinstance(each, UnsupportedOperationError) for each in results) == 4, results
    return tokens[results.index(None)]


@pytest.mark.every_store
async def test_of_several_decisions_at_once_one_wins_and_none_spills_over(site, agent, seen):
    remote = await site.start(agent)
    task = await remote.send("go", skill="twice")
    winning = await race(remote, task, request_id=task.status.message.message_id)
    second = await remote.wait(task)
    await remote.grant(task.id, "last", request_id=second.status.message.message_id)
    await remote.wait(task)
    assert seen == [[winning, "last"]]


@pytest.mark.every_store
async def test_of_several_decisions_that_name_no_request_one_wins(site, agent, seen):
    remote = await site.start(agent)
    task = await remote.send("go")
    winning = await race(remote, task)
    await remote.wait(task)
    assert seen == ["before", winning]


async def test_a_named_request_is_decided_when_put_again_and_never_the_next(site, agent, seen):
    remote = await site.start(agent)
    task = await remote.send("go", skill="twice")
    first = task.status.message.message_id
    again = await remote.send("hello?", task_id=task.id)
    assert again.status.message.message_id != first
    await remote.grant(task.id, "the first one", request_id=first)
    second = (await remote.wait(task)).status.message.message_id
    for stale in (first, again.status.message.message_id, "unknown", ""):
        with pytest.raises(UnsupportedOperationError, match="That request is not open"):
            await remote.grant(task.id, "a second click", request_id=stale)
        with pytest.raises(UnsupportedOperationError, match="That request is not open"):
            await remote.deny(task.id, request_id=stale)
    await remote.grant(task.id, "the second one", request_id=second)
    await remote.wait(task)
    assert seen == [["the first one", "the second one"]]


async def test_after_a_second_request_a_decision_must_name_its_own(site, seen, replay):
    agent, reason = Agent("Bank", "Moves money"), {"amount": 5}

    @agent.skill
    async def thrice(text: str, ctx: Context) -> None:
        tokens = [await ctx.authorize("Allow a look"), await ctx.authorize("Pay?", name="pay")]
        with pytest.raises(AuthorizationDeniedError):
            await ctx.authorize(reason)
        await ctx.step("use", seen.append, tokens)

    remote = await site.start(agent, replay=replay)
    task = await remote.send("go")
    await remote.send("hello?", task_id=task.id)
    await remote.grant(task.id, "to look")
    second = (await remote.wait(task)).status.message.message_id
    for unnamed in (remote.grant(task.id, "a second click"), remote.deny(task.id)):
        with pytest.raises(UnsupportedOperationError, match=r"more than one request .* Pass name="):
            await unnamed
    for wrong in ("Allow a look", "Pay?", ""):
        with pytest.raises(UnsupportedOperationError, match="That request is not open"):
            await remote.grant(task.id, "a second click", name=wrong)
    with pytest.raises(UnsupportedOperationError, match="That request is not open"):
        await remote.deny(task.id, name="Allow a look", request_id=second)
    with pytest.raises(SetupError, match="this object is not"):
        await remote.deny(task.id, name=object())
    await remote.grant(task.id, "to pay", name="pay")
    await remote.wait(task)
    await remote.deny(task.id, name=reason)
    assert (await remote.wait(task)).state is TaskState.COMPLETED
    assert seen == [["to look", "to pay"]]


@pytest.mark.every_store
async def test_a_name_that_two_requests_share_never_decides_the_second(site, agent, seen):
    remote = await site.start(agent)
    task = await remote.send("go", skill="twice")
    winning = await race(remote, task, name="Allow it")
    second = (await remote.wait(task)).status.message.message_id
    with pytest.raises(UnsupportedOperationError, match=r"named 'Allow it'.* Pass request_id="):
        await remote.grant(task.id, "a second click", name="Allow it")
    await remote.grant(task.id, "last", name="Allow it", request_id=second)
    await remote.wait(task)
    assert seen == [[winning, "last"]]


async def test_only_a_task_that_waits_for_authorization_can_be_granted(site, agent):
    remote = await site.start(agent)
    task = await remote.send("go", skill="hold")
    with pytest.raises(SetupError, match="this object is not"):
        await remote.grant(task.id, object())
    with pytest.raises(TaskNotFoundError):
        await remote.grant("no-such-task", SECRET)
    stranger = Agent("Other", "Shares the store")

    @stranger.skill
    async def echo(text: str) -> str:
        return text

    with pytest.raises(TaskNotFoundError):
        await stranger.app(store=site.store).grant(task.id, SECRET)
    await remote.grant(task.id, SECRET)
    await remote.wait(task)
    with pytest.raises(UnsupportedOperationError, match="INPUT_REQUIRED"):
        await remote.grant(task.id, SECRET)
    cancelled = await remote.cancel(await remote.send("go"))
    with pytest.raises(UnsupportedOperationError, match="CANCELED"):
        await remote.deny(cancelled.id)


async def test_an_app_that_is_not_running_grants_through_the_store(site, agent, seen, reaches):
    remote = await site.start(agent)
    task = await remote.send("go")
    with pytest.raises(SetupError, match="the server's `store`"):
        await agent.app(store=f"sqlite:///{site.folder}/other.db").grant(task.id, SECRET)
    await agent.app(store=site.store).grant(task.id, SECRET)
    await reaches(remote, task, "COMPLETED")
    assert seen[-1] == SECRET


async def test_requests_of_two_branches_are_put_in_turn(site, agent, seen, replay):
    @agent.skill
    async def both(text: str, ctx: Context) -> list[str]:
        return await asyncio.gather(ctx.authorize("mail"), ctx.authorize("bank"))

    remote = await site.start(agent, replay=replay)
    task = await remote.send("go", skill="both")
    while task.state is TaskState.AUTH_REQUIRED:
        await remote.grant(task.id, task.text.upper(), name=task.text)
        task = await remote.wait(task)
    assert task.data == ["MAIL", "BANK"]


async def test_a_request_that_the_skill_gave_up_cannot_be_granted(site, agent, reaches):
    @agent.skill
    async def impatient(text: str, ctx: Context) -> None:
        request = asyncio.create_task(ctx.authorize("Allow it"))
        await ctx.sleep(60, name="patience")
        request.cancel()
        await ctx.sleep(600)

    remote = await site.start(agent)
    task = await remote.send("go", skill="impatient")
    await remote.skip(61)
    await reaches(remote, task, "WORKING")
    with pytest.raises(UnsupportedOperationError, match="WORKING"):
        await remote.grant(task.id, SECRET)


async def test_cleanup_after_a_cancel_has_the_credential_which_then_goes(site, agent, seen, replay):
    remote = await site.start(agent, replay=replay)
    task = await remote.send("go", skill="hold")
    await remote.grant(task.id, SECRET)
    await remote.wait(task)
    await remote.restart()
    assert len(site.secrets()) == 1
    assert not site.holds(SECRET)
    await remote.cancel(task)
    await eventually(lambda: not site.secrets())
    assert seen == [("released", SECRET)]


async def test_a_careless_skill_leaks_its_credential_nowhere(site, agent, seen, replay, caplog):
    def refuse(token):
        raise ValueError(f"401 for https://bank.example/?token={quote(token, '')} with {token!r}")

    @agent.skill
    async def careless(text: str, ctx: Context) -> None:
        token = await ctx.authorize("Allow it")
        headers = await ctx.step("headers", lambda: {"authorization": f"Bearer {token}"})
        await ctx.progress(f"Using {token}")
        await ctx.emit([Part(data={token: [token]}), Part(raw=token.encode())], name=token)
        try:
            await ctx.step("call", refuse, token, retries=1)
        except StepError as error:
            await ctx.ask(f"Is {token} right?")
            seen.append((headers, error.detail))
            if text == "fail":
                raise Fail(str(error)) from None
            raise

    caplog.set_level(logging.DEBUG, "depute")
    remote = await site.start(agent, replay=replay)
    async with receiving() as inbox:
        tasks = []
        for text in ("fail", "crash"):
            task = await remote.send(text, skill="careless", push=inbox.url)
            await remote.grant(task.id, SECRET)
            assert (await remote.wait(task)).status.message.text == "Is [credential] right?"
            await remote.restart()
            tasks.append(await remote.send("yes", task_id=task.id))
        await eventually(lambda: inbox.states.count("FAILED") == 2)
    with pytest.raises(ValueError, match="401") as raised:
        refuse(SECRET)
    assert seen == [({"authorization": f"Bearer {SECRET}"}, str(raised.value))] * 2
    assert "token=[credential]" in tasks[0].status.message.text
    assert "in careless" in caplog.text
    assert "token=[credential]" in caplog.text
    assert "hunter2" not in f"{tasks} {inbox.events} {caplog.text}"
    assert tasks[0].artifacts[0].parts[1].raw == b"[credential]"
    assert not site.holds("hunter2")


async def test_a_credential_that_is_a_common_word_does_not_disturb_the_replay(site, agent, seen):
    @agent.skill
    async def wordy(text: str, ctx: Context) -> str:
        await ctx.step("approved", seen.append, "once")
        return str(await ctx.authorize("Is it approved?") == "approved")

    remote = await site.start(agent, replay=True)
    task = await remote.send("go", skill="wordy")
    await remote.grant(task.id, "approved")
    assert ((await remote.wait(task)).text, seen) == ("True", ["once"])


@pytest.fixture
async def holding(site, agent):
    """A task that has its credential and waits for an answer, in a store with no server."""
    async with connect(agent, store=site.store) as remote:
        task = await remote.send("go", skill="hold")
        await remote.grant(task.id, SECRET)
        return await remote.wait(task)


@pytest.mark.sqlite_file
async def test_a_credential_outlives_a_change_of_keys(site, agent, holding, seen):
    depute = Shell(site.folder)
    assert "1 credential(s)" in (await depute("key", "rotate", "--store", site.store)).out
    assert "Removed 1 " in (await depute("key", "retire", "--store", site.store)).out
    remote = await site.start(agent)
    assert (await remote.send("yes", task_id=holding.id)).text == "held"
    assert seen == [SECRET]


@pytest.mark.sqlite_file
async def test_a_lost_key_stops_the_server_until_its_credentials_are_dropped(site, agent, holding):
    (site.folder / "depute.db.key").unlink()
    with pytest.raises(SetupError, match="--drop-unreadable"):
        await site.start(agent)
    done = await Shell(site.folder)("key", "rotate", "--drop-unreadable", "--store", site.store)
    assert holding.id in done.out
    task = await (await site.start(agent)).send("yes", task_id=holding.id)
    assert task.state is TaskState.FAILED
    assert "has been deleted" in task.status.message.text


async def test_a_task_waits_while_the_key_does_not_fit(site, agent, holding, caplog, reaches):
    remote = await site.start(agent)
    key_file = site.folder / "depute.db.key"
    right = key_file.read_text()
    key_file.write_text("ab" * 32)
    await remote.send("yes", task_id=holding.id, wait=False)
    await eventually(lambda: "waits to read its credential" in caplog.text)
    key_file.write_text(right)
    await remote.skip(11)
    assert (await reaches(remote, holding, "COMPLETED")).text == "held"


async def test_a_step_and_a_direct_skill_cannot_authorize(agent, caplog):
    @agent.skill(direct=True)
    async def direct(text: str, ctx: Context) -> str:
        with pytest.raises(SetupError, match="needs a task"):
            await ctx.authorize("Allow it")
        return "refused"

    @agent.skill
    async def nested(text: str, ctx: Context) -> None:
        await ctx.step("outer", lambda: ctx.authorize("Allow it"))

    async with connect(agent) as remote:
        assert (await remote.send("go", skill="direct")).text == "refused"
        assert (await remote.send("go", skill="nested")).state is TaskState.FAILED
    assert "A step cannot wait: call ctx.authorize" in caplog.text
