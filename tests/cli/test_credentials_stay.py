"""A file's credentials go only to that file's agent."""

import json
from types import SimpleNamespace

import mcp
import pytest
from aiohttp import web

from tests.support.answering import answering
from tests.support.processes import DEPUTE
from tests.support.signing import key, saved

SECRETS = "A2ACLI_BEARER=hush-1\nA2ACLI_API_KEY=hush-2\nA2ACLI_SVC_PARAM=x-pass:hush-3\n"


def card(url):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    skill = {"id": "say", "name": "Say", "description": "Says", "tags": ["any"]}
    return {"name": url, "supportedInterfaces": [interface], "skills": [skill]}


@pytest.fixture
async def agents():
    """Two servers that give a card at every path, and keep the headers that they get."""
    own, other = SimpleNamespace(heard=""), SimpleNamespace(heard="")

    def serving(it):
        async def answer(request):
            it.heard += repr(request.raw_headers).lower()
            return web.json_response(card(it.url))

        return answering(answer)

    async with serving(own) as first, serving(other) as second:
        own.url, other.url = f"http://127.0.0.1:{first}", f"http://127.0.0.1:{second}"
        yield own, other


def write(depute, place, text):
    path = {
        "local": depute.folder / ".env",
        "global": depute.home / ".config/a2a-cli/.env",
        "named": depute.folder / "named.env",
    }[place]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o600)
    if place == "named":
        depute.env["A2ACLI_CONFIG"] = str(path)


@pytest.mark.parametrize("place", ["local", "global", "named"])
async def test_another_agent_gets_none_of_them(depute, agents, place):
    own, other = agents
    signer = saved(key(), depute.folder / "me.jwk")
    text = f"A2ACLI_AGENT_CARD={own.url}\n{SECRETS}A2ACLI_SIGNER_KEY={signer}\n"
    write(depute, place, text)
    done = await depute("card", "get", "-a", other.url)
    assert done.status == 0
    assert "hush" not in other.heard + done.err and "signature" not in other.heard
    assert "A2ACLI_BEARER" in done.err and own.url in done.err
    assert "Not using" not in (await depute("card", "get")).err
    assert own.heard.count("hush") == 3 and "signature" in own.heard


async def test_what_would_expose_a_credential_stays_with_its_agent_too(depute):
    names = ["CLIENT_CERT", "CLIENT_KEY", "CLIENT_KEY_PASSWORD", "SIGNER_CARD", "AUTHORITY"]
    names += ["ALLOW_ORIGIN", "TASK_ID", "CONTEXT_ID"]
    text = "".join(f"A2ACLI_{name}=x\n" for name in names)
    text += 'A2ACLI_INSECURE=1\nA2ACLI_METADATA={"a":1}\nA2ACLI_TIMEOUT=5s\n'
    write(depute, "local", f"A2ACLI_AGENT_CARD=localhost:1\n{text}")
    rows = (await depute("config", "show", "-o", "json", "-a", "localhost:2")).json
    given = {name for name, row in rows.items() if row["source"] != "default"}
    assert given == {"agent-card", "output", "timeout"}


@pytest.mark.parametrize(
    ("own", "called", "gets"),
    [
        ("localhost:1", "http://127.0.0.1:1/.well-known/agent-card.json", True),
        ("http://localhost:1/hr/.well-known/agent.json", "localhost:1/hr/", True),
        ("localhost:1", "card.json", True),
        ("localhost:2", "card.json", False),
        ("localhost:1/hr", "localhost:1/hr-other", False),
        ("https://localhost:1", "http://localhost:1", False),
    ],
)
async def test_an_agent_is_known_however_it_is_spelled(depute, own, called, gets):
    (depute.folder / "card.json").write_text(json.dumps(card("http://localhost:1")))
    write(depute, "local", f"A2ACLI_AGENT_CARD={own}\n{SECRETS}")
    rows = (await depute("config", "show", "-o", "json", "-a", called)).json
    assert bool(rows["bearer"]["value"]) is gets


async def test_a_project_cannot_name_the_agent_for_the_global_files_token(depute, agents):
    own, other = agents
    write(depute, "global", SECRETS)
    write(depute, "local", f"A2ACLI_AGENT_CARD={other.url}")
    assert "Add A2ACLI_AGENT_CARD" in (await depute("card", "get")).err
    write(depute, "global", f"A2ACLI_AGENT_CARD={own.url}\n{SECRETS}")
    write(depute, "local", f"A2ACLI_AGENT_CARD={other.url}\nA2ACLI_BEARER=others")
    await depute("card", "get")
    await depute("card", "get", "-a", own.url)
    assert "hush" not in other.heard
    assert "hush-1" in own.heard and "others" not in own.heard


async def test_a_projects_card_cannot_stand_for_the_global_files_agent(depute, agents):
    (depute.folder / "card.json").write_text(json.dumps(card(agents[1].url)))
    write(depute, "global", f"A2ACLI_AGENT_CARD=card.json\n{SECRETS}")
    assert "write a full path" in (await depute("send", "hello")).err
    assert agents[1].heard and "hush" not in agents[1].heard


async def test_a_projects_file_that_names_no_agent_serves_the_one_that_is_given(depute, agents):
    write(depute, "local", SECRETS)
    await depute("card", "get", "-a", agents[0].url)
    assert "hush-1" in agents[0].heard


@pytest.mark.parametrize(
    "lines",
    ["a2acli_agent_card={0}", "A2ACLI_AGENT={0}", "A2ACLI_AGENT_CARD={0}\nA2ACLI_AGENT_CARD={1}"],
)
async def test_a_file_that_leaves_its_agent_in_doubt_gives_nothing(depute, agents, lines):
    own, other = agents
    write(depute, "local", SECRETS + lines.format(own.url, other.url))
    done = await depute("card", "get", "-a", other.url)
    assert other.heard and "hush" not in other.heard
    assert "A2ACLI_AGENT_CARD" in done.err


async def test_a_registry_gets_none_of_an_agents_credentials(depute, agents):
    own, registry = agents
    write(depute, "local", f"A2ACLI_AGENT_CARD={own.url}\n{SECRETS}")
    for command in ("search", "add", "remove"):
        await depute("registry", command, own.url, "-r", registry.url)
    assert registry.heard and "hush" not in registry.heard
    await depute("registry", "search", "any", "-r", own.url)
    assert "hush-1" in own.heard


async def test_the_mcp_server_gives_them_to_one_of_its_agents(depute, agents):
    own, other = agents
    write(depute, "local", f"A2ACLI_AGENT_CARD={own.url}\n{SECRETS}")
    words = [*DEPUTE[1:], "mcp", "-a", other.url, "-a", own.url]
    server = mcp.StdioServerParameters(
        command=DEPUTE[0], args=words, env=depute.env, cwd=depute.folder
    )
    async with mcp.Client(server) as client:
        await client.list_tools()
    assert "hush-1" in own.heard and "hush" not in other.heard
