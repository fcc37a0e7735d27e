import codecs
import time

import grpc
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from yarl import URL

from depute import Client, SetupError, UnauthenticatedError
from depute.auth import Bearer, Caller, Signed
from depute.protocol.requests import ListTasksRequest
from depute.protocol.wires import wires
from depute.registry import Registry, RegistryServer
from depute.trust import Signer
from depute.trust.requests import verification
from tests.support import constants, registries
from tests.support.proxy import CuttingProxy
from tests.support.signed_requests import refusal, served, sign, unsigned, who_agent
from tests.support.signing import key, public

ALICE, BOB, STRANGER = key("Ed25519"), key("ES256", kid="bob-1"), key()
CAROL = key()
TABLE = {
    "alice": public(ALICE),
    "bob": public(BOB),
    Caller("carol", tenants=("a", "b")): public(CAROL),
}
AGENT = who_agent(Signed(TABLE))
SEND = "/message:send"
PUBLIC = "https://agents.example/who"


@pytest.fixture
async def server():
    async with served(AGENT, grpc_port=0) as server:
        yield server


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_client_signs_every_operation(server, binding, version):
    options = {"binding": binding, "protocol_version": version}
    for name, jwk in (("alice", ALICE), ("bob", BOB)):
        async with Client(server.url, signer=Signer(jwk), **options) as remote:
            task = await remote.send("hello")
            assert (await remote.get(task, history_length=1)).text == name
            assert [each async for each in remote.stream("again")]
    async with Client(server.url, **options) as remote:
        with pytest.raises(UnauthenticatedError, match=r"not signed.*asks for a signed request"):
            await remote.send("hello")
    async with Client(server.url, signer=Signer(STRANGER), **options) as remote:
        with pytest.raises(UnauthenticatedError, match="is not known here"):
            await remote.send("hello")


async def test_a_changed_body_is_refused_and_does_not_use_the_nonce_up(server):
    request = sign(unsigned(server.url + SEND, tenant="a"), CAROL)
    body = request.body
    for changed in (
        body.replace(b"hello", b"howdy"),
        body.replace(b'"tenant": "a"', b'"tenant": "b"'),
        codecs.BOM_UTF8 + body,
    ):
        request.body = changed
        assert "Content-Digest does not match" in await refusal(request)
    request.body = body
    assert await request.to() == (200, "carol")


async def test_a_body_that_was_signed_with_its_bom_is_taken(server):
    request = unsigned(server.url + SEND)
    request.body = codecs.BOM_UTF8 + request.body
    assert await sign(request, ALICE).to() == (200, "alice")


async def test_a_changed_path_tenant_query_method_or_header_is_refused(server):
    request = sign(unsigned(f"{server.url}/a{SEND}"), CAROL)
    for path in ("/a/message:stream", f"/b{SEND}", SEND):
        assert "signature does not match" in await refusal(request, server.url + path)
    assert "must also cover @query" in await refusal(request, f"{request.url}?tenant=b")
    assert await request.to() == (200, "carol")

    listing = sign(unsigned(f"{server.url}/tasks?pageSize=1", "GET"), ALICE)
    assert "signature does not match" in await refusal(listing, listing.url + "0")
    listing.method = "DELETE"
    assert "signature does not match" in await refusal(listing)
    listing.method, listing.headers["a2a-version"] = "GET", "0.3"
    assert "signature does not match" in await refusal(listing)
    listing.headers |= {"a2a-version": "1.0", "a2a-authority": "added"}
    assert "must also cover a2a-authority" in await refusal(listing)


@pytest.mark.every_store(restarts=True)
async def test_a_replay_is_refused_also_on_another_replica_and_after_a_restart(tmp_path):
    settings = {"store": f"sqlite:///{tmp_path}/agent.db", "url": PUBLIC, "secret_key": "ab" * 32}
    request = sign(unsigned(PUBLIC + SEND), ALICE)
    async with served(AGENT, **settings) as one, served(AGENT, **settings) as other:
        assert await request.to(one.url + SEND) == (200, "alice")
        assert "is a replay" in await refusal(request, one.url + SEND)
        assert "is a replay" in await refusal(request, other.url + SEND)
    async with served(AGENT, **settings) as again:
        assert "is a replay" in await refusal(request, again.url + SEND)
        assert await sign(request, ALICE).to(again.url + SEND) == (200, "alice")


async def test_a_nonce_belongs_to_its_key(server, monkeypatch):
    monkeypatch.setattr("secrets.token_urlsafe", lambda size: "same")
    assert await sign(unsigned(server.url + SEND), ALICE).to() == (200, "alice")
    assert await sign(unsigned(server.url + SEND), BOB).to() == (200, "bob")
    assert "is a replay" in await refusal(sign(unsigned(server.url + SEND), BOB))


async def test_two_signatures_are_not_two_requests(server):
    request = sign(unsigned(server.url + SEND), ALICE)
    first, second = request.headers.copy(), sign(request, BOB).headers.copy()
    for name in ("signature", "signature-input"):
        request.headers[name] = f"{first[name]}, other{second[name].removeprefix('a2a')}"
    assert await request.to() == (200, "alice")
    request.headers = second
    assert "is a replay" in await refusal(request)


@pytest.mark.parametrize(("shift", "why"), [(-400, "is stale"), (200, "is from the future")])
async def test_a_wrong_time_is_refused(server, monkeypatch, shift, why):
    then = time.time() + shift
    with monkeypatch.context() as patched:
        patched.setattr("time.time", lambda: then)
        request = sign(unsigned(server.url + SEND), ALICE)
    assert why in await refusal(request)


async def test_a_body_that_arrives_after_the_signature_has_aged_is_refused(server, monkeypatch):
    check = verification.check_digest

    def late(*arguments):
        monkeypatch.setattr(constants.SIGNATURE_MAX_AGE_SECONDS, -1)
        check(*arguments)

    monkeypatch.setattr(verification, "check_digest", late)
    assert "is stale" in await refusal(sign(unsigned(server.url + SEND), ALICE))


async def test_an_expired_key_is_refused():
    async with served(who_agent(Signed({"alice": public(ALICE | {"exp": 5})}))) as server:
        assert "expired at 1970" in await refusal(sign(unsigned(server.url + SEND), ALICE))


@pytest.mark.parametrize(
    ("header", "old", "new", "why"),
    [
        ("signature-input", "(", "((", "not a structured dictionary"),
        ("signature-input", '"@method"', "method", "not a list of quoted names"),
        ("signature-input", '"@authority" ', "", "must also cover @authority"),
        ("signature-input", '"@method"', '"@method" "@method"', "a component twice"),
        ("signature-input", '"@method"', '"@method" "date"', "the request does not have"),
        ("signature-input", '"@method"', '"@method" "date";sf', "unsupported parameter"),
        ("signature-input", "nonce=", "once=", "has no `nonce`"),
        ("signature-input", "keyid=", "id=", "has no `keyid`"),
        ("signature-input", "created=", "created=9999", "needs `created`"),
        ("signature-input", "created=", "expires=1;created=", "expired at"),
        ("signature-input", "ed25519", "hmac-sha256", "is refused"),
        ("signature-input", "ed25519", "ecdsa-p256-sha256", "does not match"),
        ("signature-input", "a2a=", "b=(),c=(),d=(),e=(),a2a=", "more than 4"),
        ("signature-input", "a2a=", "é=", "not a structured dictionary"),
        ("signature", "a2a=", "other=", "no bytes under the label"),
    ],
)
async def test_a_malformed_signature_is_explained(server, header, old, new, why):
    request = sign(unsigned(server.url + SEND), ALICE)
    request.headers[header] = request.headers[header].replace(old, new, 1)
    assert why in await refusal(request)


async def test_a_signature_for_another_agent_is_refused_whatever_the_host_header(server):
    request = sign(unsigned(f"http://other.example{SEND}"), ALICE)
    assert "signature does not match" in await refusal(request, server.url + SEND)
    request.headers |= {"host": "other.example", "x-forwarded-host": "other.example"}
    assert "can say so with --url" in await refusal(request, server.url + SEND)
    async with served(AGENT, url="http://own.example") as named:
        assert "signature does not match" in await refusal(request, named.url + SEND)
    async with served(AGENT, url="http://other.example/beside") as beside:
        assert "signature does not match" in await refusal(request, beside.url + SEND)


async def test_grpc_refuses_another_message_method_or_port_and_a_replay(server):
    known, address = wires("GRPC", "1.0"), f"127.0.0.1:{server.app.grpc_port}"
    method, body = known["ListTasks"].method, known["ListTasks"].write_request(ListTasksRequest())

    def metadata(authority):
        fields = {"a2a-version": "1.0"}
        url = str(URL(f"http://{authority}").with_path(method))
        return tuple((fields | Signer(ALICE).sign("POST", url, fields, body)).items())

    async with grpc.aio.insecure_channel(address) as channel:

        async def refused(method, body, metadata):
            with pytest.raises(grpc.aio.AioRpcError) as caught:
                await channel.unary_unary(method)(body, metadata=metadata)
            assert caught.value.code() is grpc.StatusCode.UNAUTHENTICATED
            return caught.value.details()

        good, other = metadata(address), known["GetTask"].method
        assert "Content-Digest does not match" in await refused(method, b"\n\x01b", good)
        assert "signature does not match" in await refused(other, body, good)
        assert "signature does not match" in await refused(method, body, metadata("127.0.0.1:9"))
        await channel.unary_unary(method)(body, metadata=good)
        assert "is a replay" in await refused(method, body, good)


@pytest.mark.parametrize("url", [None, PUBLIC])
async def test_it_works_under_a_mount(url):
    app = AGENT.app(store="memory", url=url)
    host = Starlette(routes=[Mount("/in side", app)])
    host.settings, host.lifespan = app.settings, app.lifespan
    async with registries.serving(host) as base:
        inner = f"{base}/in%20side"
        request = sign(unsigned((url or inner) + SEND), ALICE)
        assert await request.to(inner + SEND) == (200, "alice")


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
async def test_behind_a_proxy_each_retry_has_a_new_nonce(binding):
    budgets = []
    async with (
        CuttingProxy(budget=lambda: budgets.pop() if budgets else None) as proxy,
        served(AGENT, url=proxy.url) as server,
        Client(proxy.url, signer=Signer(CAROL), binding=binding, tenant="a") as remote,
    ):
        proxy.target_port = int(server.url.rpartition(":")[2])
        task = await remote.send("hello")
        for call in (lambda: remote.get(task), lambda: remote.send("again")):
            budgets += [0, 0]
            proxy.cut()
            assert (await call()).text == "carol"
            assert not budgets


async def test_it_combines_with_other_schemes():
    token = Bearer({"secret": "carol"})
    async with served(who_agent(Signed(TABLE) | token)) as either:
        for options, name in (({"signer": Signer(BOB)}, "bob"), ({"auth": "secret"}, "carol")):
            async with Client(either.url, **options) as remote:
                assert (await remote.send("hello")).text == name
    async with served(who_agent(token & Signed(TABLE))) as both:
        async with Client(both.url, signer=Signer(BOB), auth="secret") as remote:
            assert (await remote.send("hello")).text == "carol"
        for options, why in (({"signer": Signer(BOB)}, "token"), ({"token": "secret"}, "signed")):
            async with Client(both.url, **options) as remote:
                with pytest.raises(UnauthenticatedError, match=why):
                    await remote.send("hello")


async def test_a_signature_that_two_alternatives_check_is_no_replay_of_itself():
    auth = (Signed(TABLE) & Bearer({"secret": "carol"})) | Signed({"alice": public(ALICE)})
    async with served(who_agent(auth)) as server:
        request = sign(unsigned(server.url + SEND), ALICE)
        assert await request.to() == (200, "alice")
        assert "is a replay" in await refusal(request)


async def test_the_official_sdk_reads_the_card():
    import httpx
    from a2a.client import A2ACardResolver

    agent = who_agent(Signed(TABLE, agent_signature=True))
    async with served(agent) as server, httpx.AsyncClient() as http:
        card = await A2ACardResolver(http, server.url).get_agent_card()
    assert card.security_schemes["signature"].http_auth_security_scheme.scheme == "Signature"
    assert card.security_schemes["agentTrust"].api_key_security_scheme.name == "Agent-Signature"


async def test_it_guards_a_registry():
    async with registries.registry(RegistryServer(model=None, auth=Signed(TABLE))) as it:
        with pytest.raises(UnauthenticatedError, match="not signed"):
            await it.client.find("weather")
        async with Registry(it.url, signer=Signer(ALICE)) as registry:
            added = await registry.add(registries.card("Weather", "Forecasts the weather"))
            assert [each.name for each in await registry.find("weather")] == ["Weather"]
            await registry.remove(added)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: Signed({}), "takes a table"),
        (lambda: Signed({"a": public(ALICE), "b": public(ALICE)}), "have the same key"),
        (lambda: Signed({"a": "https://a.example/jwks.json"}), "takes a Trust"),
        (lambda: Signed({"a": None}), "a file, a JWK Set or PEM"),
        (lambda: Signer(public(ALICE)), "needs a private key"),
        (lambda: Signer(ALICE, card="http://a.example"), "https address"),
        (lambda: Client("localhost:9", signer="key.jwk"), r"takes a depute\.trust\.Signer"),
    ],
)
def test_a_mistake_in_the_set_up_is_named(make, why):
    with pytest.raises(SetupError, match=why):
        make()
