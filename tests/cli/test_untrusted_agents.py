"""What an agent sends stays text and stays in its folder, and secrets stay secret."""

import re
import ssl

import pytest
from aiohttp import web

from tests.support.file_server import file_server
from tests.support.needs import tool

UNRULY = "a\x1b]0;title\x07\x9b2J\x7f\r\u202egnp\u2066\u2028\x08z"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
TOKEN, KEY, HEADER = "tok-" + "4f9a" * 40, "key/77+secret", "hdr-secret-1"


def task_with(*parts, name="", id="t"):
    artifact = {"artifactId": "a", "name": name, "parts": list(parts)}
    status = {"state": "TASK_STATE_COMPLETED"}
    return {"id": id, "contextId": id, "status": status, "artifacts": [artifact]}


@pytest.mark.parametrize("output", ["text", "json"])
async def test_no_control_character_reaches_the_terminal(depute, stranger, output):
    parts = {"text": UNRULY}, {"data": {UNRULY: UNRULY}}, {"raw": "", "filename": UNRULY}
    task = task_with(*parts, name=UNRULY + "\nState: FAILED", id=UNRULY)
    stranger.card["name"] = stranger.card["skills"][0]["description"] = UNRULY
    stranger.reply = {"result": task}
    flags = ("-o", output, "--verbose", "--debug")
    got = await depute("task", "get", "t", *flags)
    card = await depute("card", "get", *flags)
    stranger.reply = {"error": {"code": -32001, "message": UNRULY}}
    refused = await depute("task", "get", "t", *flags)
    for done in (got, card, refused):
        assert "title" in done.out + done.err
        assert not CONTROL.findall(done.out + done.err)
    if output == "json":
        assert got.json["artifacts"] == task["artifacts"]
    else:
        assert got.fields("State") == ["COMPLETED"]


async def test_downloads_stay_in_the_folder_and_overwrite_nothing(depute, stranger):
    out, outside = depute.folder / "out", depute.folder / "outside"
    out.mkdir()
    outside.write_text("mine")
    (out / "link").symlink_to(outside)
    (out / "dangling").symlink_to(depute.folder / "absent")
    names = ["../up", str(outside), "..\\back", "..", ".env", "link", "dangling", *["é" * 300] * 2]
    files = [{"raw": "YWJj", "filename": name} for name in names]
    stranger.reply = {"result": task_with(*files, {"text": "hi"}, {"data": [1]}, name="../notes")}
    done = await depute("task", "download", "t", "--dir", "out")
    assert (done.status, len(done.fields("Saved"))) == (0, 11)
    assert sorted(each.name for each in depute.folder.iterdir()) == ["out", "outside"]
    assert outside.read_text() == "mine"
    for name in ("up", "outside", "back", "file", "env", "link-2", "dangling-2"):
        assert (out / name).read_bytes() == b"abc"
    assert (out / "notes.txt").read_text() == "hi"
    assert (out / "notes.json").read_text() == "[\n  1\n]\n"


async def test_a_url_passes_the_guard_and_its_failure_costs_no_other_file(depute, stranger):
    async with file_server("127.0.0.2") as elsewhere:
        parts = {"url": f"{elsewhere.url}/notes.txt"}, {"raw": "YWJj", "filename": "b"}
        stranger.reply = {"result": task_with(*parts)}
        refused = await depute("task", "download", "t")
        assert (refused.status, [each.name for each in depute.folder.iterdir()]) == (1, ["b"])
        assert "notes.txt was not saved" in refused.err
        assert not elsewhere.requests
        done = await depute("task", "download", "t", "--allow-outbound", "127.0.0.2", "-o", "json")
    assert (done.json["id"], (depute.folder / "notes.txt").read_bytes()) == ("t", b"notes")


@pytest.mark.parametrize("output", ["text", "json"])
async def test_credentials_reach_the_agent_and_no_output_even_if_echoed(depute, stranger, output):
    scheme = {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}
    stranger.card["securitySchemes"] = {"key": scheme}
    stranger.reply = {"error": {"code": -32602, "message": f"Bad {KEY} {HEADER} {TOKEN[:60]}"}}
    flags = ("--api-key", KEY, "--svc-param", f"x-own: Custom {HEADER}", "--debug", "-o", output)
    runs = [
        await depute("send", "x", *flags, A2ACLI_BEARER=TOKEN),
        await depute("config", "show", *flags, "-a", f"me:{HEADER}@a.test/?k={KEY}"),
        await depute("send", "x", *flags, "--bearer", f"{TOKEN}\né"),
        await depute("card", "get", "-o", output, "--svc-param", "Authorization:", TOKEN),
    ]
    (headers,) = [each.headers for each in stranger.requests]
    sent = [headers[name] for name in ("authorization", "x-key", "x-own")]
    assert sent == [f"Bearer {TOKEN}", KEY, f"Custom {HEADER}"]
    assert [done.status for done in runs] == [1, 0, 2, 2]
    assert "Bad *** *** ***" in runs[0].out + runs[0].err
    for done in runs:
        assert not re.findall("4f9a|secret", done.out + done.err)


async def test_a_certificate_is_verified_unless_insecure_says_no_and_that_warns(depute, stranger):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out certificate"
    await depute.run(tool("openssl"), *request.split())
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(depute.folder / "certificate", depute.folder / "key")
    await web.TCPSite(stranger.runner, "127.0.0.1", 0, ssl_context=tls).start()
    words = ("card", "get", "-a", f"https://127.0.0.1:{stranger.runner.addresses[1][1]}")
    assert (await depute(*words)).status == 3
    done = await depute(*words, "--insecure", A2ACLI_BEARER=TOKEN)
    assert done.fields("Name") == ["Stranger"]
    assert "NOT verified, and anyone on the way can take your credentials" in done.err
