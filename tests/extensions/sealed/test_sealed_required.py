"""Nothing goes in clear text to an agent whose card requires sealing."""

import mcp
import pytest

from depute import (
    Client,
    Context,
    DelegationError,
    ExtensionSupportRequiredError,
    SyncClient,
    UnreachableError,
)
from depute.auth import Bearer, WithClientCredentials
from depute.testing import connect
from tests.support.processes import DEPUTE
from tests.support.sealing import TRUST, found_in, vault
from tests.support.skills import agent_of
from tests.support.terminal import Shell

TEXT = "the combination is 7-21-4"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_client_that_does_not_seal_sends_nothing(behind_proxy, proxy, version):
    await behind_proxy(vault(), grpc_port=0)
    for binding in ("jsonrpc", "rest", "grpc"):
        async with Client(proxy.url, binding=binding, protocol_version=version) as clear:
            stream, hook = anext(clear.stream(TEXT)), clear.create_push_config("id", TEXT)
            for attempt in (clear.send(TEXT), clear.get(TEXT), stream, hook):
                with pytest.raises(ExtensionSupportRequiredError, match="nothing was sent"):
                    await attempt
    assert not found_in(proxy.heard, [TEXT])


async def test_nor_does_a_sync_client_or_a_delegation(behind_proxy, proxy):
    await behind_proxy(vault())

    def send() -> None:
        with SyncClient(proxy.url) as clear, pytest.raises(ExtensionSupportRequiredError):
            clear.send(TEXT)

    async def forward(text: str, ctx: Context) -> str:
        await ctx.step("send", send)
        with pytest.raises(DelegationError) as raised:
            await ctx.delegate("vault", proxy.url, text)
        return str(raised.value)

    async with connect(agent_of(forward)) as remote:
        task = await remote.send(TEXT)
    assert not found_in(proxy.heard, [TEXT])
    assert "Agent(sealed=Trust(...))" in task.text


async def test_nor_does_a_command(behind_proxy, proxy, tmp_path):
    await behind_proxy(vault())
    depute = Shell(tmp_path)
    sent = await depute("send", "-a", proxy.url, TEXT)
    checked = await depute("conformance", "-a", proxy.url, "--text", TEXT)
    bridge = mcp.StdioServerParameters(
        command=DEPUTE[0], args=[*DEPUTE[1:], "mcp", "-a", proxy.url], env=depute.env
    )
    async with mcp.Client(bridge) as client:
        assert (await client.call_tool("echo", {"message": TEXT})).is_error
    assert not found_in(proxy.heard, [TEXT])
    assert "Commands do not seal" in sent.err
    assert checked.status == 3 and "requires sealed" in checked.out


async def test_a_client_learns_from_one_refusal_that_sealing_has_begun(behind_proxy, proxy):
    before = await behind_proxy(vault(sealed="optional"))
    async with Client(proxy.url) as clear:
        assert (await clear.send("hello", skill="echo")).text == "heard hello"
        await before.stop()
        await behind_proxy(vault())
        for text in ("hello", TEXT):
            with pytest.raises(ExtensionSupportRequiredError):
                await clear.send(text, skill="echo")
    assert not found_in(proxy.heard, [TEXT])


async def test_a_refusal_in_clear_text_does_not_run_a_direct_skill_twice(
    behind_gateway, middle, provider
):
    await behind_gateway(agent := vault(auth=Bearer(lambda token: "ada")))
    middle.on_reply = lambda reply: 401
    login = WithClientCredentials(
        provider.client_id, provider.client_secret, issuer=provider.issuer
    )
    options = {"binding": "jsonrpc", "trust": TRUST, "sealed": True, "auth": login}
    async with Client(middle.url, **options) as client:
        with pytest.raises(UnreachableError, match="may have run"):
            await client.send("once", skill="quick")
        with pytest.raises(UnreachableError, match="may have run"):
            await anext(client.stream("streamed", skill="quick"))
    assert agent.runs == ["once", "streamed"]
