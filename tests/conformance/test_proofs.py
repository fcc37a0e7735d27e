"""Signatures and OAuth providers are put to the test, and silence is waited for once."""

import asyncio

import pytest

from depute.auth import OAuth2
from depute.testing import connect
from tests.conformance.tampering import checks, findings, report_on, sound, tampered
from tests.support.registries import card
from tests.support.signing import key, public, signed, site


def outcomes(report, check):
    return [each.outcome for each in report.results if each.check == check]


@pytest.mark.parametrize(
    ("change", "is_published", "outcome"),
    [
        ({}, True, "passed"),
        ({"description": "Changed since"}, True, "failed"),
        ({"signatures": [{"protected": "e30", "signature": "AA"}]}, True, "failed"),
        ({}, False, "skipped"),
    ],
)
async def test_a_signature_must_verify(change, is_published, outcome):
    ours = key()
    async with site() as home:
        document = signed(card("Cabs", "Hail taxis", home.url), ours) | change
        home.pages["/.well-known/agent-card.json"] = document
        if is_published:
            home.pages["/.well-known/jwks.json"] = public(ours)
        report = await report_on(home.url, read_only=True)
    assert outcomes(report, "card.signatures") == [outcome]


@pytest.mark.parametrize(("path", "outcome"), [("/token", "passed"), ("/moved", "failed")])
async def test_the_token_endpoint_of_an_oauth_agent(provider, path, outcome):
    auth = OAuth2(provider.issuer, audience=provider.audience, token_url=provider.issuer + path)
    client = {"token": provider.token(), "allow_outbound": "127.0.0.1", "binding": "JSONRPC"}
    async with connect(sound(auth=auth)) as remote:
        report = await report_on(remote.url, client=client)
    assert outcomes(report, "security.provider")[-1] == outcome
    assert [each.check for each in findings(report)] == ["security.provider"] * (path == "/moved")
    assert checks(report, "passed") >= {"security.enforced", "security.verified", "task.get"}
    assert (provider.requests[path], provider.grants) == (1, {})


async def test_a_request_that_got_no_answer_is_not_sent_again():
    ignored = []

    async def ignore(x):
        if x.method == "ListTasks":
            ignored.append(x)
            await asyncio.Event().wait()

    async with tampered(ignore) as url:
        client = {"binding": "JSONRPC", "protocol_version": "1.0"}
        report = await report_on(url, client=client, read_only=True, answer_timeout=1)
    assert checks(report, "failed") == {"list.answers"}
    assert len(ignored) == 1


async def test_what_is_given_a_short_wait_after_a_silence_does_not_fail():
    async def ignore(x):
        if x.method in ("CancelTask", "ListTasks"):
            await asyncio.Event().wait()

    async with tampered(ignore) as url:
        client = {"binding": "JSONRPC", "protocol_version": "1.0"}
        report = await report_on(url, client=client, read_only=True, answer_timeout=2)
    assert checks(report, "failed") == {"errors.cancel-unknown"}
    assert outcomes(report, "list.answers") == ["skipped"]
