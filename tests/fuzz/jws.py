"""Fixed keys, and signatures over any bytes, so that a mutation gets past its signature."""

import hashlib

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from depute.protocol.base64url import base64url, from_base64url
from depute.trust.keys import read_keys


def key_of(name):
    """The same in every run, so that a kept case means the same later."""
    secret = hashlib.sha256(name.encode()).digest()
    public = Ed25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()
    jwk = {"kty": "OKP", "crv": "Ed25519", "d": base64url(secret), "x": base64url(public)}
    return read_keys(jwk)[0]


def segments(token):
    """The JSON of a compact JWS's header and claims."""
    return [from_base64url(each) for each in token.split(".")[:2]]


def signed(header, claims, key):
    text = f"{base64url(header)}.{base64url(claims)}"
    return f"{text}.{base64url(key.sign(text.encode()))}"
