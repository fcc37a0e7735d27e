"""A client meets what a card asks for with tokens, keys, passwords and certificates."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization

from depute import Client, SetupError, SyncClient, UnauthenticatedError, UnreachableError
from depute.auth import (
    ApiKey,
    Basic,
    Bearer,
    MutualTLS,
    WithCertificate,
    WithClientCredentials,
    WithKey,
    WithPassword,
    WithToken,
)
from tests.support.answering import answering
from tests.support.who_agent import guarded

BINDINGS = ["jsonrpc", "rest", "grpc"]
TOKEN = {"httpAuthSecurityScheme": {"scheme": "Bearer"}}


def key(name, location="header"):
    return {"apiKeySecurityScheme": {"location": location, "name": name}}


@pytest.fixture
async def stranger():
    """An agent that notes what it is sent, and whose card and answers a test sets."""
    it = SimpleNamespace(posts=[], gets=[], card_needs=None, extended=None)

    async def answer(request):
        if request.method == "GET":
            it.gets.append(request.headers)
            if request.headers.get("Authorization") != it.card_needs and it.card_needs:
                raise web.HTTPUnauthorized
            return web.json_response(it.card, headers={"Cache-Control": "no-cache"})
        body = await request.json()
        it.posts.append(SimpleNamespace(headers=request.headers, method=body["method"]))
        result = {"message": {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": "ok"}]}}
        if body["method"] == "GetExtendedAgentCard" and not (result := it.extended):
            raise web.HTTPInternalServerError
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], "result": result})

    def asks(schemes, *requirements):
        listed = [{"schemes": {name: {} for name in each.split()}} for each in requirements]
        it.card |= {"securitySchemes": schemes, "securityRequirements": listed}

    async with answering(answer) as port:
        it.url, it.asks = f"http://127.0.0.1:{port}", asks
        interface = {"url": it.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        it.card = {"name": "Stranger", "version": "1", "supportedInterfaces": [interface]}
        yield it


async def who(url, **options):
    async with Client(url, **options) as remote:
        return (await remote.send("?", skill="who")).text


def secrets_in(headers):
    names = ("Authorization", "X-API-Key", "X-One", "X-Two", "Cookie")
    return {name: headers[name] for name in names if name in headers}


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize(
    ("scheme", "given"),
    [
        (Bearer({"s3cret": "alice"}), "s3cret\n"),
        (Bearer({"s3cret": "alice"}), [WithKey("other"), WithToken("Bearer s3cret")]),
        (ApiKey({"s3cret": "alice"}), "s3cret"),
        (ApiKey({"s3cret": "alice"}, query="key"), (WithToken("other"), WithKey("s3cret"))),
        (ApiKey({"s3cret": "alice"}, cookie="key"), "s3cret"),
        (Basic({"alice": "pä:ss"}), ["other", WithPassword("alice", "pä:ss")]),
    ],
)
async def test_a_credential_goes_where_the_card_asks(serve, binding, scheme, given):
    served = await serve(guarded(scheme), grpc_port=0)
    assert await who(served.url, binding=binding, auth=given) == "alice"


async def test_a_blocking_client_takes_credentials_too(serve):
    served = await serve(guarded(Bearer({"s3cret": "alice"})))

    def call():
        with SyncClient(served.url, auth="s3cret") as remote:
            return remote.send("?").text

    assert await asyncio.to_thread(call) == "alice"


async def test_every_scheme_of_one_requirement_is_met_and_nothing_else_is_sent(stranger):
    schemes = {"t": TOKEN, "1": key("X-One"), "2": key("X-Two"), "c": {"mtlsSecurityScheme": {}}}
    stranger.asks(schemes, "", "t c", "1 2", "t")
    await who(stranger.url, auth=[WithToken("t"), WithKey("two", "x-two"), WithKey("one")])
    assert secrets_in(stranger.posts[0].headers) == {"X-One": "one", "X-Two": "two"}
    assert secrets_in(stranger.gets[0]) == {}


async def test_a_card_that_declares_nothing_gets_the_first_credential(stranger):
    await who(stranger.url, auth=[WithKey("one"), "two"])
    assert secrets_in(stranger.posts[0].headers) == {"X-API-Key": "one"}


async def test_a_card_that_is_itself_guarded_is_asked_for_again_with_the_credential(stranger):
    stranger.card_needs = "Bearer s3cret"
    assert await who(stranger.url, auth="s3cret") == "ok"
    with pytest.raises(UnauthenticatedError):
        await who(stranger.url, auth="wrong")


async def test_without_a_fitting_credential_the_error_says_what_the_card_asks_for(serve):
    scheme = Basic({"a": "b"}) | (ApiKey({"k": "a"}) & Bearer({"t": "a"}))
    served = await serve(guarded(scheme))
    with pytest.raises(UnauthenticatedError) as raised:
        await who(served.url, auth=WithToken("t"))
    for words in ("a user and password; or ", "an API key in 'X-API-Key'", "a bearer token"):
        assert words in str(raised.value)


async def test_credentials_do_not_follow_a_card_to_another_origin(serve, stranger):
    served = await serve(guarded(Bearer({"s3cret": "alice"})))
    stranger.card["supportedInterfaces"][0]["url"] = served.url
    with pytest.raises(UnauthenticatedError, match="were not sent"):
        await who(stranger.url, auth="s3cret")
    assert await who(stranger.url, auth="s3cret", trusted=served.url) == "alice"


async def test_a_client_secret_goes_to_the_named_issuer_whatever_the_card_says(stranger, provider):
    flow = {"clientCredentials": {"tokenUrl": f"{stranger.url}/token", "scopes": {}}}
    declared = {"flows": flow, "oauth2MetadataUrl": f"{stranger.url}/.well-known/x"}
    stranger.asks({"o": {"oauth2SecurityScheme": declared}}, "o")
    registration = provider.client_id, provider.client_secret
    await who(stranger.url, auth=WithClientCredentials(*registration, issuer=provider.issuer))
    (post,) = stranger.posts
    assert post.headers["Authorization"] == f"Bearer {provider.issued[0].access}"


@pytest.mark.parametrize("binding", BINDINGS)
async def test_a_certificate_and_a_key_meet_a_requirement_of_both(serve, authority, binding):
    scheme = MutualTLS() & ApiKey({"k": "alice"})
    served = await serve(guarded(scheme), grpc_port=0, **authority.settings())
    options = {"binding": binding, "verify": authority.ca, "retries": 0}
    own = WithCertificate(*authority.client("alice"))
    assert "alice" in await who(served.url, auth=["k", own], **options)
    with pytest.raises((UnauthenticatedError, UnreachableError), match="client certificate"):
        await who(served.url, auth="k", **options)


@pytest.mark.parametrize("binding", ["jsonrpc", "grpc"])
async def test_one_file_may_hold_the_certificate_and_its_encrypted_key(serve, authority, binding):
    served = await serve(guarded(MutualTLS()), grpc_port=0, **authority.settings())
    certificate, key_file = authority.client("alice")
    encrypted = serialization.load_pem_private_key(key_file.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"open"),
    )
    key_file.write_bytes(
        b"\xef\xbb\xbf" + (encrypted + certificate.read_bytes()).replace(b"\n", b"\r\n")
    )
    own = WithCertificate(key_file, password="open")
    assert "alice" in await who(served.url, auth=own, binding=binding, verify=authority.ca)
    with pytest.raises(SetupError, match="is encrypted; give its password"):
        Client(served.url, auth=WithCertificate(key_file))


async def test_a_certificate_is_not_shown_to_another_origin(serve, authority, stranger):
    served = await serve(guarded(MutualTLS()), **authority.settings())
    stranger.card["supportedInterfaces"][0]["url"] = served.url
    options = {"auth": WithCertificate(*authority.client("alice")), "verify": authority.ca}
    with pytest.raises(UnauthenticatedError, match="were not sent"):
        await who(stranger.url, **options)
    assert "alice" in await who(stranger.url, trusted=served.url, **options)


def test_a_mistake_in_the_credentials_is_named_without_the_secret(authority):
    one, other = authority.client("one"), authority.client("other")
    mistakes = {
        "is empty": "",
        "cannot stand in a header": "s3cret\nmore",
        "not Bearer": Bearer({"s3cret": "a"}),
        "no colon": WithPassword("a:b", "s3cret"),
        "https address": WithClientCredentials("a", "s3cret", issuer="http://id.example"),
        "holds no PEM private key": WithCertificate(one.cert),
        "holds no PEM certificate": WithCertificate(one.key, one.cert),
        "is not that of": WithCertificate(one.cert, other.key),
        "not contents": WithCertificate(one.cert, one.key.read_text()),
        "Cannot read": WithCertificate("absent.pem"),
    }
    for sentence, given in mistakes.items():
        with pytest.raises(SetupError, match=sentence) as raised:
            Client("localhost", auth=given)
        assert "s3cret" not in str(raised.value) and "BEGIN" not in str(raised.value)
        assert isinstance(given, str) or "s3cret" not in repr(given)


@pytest.mark.parametrize("binding", BINDINGS)
async def test_the_extended_card_is_swapped_in_once_authenticated(serve, binding):
    served = await serve(guarded(Bearer({"t": "alice"}), more_skills=True), grpc_port=0)
    async with Client(served.url, binding=binding, auth="t") as remote:
        assert "hidden" not in [each.id for each in (await remote.card()).skills]
        await remote.send("?", skill="who")
        assert "hidden" in [each.id for each in (await remote.card()).skills]
        assert (await remote.send("?", skill="hidden")).text == "found"


async def test_a_broken_extended_card_fails_no_call_and_is_not_asked_for_each_time(stranger):
    stranger.card["capabilities"] = {"extendedAgentCard": True}
    async with Client(stranger.url, auth="t") as remote:
        assert (await remote.send("?", skill="unlisted")).text == "ok"
        assert (await remote.card()).name == "Stranger"
    assert [each.method for each in stranger.posts] == ["GetExtendedAgentCard", "SendMessage"]


async def test_the_extended_card_is_fetched_once_and_again_when_the_public_one_changes(stranger):
    stranger.card["capabilities"] = {"extendedAgentCard": True}
    stranger.extended = stranger.card | {"name": "First"}
    async with Client(stranger.url, auth="t") as remote:
        await remote.send("?")
        assert [each.method for each in stranger.posts] == ["SendMessage"]
        assert (await remote.card()).name == "First"
        stranger.extended["name"] = "Second"
        assert (await remote.card()).name == "First"
        stranger.card["version"] = "2"
        assert (await remote.card()).name == "Second"
