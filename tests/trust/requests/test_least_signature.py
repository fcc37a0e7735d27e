"""A signer that shares no code with ours, and signs no more than a verifier demands."""

import base64
import hashlib
import secrets
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from depute.auth import Signed
from tests.support.signed_requests import refusal, served, unsigned, who_agent

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
X = base64.urlsafe_b64encode(KEY.public_key().public_bytes_raw()).decode().rstrip("=")
JWKS = {"keys": [{"kty": "OKP", "crv": "Ed25519", "x": X, "kid": "2027"}]}
DEMANDED = ["@method", "@authority", "@path", "@query", "content-digest"]


def listing(origin, digest="sha-256", without=None):
    request = unsigned(f"{origin}/tasks?contextId=a%20b+c", "GET")
    hashed = base64.b64encode(hashlib.new(digest.replace("-", "")).digest()).decode()
    request.headers["content-digest"] = stated = f"{digest}=:{hashed}:"
    values = ["GET", origin.removeprefix("http://"), "/tasks", "?contextId=a%20b+c", stated]
    covered = {f'"{n}"': v for n, v in zip(DEMANDED, values, strict=True) if n != without}
    given = {"keyid": '"2027"', "nonce": f'"{secrets.token_hex()}"', "created": int(time.time())}
    terms = f"({' '.join(covered)})" + "".join(f";{n}={given[n]}" for n in given if n != without)
    lines = [*(f"{n}: {v}" for n, v in covered.items()), f'"@signature-params": {terms}']
    signature = base64.b64encode(KEY.sign("\n".join(lines).encode())).decode()
    request.headers |= {"signature-input": f"any={terms}", "signature": f"any=:{signature}:"}
    return request


@pytest.fixture
async def origin():
    async with served(who_agent(Signed({"alice": JWKS}))) as server:
        yield server.url


@pytest.mark.parametrize("digest", ["sha-256", "sha-512"])
async def test_the_least_is_taken_once(origin, digest):
    request = listing(origin, digest)
    assert (await request.to())[0] == 200
    assert "is a replay" in await refusal(request)


async def test_any_less_is_refused(origin):
    for name in DEMANDED:
        assert f"must also cover {name}." in await refusal(listing(origin, without=name))
    for name in ("keyid", "nonce", "created"):
        assert f"`{name}`" in await refusal(listing(origin, without=name))
