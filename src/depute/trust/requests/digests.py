"""Writes and checks Content-Digest (RFC 9530)."""

import hashlib

import http_sf

from depute.trust.requests.message import Refusal, Request, dictionary

_HASHES = {"sha-256": hashlib.sha256, "sha-512": hashlib.sha512}


def content_digest(body: bytes) -> str:
    return http_sf.ser({"sha-256": (hashlib.sha256(body).digest(), {})})


def check_digest(request: Request, body: bytes) -> None:
    given = dictionary(request, "content-digest")
    if not (known := given.keys() & _HASHES):
        raise Refusal("Content-Digest has neither sha-256 nor sha-512.")
    if any(given[name][0] != _HASHES[name](body).digest() for name in known):
        raise Refusal("The body is not the one that was signed: Content-Digest does not match.")
