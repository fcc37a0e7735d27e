"""Against the package http-message-signatures, and `Agent-Signature` made from its description."""

import base64
import hashlib
import time
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from http_message_signatures import HTTPMessageSigner, HTTPMessageVerifier, algorithms

from depute import Client
from depute.auth import Signed
from depute.trust import Signer
from depute.trust.keys import read_keys
from tests.support.registries import card
from tests.support.signed_requests import refusal, served, unsigned, who_agent
from tests.support.signing import key, public

ALGORITHMS = {"Ed25519": algorithms.ED25519, "ES256": algorithms.ECDSA_P256_SHA256}
MIN_SCORE = ("@method", "@authority", "@path", "content-digest")


def theirs(kind, jwk):
    material = read_keys(jwk)[0].material
    keys = SimpleNamespace(
        resolve_private_key=lambda key_id: material.private_key,
        resolve_public_key=lambda key_id: material.public_key,
    )
    return {"signature_algorithm": ALGORITHMS[kind], "key_resolver": keys}


@pytest.mark.parametrize("kind", ALGORITHMS)
async def test_it_verifies_what_our_client_sends(kind):
    jwk, seen = key(kind), []

    async def record(request):
        url = f"http://{request.host}{request.raw_path}"
        sent = SimpleNamespace(method=request.method, url=url, headers=request.headers)
        seen.append((sent, await request.read()))
        task = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}
        return web.json_response({"task": task} if request.method == "POST" else task)

    async with RawTestServer(record) as server:
        described = card("Other", "Records", url=str(server.make_url("/base")))
        described["supportedInterfaces"][0]["protocolBinding"] = "HTTP+JSON"
        signer = Signer(jwk, card="https://caller.example")
        async with Client(described, signer=signer, extensions="urn:a") as remote:
            await remote.send("héllo")
            await remote.get("a b/é", history_length=2)
    verifier = HTTPMessageVerifier(**theirs(kind, jwk))
    ours = (*MIN_SCORE, "a2a-version", "a2a-extensions", "a2a-agent-card")
    for (sent, body), also in zip(seen, ("content-type", "@query"), strict=True):
        (result,) = verifier.verify(sent, body=body, require_components=(*ours, also))
        assert result.parameters.keys() >= {"created", "nonce", "keyid"}


@pytest.mark.parametrize("include_alg", [True, False])
@pytest.mark.parametrize("kind", ALGORITHMS)
async def test_we_accept_what_it_signs(kind, include_alg):
    jwk = key(kind, kid="their-key")
    async with served(who_agent(Signed({"alice": public(jwk)}))) as server:
        for query, also in (("", ()), ("?x=a%20b", ("@query", "@target-uri", "content-type"))):
            request = unsigned(f"{server.url}/message:send{query}")
            HTTPMessageSigner(**theirs(kind, jwk)).sign(
                request,
                key_id="their-key",
                label="anything",
                nonce=uuid.uuid4().hex,
                include_alg=include_alg,
                covered_component_ids=(*also, *MIN_SCORE),
                body=request.body,
            )
            assert await request.to() == (200, "alice")
            assert "is a replay" in await refusal(request)


def with_agent_signature(url, jwk, ts, *, is_der=True, request=None):
    request, own = request or unsigned(f"{url}/message:send"), read_keys(jwk)[0]
    signed = f"POST /message:send\n{ts}\n{hashlib.sha256(request.body).hexdigest()}".encode()
    der = own.material.private_key.sign(signed, ec.ECDSA(SHA256()))
    value = base64.b64encode(der if is_der else own.sign(signed)).decode()
    written = f'"{ts}"' if isinstance(ts, str) else ts
    header = f'keyid="{own.thumbprint}", alg="ES256", ts={written}, sig=:{value}:'
    request.headers["Agent-Signature"] = header
    return request


async def test_agent_signature_is_taken_only_where_it_is_switched_on():
    jwk, now = key(), int(time.time())
    table = {"alice": public(jwk)}
    async with served(who_agent(Signed(table))) as server:
        assert "not signed" in await refusal(with_agent_signature(server.url, jwk, now))
    async with served(who_agent(Signed(table, agent_signature=True))) as server:
        for ts, is_der in ((now, True), (datetime.now(UTC).isoformat(), False)):
            request = with_agent_signature(server.url, jwk, ts, is_der=is_der)
            assert await request.to() == (200, "alice")
            rewritten = with_agent_signature(server.url, jwk, ts, request=request)
            assert "is a replay" in await refusal(rewritten)
        assert "is stale" in await refusal(with_agent_signature(server.url, jwk, now - 400))
        assert "`ts` is seconds" in await refusal(with_agent_signature(server.url, jwk, "noon"))
        request = with_agent_signature(server.url, jwk, now)
        assert "does not match" in await refusal(request, f"{request.url}?tenant=b")
        request.body += b" "
        assert "does not match" in await refusal(request)
        request.headers["a2a-authority"] = "added"
        assert "does not cover A2A-Authority" in await refusal(request)
