"""The page's vectors, from the page's words alone and from depute."""

import hmac
import re
from unittest import mock

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from doubleratchet.recommended.diffie_hellman_ratchet_curve25519 import DiffieHellmanRatchet

from depute.protocol.base64url import from_base64url
from depute.trust.sealed.frames import Frames
from depute.trust.sealed.ratchet import KeyAgreement
from depute.trust.sealed.webhooks import webhook_key
from tests.support.paths import ROOT

PAGE = (ROOT / "docs/reference/sealed-format.md").read_text("utf-8")
VECTORS = {
    name: from_base64url(value) for name, value in re.findall(r"^(\w+) +([\w-]{43,})$", PAGE, re.M)
}
URI, SESSION = b"urn:depute:sealed:v1", bytes(range(16))
REQUEST = b'{"operation":"GetTask"}\n{"id":"t"}'


def key(n):
    return bytes([n]) * 32


def public(n):
    return X25519PrivateKey.from_private_bytes(key(n)).public_key().public_bytes_raw()


def shared(n, m):
    own, other = (X25519PrivateKey.from_private_bytes(key(each)) for each in (n, m))
    return own.exchange(other.public_key())


def test_the_page_is_enough_to_make_its_vectors():
    agreed = b"\xff" * 32 + shared(3, 2) + shared(4, 1) + shared(4, 2)
    root = HKDF(SHA256(), 32, bytes(32), URI).derive(agreed)
    parties, messages = b"\x05" + public(3) + b"\x05" + public(1), []
    for own, other, plain in ((5, 2, b""), (6, 5, SESSION), (7, 6, REQUEST), (8, 7, key(9))):
        keys = HKDF(SHA256(), 64, root, URI + b" root").derive(shared(own, other))
        root, cipher = keys[:32], AESGCM(hmac.digest(keys[32:], b"\x01", "sha256"))
        messages.append(public(own) + cipher.encrypt(bytes(12), plain, parties + public(own)))
    assert {
        "opening": b"\x01" + public(3) + public(4) + public(2) + messages[0],
        "answer": messages[1],
        "request": b"\x02" + SESSION + messages[2],
        "reply": messages[3] + AESGCM(key(9)).encrypt(bytes(12), b'{"result":{"id":"t"}}', None),
        "webhookKey": HKDF(SHA256(), 32, None, URI + b" webhook token").derive(key(3)),
    } == VECTORS


async def test_depute_agrees_with_them():
    with mock.patch("secrets.token_bytes", side_effect=lambda size: b"\x02" * size):
        agent = KeyAgreement.new(key(1))
    with mock.patch.object(DiffieHellmanRatchet, "_generate_priv", side_effect=[key(6), key(8)]):
        session = await agent.accept(VECTORS["opening"][1:])
        assert await session.seal(SESSION) == VECTORS["answer"]
        assert await session.open(VECTORS["request"][17:]) == REQUEST
        assert await session.seal(key(9)) == VECTORS["reply"][:80]
    assert bytes(Frames(key(9)).open(VECTORS["reply"][80:]).result) == b'{"id":"t"}'
    assert webhook_key(key(3), "token") == VECTORS["webhookKey"]
