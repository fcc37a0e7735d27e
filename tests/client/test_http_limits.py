"""The client against aiohttp's limits, and the duties that A2A and OAuth give a client."""

import time

import aiohttp
import pytest
from aiohttp import web

from depute import Client, UnreachableError
from depute.auth import WithClientCredentials, oauth
from depute.net import connector
from tests.support import constants
from tests.support.scripted import CARD_PATH, response, task

DONE = {"task": task("COMPLETED", "done")}
METADATA = "/.well-known/openid-configuration"


async def test_the_card_is_asked_for_with_a_version(other):
    other.on("SendMessage", DONE)
    other.on(CARD_PATH, other.card(streaming=False))
    async with Client(other.url) as remote:
        await remote.send("hi")
    assert other.asked(CARD_PATH)[0][0].headers.get("A2A-Version") == "1.0"


async def test_a_chosen_tenant_is_sent_to_the_interface_that_declares_it(other):
    usual = {"protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    interfaces = [
        {"url": f"{other.url}/east", "tenant": "east", **usual},
        {"url": f"{other.url}/rpc", "tenant": "west", **usual},
    ]
    other.on(CARD_PATH, other.card(supportedInterfaces=interfaces))
    other.on("GetTask", task("COMPLETED"))
    async with Client(other.url, tenant="west") as remote:
        await remote.get("t")
    assert other.asked("GetTask")[0][1]["params"]["tenant"] == "west"


async def test_a_reply_may_have_a_long_header(other):
    async def reply(_):
        body = {"jsonrpc": "2.0", "id": 1, "result": task("COMPLETED", "done")}
        return web.json_response(body, headers={"Content-Security-Policy": "a" * 20_000})

    other.on("GetTask", reply)
    async with Client(other.url, retries=0) as remote:
        assert (await remote.get("t")).text == "done"


async def test_a_send_avoids_a_connection_that_its_server_may_have_closed(other, monkeypatch):
    assert connector.IDLE_SECONDS < 5
    monkeypatch.setattr(constants.CONNECTION_IDLE_SECONDS, 0.05)
    transports = []

    async def reply(request):
        transports.append(request.transport)
        return web.json_response({"jsonrpc": "2.0", "id": 1, "result": DONE})

    other.on(CARD_PATH, other.card(streaming=False))
    other.on("SendMessage", reply)
    async with Client(other.url) as remote:
        await remote.send("first")
        # As when a program waits in `input()`: the loop has no turn in which to see the close.
        transports[0].close()
        time.sleep(0.1)
        assert (await remote.send("second")).text == "done"


@pytest.mark.parametrize("path", [METADATA, "/token"])
@pytest.mark.parametrize("status", [429, 503])
async def test_a_provider_that_is_busy_is_asked_again(other, path, status):
    other.on(METADATA, {"issuer": other.url, "token_endpoint": f"{other.url}/token"})
    other.on(path, response(status=status, text='{"error":"too_many_requests"}'))
    login = WithClientCredentials("id", client_secret="secret", issuer=other.url)
    async with Client(other.url, auth=login, retries=1) as remote:
        with pytest.raises(UnreachableError, match=str(status)):
            await remote.get("t")
    assert len(other.asked(path)) > 1


async def test_a_redirect_must_name_the_issuer_if_that_has_promised_to(other):
    promise = {"authorization_response_iss_parameter_supported": True}
    other.on(METADATA, {"issuer": other.url, **promise})
    async with aiohttp.ClientSession() as session:
        provider = await oauth.discover(session, other.url)
    query = {"state": "s", "code": "c"}
    assert oauth.code_in(query | {"iss": other.url}, "s", provider) == "c"
    with pytest.raises(oauth.OAuthError, match="issuer"):
        oauth.code_in(query, "s", provider)
