"""A granted credential goes to another agent only if the call says so."""

from pathlib import Path

import pytest

from depute import Context, File, Message, Part, Role, SetupError, StepError
from tests.store.releases import agent as released
from tests.store.releases import stage
from tests.store.releases.dumps import load
from tests.support.databases import fresh_store
from tests.support.inbox import receiving
from tests.support.skills import agent_of

SECRET = "hunter2/open+sesame"


async def keep(ctx: Context) -> str:
    return await ctx.ask("Which token?")


@pytest.fixture
async def child(site):
    return await site.beside("child").start(agent_of(keep))


async def granted(site, skill, **settings):
    parent = await site.start(agent_of(skill), **settings)
    task = await parent.send("go")
    await parent.grant(task.id, SECRET)
    return parent, task


def with_metadata(token):
    return Message(message_id="", role=Role.USER, parts=[Part(text="go")], metadata={"k": token})


@pytest.mark.parametrize(
    "holding",
    [
        lambda token: f"Use {token}",
        lambda token: {"login": [token]},
        lambda token: File(token.encode(), name="token.txt"),
        with_metadata,
    ],
    ids=["text", "data", "file", "metadata"],
)
async def test_a_credential_in_a_delegated_value_is_refused(site, child, reaches, caplog, holding):
    async def forward(text: str, ctx: Context) -> None:
        await ctx.delegate("child", child.url, holding(await ctx.authorize("Allow it")))

    await reaches(*await granted(site, forward), "FAILED")
    assert await child.list() == []
    assert "share_credentials=True" in caplog.text and SECRET not in caplog.text


async def test_a_credential_in_an_automatic_answer_is_refused(site, child, reaches, caplog):
    async def forward(text: str, ctx: Context) -> None:
        token = await ctx.authorize("Allow it")
        await ctx.delegate("child", child.url, "go", on_question=lambda question: token)

    await reaches(*await granted(site, forward), "FAILED")
    assert not site.beside("child").holds(SECRET)
    assert "share_credentials=True" in caplog.text


async def test_a_child_whose_answer_is_refused_is_canceled(site, child, reaches, replay):
    async def forward(text: str, ctx: Context) -> str:
        token = await ctx.authorize("Allow it")
        with pytest.raises(StepError, match="share_credentials"):
            await ctx.delegate("child", child.url, "go", on_question=lambda question: token)
        with pytest.raises(SetupError, match="share_credentials"):
            await ctx.delegate("again", child.url, token)
        return await ctx.ask("And now?")

    parent, task = await granted(site, forward, replay=replay)
    await reaches(parent, task, "INPUT_REQUIRED")
    await parent.restart()
    assert (await parent.send("stop", task_id=task.id)).text == "stop"
    (left,) = await child.list()
    await reaches(child, left, "CANCELED")


async def test_a_credential_is_shared_when_the_call_says_so(site, child, reaches, replay):
    async def forward(text: str, ctx: Context) -> bool:
        token = await ctx.authorize("Allow it")
        done = await ctx.delegate(
            "child", child.url, token, on_question=lambda question: token, share_credentials=True
        )
        return done.text == token

    assert (await reaches(*await granted(site, forward, replay=replay), "COMPLETED")).data is True
    assert not site.holds(SECRET)


@pytest.mark.sqlite_file
async def test_a_task_that_a_release_began_is_not_held_to_this(request, monkeypatch, reaches):
    async def one_request(ctx: Context):
        await released.do(ctx, "plan")
        token = await ctx.authorize("Open the calendar")
        return (await ctx.delegate("child", ctx.state.url, token, skill="plain")).text

    monkeypatch.setattr(released, "SKILLS", [one_request, released.plain])
    store, dump = fresh_store(request, "sqlite"), Path(stage.__file__).parent / "cbc3348/sqlite.sql"
    await load("sqlite", store, dump.read_text("utf-8"))
    async with (
        receiving() as inbox,
        stage.serving(released.World("after"), store, stage.MADE_AT + 3600, inbox.port) as remote,
    ):
        (task,) = await remote.list(context_id="first request")
        await remote.grant(task.id, SECRET)
        assert (await reaches(remote, task, "COMPLETED")).text == "work after"
