"""The command: its output, its status, and what it promises."""

import asyncio
from xml.etree import ElementTree

import pytest

from tests.conformance.tampering import tampered
from tests.support.terminal import Shell

KEY = "AKIA" + "Q7" * 8


@pytest.fixture
def depute(tmp_path):
    return Shell(tmp_path)


async def untouched(x):
    pass


async def hostile(x):
    await x.forward()
    if x.method == "card":
        x.replies[0] |= {"name": f"<a>\x1b[2J\uffff {KEY}", KEY: 1}
    elif x.method == "NoSuchMethod":
        x.replies[0]["error"] |= {"code": 1, "message": f"\x00 {x.headers.get('authorization')}"}


async def test_a_sound_agent_passes_after_a_notice(depute):
    async with tampered(untouched) as url:
        done = await depute("conformance", "-a", url, "--strict", "--patience", 20)
    assert done.status == 0
    assert "makes about" in done.err
    assert done.out.splitlines()[-1].startswith("0 failed, 0 warnings")


async def test_read_only_sends_no_message(depute):
    bodies = []

    async def watch(x):
        bodies.append(x.body)

    async with tampered(watch) as url:
        done = await depute("conformance", "-a", url, "--read-only", "-o", "json")
    assert (done.status, done.err, done.json["tasksMade"]) == (0, "", 0)
    assert b"messageId" not in b"".join(bodies)
    assert {r["outcome"] for r in done.json["results"] if r["check"] == "task.get"} == {"skipped"}


@pytest.mark.parametrize("output", ["text", "json", "junit"])
async def test_a_failure_is_shown_without_secrets_or_controls(depute, output):
    async with tampered(hostile) as url:
        words = ("-a", url, "--read-only", "-o", output, "--bearer", "hush-hush-hush")
        done = await depute("conformance", *words)
    assert done.status == 1
    assert "errors.method" in done.out
    assert "an AWS access key" in done.out
    assert not any(each in done.out + done.err for each in (KEY, "hush", "\x1b", "\x00"))
    if output == "junit":
        root = ElementTree.fromstring(done.out.encode())
        new, old = root.iter("failure")
        assert root.get("failures") == "2"
        assert "A2A 1.0, section 9.5" in new.text
        assert "A2A 0.3, section 8.1" in old.text


async def test_a_card_that_cannot_be_read_is_a_finding(depute):
    (depute.folder / "card.json").write_text('{"name": "No address"}')
    done = await depute("conformance", "-a", "card.json", "-o", "json")
    assert (done.status, done.json["summary"]["failed"]) == (1, 1)


async def test_checking_no_interface_is_no_success(depute):
    async with tampered(untouched) as url:
        assert (await depute("conformance", "-a", url, "--transport", "grpc")).status == 3


async def test_a_card_that_never_comes_is_given_up(depute):
    async with tampered(lambda x: asyncio.Event().wait()) as url:
        done = await depute("conformance", "-a", url, "--patience", 0.2)
    assert done.status == 5
    assert "--patience" in done.err
