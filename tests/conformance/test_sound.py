"""Nothing is found on depute's own agents."""

import pytest

from depute import Agent, AgentExtension
from depute.auth import ApiKey, Basic, Bearer, MutualTLS, WithCertificate, WithPassword
from depute.protocol.model import Part
from depute.testing import connect
from tests.conformance.tampering import checks, findings, report_on, sound
from tests.support.certificates import Authority

SECRET = "a-secret-that-is-long-enough-0123456789"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("count", {"stream.order", "list.paging", "bindings.agree", "task.send-ended"}),
        ("ask", {"task.context", "task.cancel", "stream.subscribe"}),
    ],
)
async def test_every_binding_and_version(text, shown):
    async with connect(sound(), grpc_port=0, allow_outbound=["127.0.0.1"]) as remote:
        report = await report_on(remote.url, text, receive_push=True)
    assert findings(report) == []
    assert len({each.subject for each in report.results}) == 7
    assert checks(report, "passed") >= shown | {"push.configs", "push.delivery"}
    assert report.tasks_made
    assert report.left_open == []


async def test_tasks_that_never_end_are_canceled():
    async with connect(sound()) as remote:
        report = await report_on(remote.url, "wait", {"binding": "JSONRPC"}, answer_timeout=2)
    assert findings(report) == []
    assert "stream.order" in checks(report, "skipped")
    assert report.tasks_made
    assert report.left_open == []


@pytest.mark.parametrize("protocol", ["1.0", "0.3"])
async def test_one_version_alone(protocol):
    async with connect(sound(), grpc_port=0, protocol=[protocol]) as remote:
        assert findings(await report_on(remote.url)) == []


@pytest.mark.parametrize(
    ("auth", "client"),
    [
        (Bearer({SECRET: "ada"}), {"token": SECRET}),
        (ApiKey({SECRET: "ada"}), {"api_key": SECRET}),
        (Basic({"ada": SECRET}), {"auth": WithPassword("ada", SECRET)}),
    ],
)
async def test_with_credentials_and_without(auth, client):
    async with connect(sound(auth=auth), grpc_port=0) as remote:
        known, unknown = await report_on(remote.url, client=client), await report_on(remote.url)
    assert findings(known) == findings(unknown) == []
    assert checks(known, "passed") >= {"security.enforced", "security.verified", "task.get"}
    assert "security.enforced" in checks(unknown, "passed")
    assert not unknown.has_reached_agent


@pytest.mark.parametrize(
    "plan", [{}, {"skill": "add"}, {"skill": "add", "parts": [Part(data={"a": 1, "b": 2})]}]
)
async def test_typed_skills(plan):
    agent = sound()

    @agent.skill
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    async with connect(agent, grpc_port=0) as remote:
        assert findings(await report_on(remote.url, **plan)) == []


async def test_a_direct_skill():
    agent = Agent("Direct", "Answers without a task")

    @agent.skill(direct=True)
    async def echo(text: str) -> str:
        """Echo."""
        return text

    async with connect(agent, grpc_port=0) as remote:
        report = await report_on(remote.url)
    assert findings(report) == []
    assert "task.get" in checks(report, "skipped") - checks(report, "passed")


async def test_a_tenant():
    async with connect(sound(tenants=["acme"]), grpc_port=0) as remote:
        report = await report_on(f"{remote.url}/acme")
    assert findings(report) == []
    assert "bindings.agree" in checks(report, "passed")


async def test_mutual_tls(tmp_path):
    authority = Authority(tmp_path)
    client = {"verify": authority.ca, "auth": WithCertificate(*authority.client("ada"))}
    async with connect(sound(auth=MutualTLS()), grpc_port=0, **authority.settings()) as remote:
        known = await report_on(remote.url, client=client)
        unknown = await report_on(remote.url, client={"verify": authority.ca})
    assert findings(known) == findings(unknown) == []
    assert checks(known, "passed") >= {"security.enforced", "bindings.agree"}


async def test_a_required_extension_and_an_extended_card():
    required = AgentExtension(uri="urn:example:billing", required=True)
    agent = sound(auth=Bearer({SECRET: "ada"}), extensions=[required])

    @agent.skill(public=False)
    async def inner(text: str) -> str:
        """Only for those who have signed in."""
        return text

    async with connect(agent, grpc_port=0) as remote:
        report = await report_on(remote.url, client={"token": SECRET}, skill="obey")
    assert findings(report) == []
    assert checks(report, "passed") >= {
        "extension.required",
        "extended.declared",
        "extended.guarded",
    }
