import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from joserfc.jwk import ECKey

from depute import Agent
from depute.auth import Bearer, Caller, Signed
from depute.cli.demo_agent import agent as demo
from depute.server.multi_agent import MultiAgentApp
from depute.server.uvicorn.loopback import Loopback
from tests.support.needs import tool
from tests.support.processes import DEPUTE, Process
from tests.support.scripted import chunk, scripted, status, task
from tests.support.served import eventually, message
from tests.support.signed_requests import who_agent
from tests.support.signing import key, public, saved

TOKEN = "operator-token-01"
guarded = Agent("Guarded", "Knows its callers", auth=Bearer({"alice-token": Caller("alice")}))


@guarded.skill
async def shout(text: str) -> str:
    return text.upper()


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.test", "origin": "http://rebound.test", "sec-fetch-site": "same-origin"},
        {"origin": "http://localhost:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"x-depute-console": ""},
        {"x-forwarded-for": "192.0.2.1"},
    ],
)
async def test_other_sites_and_proxies_are_refused_however_open_the_agent_is(serve, ask, headers):
    url = f"{(await serve(demo, allow_anonymous=True, cors_origin='*')).url}/console"
    assert (await ask(url, "tasks", headers))["status"] == 403
    assert (await ask(url, "tasks", contextId="5f0c2a1e-7b3d-4c69-9e84-d1a6b2f7c305"))[
        "result"
    ] == [{"tasks": [], "total": 0, "next": ""}]


async def test_with_a_token_it_is_needed_from_anywhere_and_is_no_callers_credential(serve, ask):
    url = f"{(await serve(guarded, console_token=TOKEN)).url}/console"
    for headers in ({}, {"authorization": "Bearer alice-token"}):
        assert (await ask(url, "tasks", headers))["status"] == 401
    afar = {"authorization": f"Bearer {TOKEN}", "host": "agent.test", "via": "1.1 proxy"}
    assert (await ask(url, "tasks", afar))["result"]
    sent = await ask(url, "send", afar, message=message("hi"))
    assert sent["error"][0]["kind"] == "UnauthenticatedError"


async def test_only_its_own_files_are_served_and_it_can_be_turned_off(serve):
    served, shut = await serve(demo), await serve(demo, store="memory", no_console=True)
    for url, expected in [
        (f"{served.url}/console/", 200),
        (f"{served.url}/console/static/app.js", 200),
        (f"{served.url}/console/static/..%2Fsite.py", 404),
        (f"{shut.url}/console", 404),
    ]:
        async with served.http.get(url) as reply:
            assert reply.status == expected, url


def test_an_agent_does_not_load_the_console_until_it_is_used():
    program = (
        "import sys; from depute.cli.demo_agent import agent; agent.app();"
        "print([name for name in sys.modules if 'server.console' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


async def test_mounted_agents_that_share_a_store_show_only_their_own_tasks(tmp_path, ask):
    store, server = f"sqlite:///{tmp_path}/depute.db", Loopback()
    other = guarded.app(store=store, console_token=TOKEN)
    fleet = MultiAgentApp({"/a": demo.app(store=store), "/b": other})
    async with server.serving(fleet):
        mine, theirs = f"{server.url}/a/console", f"{server.url}/b/console"
        made = (await ask(mine, "send", message=message("hi")))["event"][0]["Task"]["id"]
        assert (await ask(mine, "task", taskId=made))["result"][0]["skill"] == "echo"
        operator = {"authorization": f"Bearer {TOKEN}"}
        assert (await ask(theirs, "tasks", operator))["result"][0]["total"] == 0
        for action in ("task", "stop", "resend"):
            reply = await ask(theirs, action, operator, taskId=made)
            assert reply["error"][0]["kind"] == "TaskNotFoundError"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
async def test_frames_are_valid_and_their_curl_works_without_holding_the_secret(
    serve, ask, binding, version
):
    tool("curl")
    url = f"{(await serve(guarded, grpc_port=0)).url}/console"
    chosen = {"binding": binding, "version": version, "login": {"token": "alice-token"}}
    sent = await ask(url, "send", message=message("it's $(me)"), **chosen)
    assert "alice-token" not in sent["text"]
    frames = sent["frame"] + (await ask(url, "cancel", taskId="none", **chosen))["frame"]
    assert {(each["interface"], *each["problems"]) for each in frames} == {
        (f"{binding} {version}",)
    }
    assert [each["isError"] for each in frames] == [False] * (len(frames) - 1) + [True]
    shell = await asyncio.create_subprocess_shell(
        frames[0]["curl"],
        env={"PATH": os.environ["PATH"], "AGENT_TOKEN": "alice-token"},
        stdout=subprocess.PIPE,
    )
    assert b"IT'S $(ME)" in (await shell.communicate())[0]


async def test_faulty_frames_are_named_and_an_echoed_secret_is_hidden(console, ask):
    nameless = chunk("x")
    nameless["artifactUpdate"]["artifact"]["artifactId"] = ""
    events = [{"task": task("WORKING", context_id="c")}, nameless, status("WORKING")]
    async with scripted() as other:
        refusal = {"error": {"code": "bad", "message": "No: command-secret"}}
        other.on("SendStreamingMessage", [*events, refusal])
        url = await console("-a", other.url, "--bearer", "command-secret")
        sent = await ask(url, "send", message=message("hi"))
    assert [each["problems"] for each in sent["frame"][1:]] == [
        ["task: Object contains unknown field `context_id`"],
        ["artifactUpdate.artifact.artifactId: This field is required"],
        [],
        ["error: Must be an object with a number `code` and a text `message`"],
    ]
    assert json.loads(sent["frame"][2]["text"]) == {"jsonrpc": "2.0", "id": 1, "result": nameless}
    assert sent["error"][0]["message"] == "No: [secret]"
    assert "command-secret" not in sent["text"]


async def test_a_signature_counts_only_by_a_key_that_is_trusted(serve, console, ask, tmp_path):
    key, other = ECKey.generate_key("P-256"), ECKey.generate_key("P-256")
    (tmp_path / "key.pem").write_bytes(key.as_pem(private=True))
    (tmp_path / "other.pem").write_bytes(other.as_pem())
    async with scripted() as issuer:
        served = await serve(demo, signing_key=str(tmp_path / "key.pem"), url=issuer.url)
        async with served.http.get(f"{served.url}/.well-known/jwks.json") as reply:
            issuer.on("/.well-known/jwks.json", await reply.json())
        remote = await asyncio.gather(
            console("-a", served.url), console("-a", served.url, "--jwks", "other.pem")
        )
        cards = [
            (await ask(url, "card"))["result"][0] for url in (f"{served.url}/console", *remote)
        ]
    assert [each["signature"]["state"] for each in cards] == ["trusted", "intact", "invalid"]
    assert cards[0]["signature"]["identity"] == {"level": "self-asserted", "grade": 0}


async def test_a_page_that_hangs_up_lets_go_of_the_agents_stream(serve):
    served = await serve(demo)
    body = {"action": "send", "message": message("count 9999")}
    headers = {"x-depute-console": "1"}
    async with served.http.post(f"{served.url}/console/api", json=body, headers=headers) as reply:
        await reply.content.readline()
        reply.close()

    async def has_let_go():
        async with served.http.get(f"{served.url}/metrics") as metrics:
            return "HUNG_UP" in (await metrics.text()).upper()

    await eventually(has_let_go)


async def test_the_command_ends_quietly_on_ctrl_c(serve, tmp_path):
    served = await serve(demo)
    process = Process([*DEPUTE, "console", "-a", served.url], tmp_path, {"HOME": str(tmp_path)})
    try:
        url = (await eventually(lambda: process.output)).split()[1]
        async with served.http.get(url) as reply:
            assert reply.status == 200
        process.signal(signal.SIGINT)
        assert (await process.exit_code(), process.output) == (0, f"Console: {url}\n")
    finally:
        process.kill()


async def test_the_command_signs_with_a_key_that_the_browser_never_gets(
    serve, console, ask, tmp_path
):
    jwk = key()
    served = await serve(who_agent(Signed({"signing-bob": public(jwk)})))
    url = await console("-a", served.url, "--signer-key", saved(jwk, tmp_path / "bob.jwk"))
    sent = await ask(url, "send", message=message("hi"))
    assert sent["error"] == []
    assert "signing-bob" in sent["text"] and jwk["d"] not in sent["text"]
    assert (await ask(url, "tasks"))["result"][0]["total"] == 1
