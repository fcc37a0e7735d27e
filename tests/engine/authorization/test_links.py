"""`ctx.authorize(oauth=...)` against a real provider, alone and at the end of a chain."""

import asyncio
import logging

import aiohttp
import pytest
from yarl import URL

from depute import Agent, Client, Context, SetupError, TaskState, UnsupportedOperationError
from depute.auth import Bearer, OAuthApp
from tests.support.served import eventually


@pytest.fixture
def tokens():
    return []


def calendar(oauth, tokens, **options):
    agent = Agent("Calendar", "Books meetings", **options)

    @agent.skill
    async def book(text: str, ctx: Context) -> str:
        token = await ctx.authorize("Allow access to your calendar", oauth=oauth)
        await ctx.step("book", tokens.append, token)
        return f"booked with {token}"

    return agent


@pytest.fixture
def agent(provider, tokens):
    oauth = OAuthApp(
        provider.client_id, provider.client_secret, issuer=provider.issuer, scopes=["cal", "me"]
    )
    return calendar(oauth, tokens)


def link_of(task):
    assert task.state is TaskState.AUTH_REQUIRED, task.status
    return task.status.message.data["authorizationUrl"]


def back_from(link, **query):
    """The redirect of a link, with the right state and this query."""
    asked = URL(link).query
    return URL(asked["redirect_uri"]).with_query({"state": asked["state"]} | query)


async def visit(url):
    async with aiohttp.request("GET", url) as response:
        return response.status, await response.text()


async def test_consent_after_a_restart_gives_the_skill_a_token(
    site, agent, provider, tokens, replay
):
    remote = await site.start(agent, replay=replay)
    task = await remote.send("go")
    link = link_of(task)
    assert link in task.status.message.text
    assert URL(link).query["code_challenge_method"] == "S256"
    assert URL(link).query["redirect_uri"] == f"{remote.url}/oauth/callback"
    assert task.id not in link
    assert not site.holds(provider.client_secret)
    await remote.restart()
    back = await provider.consent(link, follow=False)
    status, page = await visit(back)
    assert (status, "<h1>Authorized" in page) == (200, True)
    assert (await remote.wait(task)).text == "booked with [credential]"
    (token,) = tokens
    claims = provider.find(token).claims
    assert (claims["sub"], claims["scope"]) == ("alice", "cal me")
    await eventually(lambda: not site.secrets())
    assert not site.holds(token)


async def test_a_public_client_with_two_urls_works_behind_auth(serve, provider, tokens):
    oauth = OAuthApp(
        provider.public_client_id,
        authorization_url=provider.authorization_url,
        token_url=provider.token_url,
        params={"prompt": "consent"},
    )
    served = await serve(calendar(oauth, tokens, auth=Bearer({"a-long-token": "alice"})))
    async with Client(served.url, headers={"authorization": "Bearer a-long-token"}) as remote:
        task = await remote.send("go")
        assert URL(link_of(task)).query["prompt"] == "consent"
        await provider.consent(link_of(task))
        assert (await remote.wait(task)).state is TaskState.COMPLETED


async def test_a_state_is_used_once_and_never_for_a_later_request(site, provider, tokens):
    oauth, agent = OAuthApp(provider.public_client_id, issuer=provider.issuer), Agent("A", "B")

    @agent.skill
    async def twice(text: str, ctx: Context) -> None:
        for _ in range(2):
            await ctx.authorize("Allow it", oauth=oauth)

    remote = await site.start(agent)
    task = await remote.send("go")
    back = await provider.consent(link_of(task), follow=False)
    visits = await asyncio.gather(visit(back), visit(back))
    assert sorted(status for status, _ in visits) == [200, 400]
    second = await remote.wait(task)
    assert link_of(second) != link_of(task)
    assert (await visit(await provider.consent(link_of(task), follow=False)))[0] == 400
    assert (await visit(back_from(link_of(task), error="access_denied")))[0] == 400
    assert (await remote.get(task)).status == second.status
    assert provider.requests["/token"] == 1


async def test_the_state_alone_grants_nothing_and_the_link_stays_good(
    site, agent, provider, tokens
):
    remote = await site.start(agent)
    task, other = await remote.send("go"), await remote.send("go")
    link, markup = link_of(task), "<script>alert(1)</script>"
    # Its PKCE challenge is the other link's.
    foreign = URL(await provider.consent(link_of(other), "mallory", follow=False)).query["code"]
    good = URL(await provider.consent(link, follow=False)).query["code"]
    for query in (
        {},
        {"code": markup},
        {"code": foreign},
        {"code": good, "state": markup},
        {"code": good, "state": ""},
        {"code": good, "iss": "https://other.example"},
        {"error": markup, "error_description": markup},
    ):
        status, page = await visit(back_from(link, **query))
        assert (status, "script" in page) == (400, False)
    provider.down = True
    assert "still waiting" in (await visit(back_from(link, code=good)))[1]
    provider.down = False
    assert ((await remote.get(task)).status, tokens) == (task.status, [])
    await provider.consent(link)
    assert (await remote.wait(task)).state is TaskState.COMPLETED


async def test_refusing_at_the_provider_denies(site, agent, provider):
    remote = await site.start(agent)
    task = await remote.send("go")
    await provider.consent(link_of(task), user=None)
    task = await remote.wait(task)
    assert task.state is TaskState.REJECTED
    assert task.status.message.text == "Authorization was denied: Allow access to your calendar"


@pytest.mark.parametrize("noticed_by", ["redirect", "message"])
async def test_an_expired_link_gives_way_to_a_new_one(site, agent, provider, replay, noticed_by):
    remote = await site.start(agent, replay=replay)
    task = await remote.send("go")
    old = link_of(task)
    assert link_of(await remote.send("hello?", task_id=task.id)) == old
    await remote.skip(3601)
    if noticed_by == "message":
        await remote.send("hello?", task_id=task.id)
    assert (await visit(await provider.consent(old, follow=False)))[0] == 410

    async def renewed():
        return (link := link_of(await remote.wait(task))) != old and link

    new = await eventually(renewed)
    assert provider.requests["/token"] == 0
    await provider.consent(new)
    assert (await remote.wait(task)).state is TaskState.COMPLETED


async def test_a_cancel_ends_the_link(site, agent, provider):
    remote = await site.start(agent)
    task = await remote.send("go")
    await remote.cancel(task)
    assert (await visit(await provider.consent(link_of(task), follow=False)))[0] == 400
    await eventually(lambda: not site.secrets())
    assert provider.requests["/token"] == 0


async def test_the_redirect_is_at_the_public_address(serve, agent):
    served = await serve(agent, url="https://agents.example/calendar")
    link = (await served.send("go"))["status"]["message"]["parts"][-1]["data"]["authorizationUrl"]
    assert URL(link).query["redirect_uri"] == "https://agents.example/calendar/oauth/callback"


async def test_another_process_takes_the_redirect_of_one_that_was_killed(processes, provider):
    source = f"""
        from depute import Agent, Context
        from depute.auth import OAuthApp

        agent = Agent("Calendar", "Books meetings")
        oauth = OAuthApp({provider.public_client_id!r}, issuer={provider.issuer!r})

        @agent.skill
        async def book(text: str, ctx: Context) -> None:
            raise ValueError(await ctx.authorize("Allow it", oauth=oauth))
    """
    first = await processes.start(processes.write("booking.py", source))
    task = await first.send("go")
    link = task["status"]["message"]["parts"][-1]["data"]["authorizationUrl"]
    assert URL(link).query["redirect_uri"] == f"{first.url}/oauth/callback"
    first.kill()
    second = await processes.start("booking.py")
    back = await provider.consent(link, follow=False)
    assert (await visit(back.replace(first.url, second.url)))[0] == 200
    await second.reaches(task, "FAILED")
    await eventually(lambda: "ValueError: [credential]" in second.output)
    assert provider.issued[-1].access not in second.output


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({}, "needs `issuer`"),
        ({"token_url": "https://id.example/token"}, "or both"),
        ({"issuer": "http://id.example"}, "https address"),
        ({"issuer": "https://id.example", "params": {"state": "x"}}, "sets 'state' by itself"),
    ],
)
def test_a_mistake_in_an_oauth_app_gets_one_sentence(options, sentence):
    with pytest.raises(SetupError, match=sentence):
        OAuthApp("id", **options)


def test_an_oauth_app_does_not_show_its_secret():
    assert "hunter" not in repr(OAuthApp("id", "hunter", issuer="https://id.example"))


def relay(name, url):
    agent = Agent(name, "Passes work on")

    @agent.skill
    async def pass_on(text: str, ctx: Context) -> str:
        return (await ctx.delegate("next", url, text)).text

    return agent


@pytest.mark.parametrize("decided_by", ["redirect", "grant"])
async def test_a_request_passes_up_three_agents_and_the_credential_does_not(
    site, agent, provider, tokens, caplog, reaches, decided_by
):
    caplog.set_level(logging.DEBUG)
    sites = [site.beside(name) for name in ("top", "middle", "bottom")]
    bottom = await sites[2].start(agent)
    middle = await sites[1].start(relay("Middle", bottom.url))
    top = await sites[0].start(relay("Top", middle.url))
    task = await top.send("go")
    link = link_of(task)
    ids = [[each.id async for each in remote.list()] for remote in (top, middle, bottom)]
    for remote, (task_id,) in zip((top, middle), ids, strict=False):
        with pytest.raises(UnsupportedOperationError, match="delegated to"):
            await remote.grant(task_id, "for the wrong agent")
    assert link_of(await top.send("hello?", task_id=task.id)) == link
    await middle.restart()
    if decided_by == "grant":
        await bottom.grant(ids[2][0], "hunter2-open-sesame")
    else:
        await provider.consent(link)
    assert (await reaches(top, task, "COMPLETED")).text == "booked with [credential]"
    (token,) = tokens
    assert sites[1].holds(URL(link).query["state"])
    assert not any(each.holds(token) for each in sites)
    assert token not in "".join(r.getMessage() for r in caplog.records if "authlib" not in r.name)
