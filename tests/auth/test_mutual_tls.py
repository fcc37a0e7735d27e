"""TLS and client certificates: on HTTP, on gRPC, and from a proxy's header."""

import base64
import shlex
import shutil
import ssl
import subprocess
from urllib.parse import quote

import aiohttp
import grpc
import pytest
from cryptography.hazmat.primitives import serialization

from depute import SetupError
from depute.auth import ApiKey, Bearer, MutualTLS
from tests.support.bindings import Grpc, Refusal, sending
from tests.support.certificates import Authority
from tests.support.guarded import bearing, card_of, guarded, knock
from tests.support.paths import ROOT

PROXIED = {"trusted_proxy": "127.0.0.0/8", "client_cert_header": "X-Cert"}


async def over_grpc(served, authority, client=None, **metadata):
    pair = (client.key.read_bytes(), client.cert.read_bytes()) if client else ()
    credentials = grpc.ssl_channel_credentials(authority.ca.read_bytes(), *pair)
    address, options = f"127.0.0.1:{served.app.grpc_port}", [("grpc.enable_http_proxy", 0)]
    async with grpc.aio.secure_channel(address, credentials, options) as channel:
        try:
            headers = {"a2a-version": "1.0", **metadata}
            reply = await Grpc(channel).call("SendMessage", sending("who"), headers)
        except Refusal as refusal:
            return refusal.code
    return reply["message"]["parts"][0]["data"]["id"]


def der(issued):
    return ssl.PEM_cert_to_DER_cert(issued.cert.read_text())


def escaped(issued):
    return quote(issued.cert.read_text(), safe="")


async def test_a_certificate_names_its_caller_on_http_and_grpc(serve, authority, tmp_path):
    served = await serve(guarded(MutualTLS()), grpc_port=0, **authority.settings())
    branch = Authority(tmp_path, "Branch", parent=authority)
    for client, name, issuer in [
        (authority.client("alice"), "CN=alice", "Test CA"),
        (authority.client("", uri="spiffe://acme/bob"), "spiffe://acme/bob", "Test CA"),
        (branch.client("alice"), "CN=alice", "Branch"),
    ]:
        caller = (await knock(served, ssl=authority.context(client))).caller
        assert (caller["id"], caller["issuer"]) == (name, f"x509:CN={issuer}")
        assert await over_grpc(served, authority, client) == name


async def test_without_a_certificate_only_the_card_and_health_answer(serve, authority):
    served = await serve(guarded(MutualTLS()), grpc_port=0, **authority.settings())
    bare = authority.context()
    card = await card_of(served, ssl=bare)
    assert card["supportedInterfaces"][0]["url"].startswith("https://")
    assert card["securitySchemes"]["mtls"]["mtlsSecurityScheme"] == {}
    async with served.http.get(f"{served.url}/healthz", ssl=bare) as response:
        assert response.status == 200
    assert (await knock(served, ssl=bare)).name == 401
    assert await over_grpc(served, authority) == "UNAVAILABLE"


async def test_a_foreign_or_expired_certificate_fails_the_handshake(serve, authority, tmp_path):
    served = await serve(guarded(MutualTLS()), grpc_port=0, **authority.settings())
    namesake = Authority(tmp_path / "other")
    for client in (namesake.client("alice"), authority.client("alice", days=-1)):
        with pytest.raises(aiohttp.ClientConnectionError):
            await knock(served, ssl=authority.context(client))
        assert await over_grpc(served, authority, client) == "UNAVAILABLE"


async def test_a_table_admits_only_its_names_and_combines_with_a_key(serve, authority):
    auth = MutualTLS({"alice": "a", "spiffe://acme/bob": "b"}) & ApiKey({"k": "app"}, header="key")
    served = await serve(guarded(auth), grpc_port=0, **authority.settings())
    alice, bob = authority.client("alice"), authority.client("x", uri="spiffe://acme/bob")
    clients = (alice, bob, authority.client("eve"), authority.client("spiffe://acme/bob"))
    answers = [await knock(served, {"key": "k"}, ssl=authority.context(each)) for each in clients]
    assert [each.name for each in answers] == ["a", "b", 401, 401]
    assert await over_grpc(served, authority, alice, key="k") == "a"
    assert await over_grpc(served, authority, alice) == "UNAUTHENTICATED"


async def test_tls_alone_carries_tokens(serve, authority):
    cert, key = authority.server()
    served = await serve(guarded(Bearer({"t": "a"})), grpc_port=0, tls_cert=cert, tls_key=key)
    assert (await knock(served, bearing("t"), ssl=authority.context())).name == "a"
    assert await over_grpc(served, authority, authorization="Bearer t") == "a"


async def test_a_trusted_proxy_passes_a_certificate_in_any_usual_form(serve, authority):
    auth = MutualTLS(lambda certificate: certificate.subject.rfc4514_string().upper())
    served, alice = await serve(guarded(auth), **PROXIED), authority.client("alice")
    plain, eve = base64.b64encode(der(alice)).decode(), escaped(authority.client("eve"))
    envoy = f'By=spiffe://a;Hash=00;Cert="{escaped(alice)}";Subject="CN=a,O=\\";Cert={eve};";URI='
    for value in (escaped(alice), f":{plain}:", plain, envoy):
        assert (await knock(served, {"X-Cert": value})).name == "CN=ALICE"
    for headers in [
        {},
        {"Client-Cert": f":{plain}:"},
        [("X-Cert", eve), ("X-Cert", escaped(alice))],
        [("X-Cert", f":{plain}:"), ("X-Cert", f":{plain}:")],
        {"X-Cert": f'Cert="{eve}",{envoy}'},
        {"X-Cert": f'Cert="{eve}",Hash=00'},
        {"X-Cert": escaped(authority.client("old", days=-1))},
        *({"X-Cert": junk} for junk in ("(null)", "AAAA", "Hash=00", "ü")),
    ]:
        assert (await knock(served, headers)).name == 401, headers


async def test_the_header_counts_only_from_the_proxy(serve, authority):
    served = await serve(guarded(MutualTLS()), **PROXIED | {"trusted_proxy": "127.0.0.2"})
    assert (await knock(served, {"X-Cert": escaped(authority.client("alice"))})).name == 401


async def test_nobody_is_taken_for_the_proxy_that_they_came_through(serve, authority):
    served = await serve(guarded(MutualTLS()), **PROXIED, **authority.settings())
    proxy, alice = authority.context(authority.client("proxy")), authority.client("alice")
    assert (await knock(served, ssl=proxy)).name == 401
    assert (await knock(served, {"X-Cert": escaped(alice)}, ssl=proxy)).name == "CN=alice"


@pytest.mark.parametrize("form", ["windows", "der", "one file", "reversed chain"])
async def test_files_are_read_as_people_save_them(serve, authority, form):
    cert, key = server = authority.server()
    settings = {"tls_cert": cert, "tls_key": key, "tls_client_ca": authority.ca.with_name("copy")}
    settings["tls_client_ca"].write_bytes(authority.ca.read_bytes())
    if form == "windows":
        for path in settings.values():
            path.write_text(path.read_text().strip(), encoding="utf-8-sig", newline="\r\n")
    elif form == "der":
        cert.write_bytes(der(server))
        key.write_bytes(base64.b64decode("".join(key.read_text().splitlines()[1:-1])))
    elif form == "one file":
        cert.write_text(f"Bag Attributes\n{settings.pop('tls_key').read_text()}{cert.read_text()}")
    else:
        cert.write_text(authority.ca.read_text() + cert.read_text())
    served, alice = (
        await serve(guarded(MutualTLS()), grpc_port=0, **settings),
        authority.client("a"),
    )
    assert (await knock(served, ssl=authority.context(alice))).name == "CN=a"
    assert await over_grpc(served, authority, alice) == "CN=a"


async def test_wrong_files_and_settings_are_named(serve, authority, tmp_path):
    good, (cert, key), locked = authority.settings(), authority.server(), tmp_path / "locked.key"
    locked.write_bytes(
        serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"x"),
        )
    )
    for change, sentence in [
        ({"tls_cert": key, "tls_key": cert}, "--tls-cert .* holds a private key, but no"),
        ({"tls_key": key}, "not that of any certificate"),
        ({"tls_key": None}, "add --tls-key"),
        ({"tls_key": locked}, "has a passphrase"),
        ({"tls_key": key.read_text()}, r"^--tls-key takes the path of a file, not its content\.$"),
        ({"tls_cert": None}, "need --tls-cert"),
        ({"tls_client_ca": tmp_path / "none"}, "Cannot read --tls-client-ca"),
        ({"tls_client_ca": None}, "would see no certificates"),
        ({"trusted_proxy": "10.0.0.1"}, "needs both"),
        ({"trusted_proxy": "nginx"}, "IP addresses or ranges"),
    ]:
        with pytest.raises(SetupError, match=sentence):
            await serve(guarded(MutualTLS()), **good | change)


def test_an_authority_that_nothing_asks_for_gets_a_warning(authority, caplog):
    guarded(Bearer({"t": "a"})).app(**authority.settings())
    assert "no MutualTLS in `auth`" in caplog.text


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_the_start_up_line_works_once_its_credentials_are_filled_in(processes, authority):
    source = """
        from depute.auth import ApiKey, Bearer, MutualTLS
        from tests.support.guarded import guarded

        agent = guarded(MutualTLS() & Bearer({"TOKEN": "b"}) & ApiKey({"KEY": "c"}, cookie="key"))
    """
    processes.write("agent.py", source)
    flags = [f"--{name.replace('_', '-')}={path}" for name, path in authority.settings().items()]
    env = {"PYTHONPATH": str(ROOT)}
    server = await processes.start("agent.py", *flags, env=env)
    assert server.url.startswith("https://")
    cert, key = authority.client("alice")
    line = server.output.partition("Try it:")[2].strip().splitlines()[0]
    line = line.replace("CLIENT.pem", str(cert)).replace("CLIENT.key", str(key))
    command = [*shlex.split(line), "--cacert", authority.ca, "--noproxy", "*"]
    assert '"CN=alice"' in subprocess.run(command, capture_output=True, text=True).stdout
