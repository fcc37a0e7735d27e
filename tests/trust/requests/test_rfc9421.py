"""RFC 9421's appendix B, but for a response and an HMAC, and the vectors of our own docs."""

import re

import pytest

from depute.trust import Signer
from depute.trust.keys import read_keys
from depute.trust.requests.message import (
    Request,
    SignatureError,
    check_digest,
    content_digest,
    signature_base,
)
from depute.trust.requests.verification import signatures_of
from tests.support.paths import ROOT

RSA = {
    "kty": "RSA",
    "e": "AQAB",
    "n": "r4tmm3r20Wd_PbqvP1s2-QEtvpuRaV8Yq40gjUR8y2Rjxa6dpG2GXHbPfvMs8ct-Lh1GH45x28Rw3Ry53mm-oAXj"
    "yQ86OnDkZ5N8lYbggD4O3w6M6pAvLkhk95AndTrifbIFPNU8PPMO7OyrFAHqgDsznjPFmTOtCEcN2Z1FpWgchwuYLPL-"
    "Wokqltd11nqqzi-bJ9cvSKADYdUAAN5WUtzdpiy6LbTgSxP7ociU4Tn0g5I6aDZJ7A8Lzo0KSyZYoA485mqcO0GVAdVw"
    "9lq4aOT9v6d-nb4bnNkQVklLQ3fVAvJm-xdDOp9LCNCN48V2pnDOkFV6-U9nV5oyc6XI2w",
}
P256 = {
    "kty": "EC",
    "crv": "P-256",
    "x": "qIVYZVLCrPZHGHjP17CTW0_-D9Lfw0EkjqF7xB4FivA",
    "y": "Mc4nN9LTDOBhfoUeg8Ye9WedFRhnZXZJA12Qp0zZ6F0",
}
ED25519 = {
    "kty": "OKP",
    "crv": "Ed25519",
    "x": "JrQLj5P_89iXES9-vFgrIy29clF9CC_oPPsw3c5D0bs",
    "d": "n4Ni-HpISpVObnQMW0wOhCKROaIKqKtW_2ZYb2p9KcU",
}
BODY = b'{"hello": "world"}'
HEADERS = {
    "date": "Tue, 20 Apr 2021 02:07:55 GMT",
    "content-type": "application/json",
    "content-length": "18",
    "content-digest": "sha-512=:WZDPaVn/7XgHaAy8pmojAkGWoRx2UFChF41A2svX+TaPm+AbwAgBWnrIiYllu7BNNy"
    "ealdVLvRwEmTHWXvJwew==:",
    "accept": "application/json, */*",
    "client-cert": ":MIIBqDCCAU6gAwIBAgIBBzAKBggqhkjOPQQDAjA6MRswGQYDVQQKDBJMZXQncyBBdXRoZW50aWNhdG"
    "UxGzAZBgNVBAMMEkxBIEludGVybWVkaWF0ZSBDQTAeFw0yMDAxMTQyMjU1MzNaFw0yMTAxMjMyMjU1MzNaMA0xCzAJBg"
    "NVBAMMAkJDMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE8YnXXfaUgmnMtOXU/IncWalRhebrXmckC8vdgJ1p5Be5F/"
    "3YC8OthxM4+k1M6aEAEFcGzkJiNy6J84y7uzo9M6NyMHAwCQYDVR0TBAIwADAfBgNVHSMEGDAWgBRm3WjLa38lbEYCui"
    "CPct0ZaSED2DAOBgNVHQ8BAf8EBAMCBsAwEwYDVR0lBAwwCgYIKwYBBQUHAwIwHQYDVR0RAQH/BBMwEYEPYmRjQGV4YW"
    "1wbGUuY29tMAoGCCqGSM49BAMCA0gAMEUCIBHda/r1vaL6G3VliL4/Di6YK0Q6bMjeSkC3dFCOOB8TAiEAx/kHSB4urm"
    "iZ0NX5r5XarmPk0wmuydBVoU4hBVZ1yhk=:",
}
VECTORS = {
    "B.2.1": (
        RSA,
        '();created=1618884473;keyid="test-key-rsa-pss";nonce="b3k2pp5k7z-50gnwp.yemd"',
        "d2pmTvmbncD3xQm8E9ZV2828BjQWGgiwAaw5bAkgibUopemLJcWDy/lkbbHAve4cRAtx31Iq786U7it++wgGxbtRx"
        "f8Udx7zFZsckzXaJMkA7ChG52eSkFxykJeNqsrWH5S+oxNFlD4dzVuwe8DhTSja8xxbR/Z2cOGdCbzR72rgFWhzx2"
        "VjBqJzsPLMIQKhO4DGezXehhWwE56YCE+O6c0mKZsfxVrogUvA4HELjVKWmAvtl6UnCh8jYzuVG5WSb/QEVPnP5Tm"
        "cAnLH1g+s++v6d4s8m0gCw1fV5/SITLq9mhho8K3+7EPYTU8IU1bLhdxO5Nyt8C8ssinQ98Xw9Q==",
    ),
    "B.2.2": (
        RSA,
        '("@authority" "content-digest" "@query-param";name="Pet");created=1618884473'
        ';keyid="test-key-rsa-pss";tag="header-example"',
        "LjbtqUbfmvjj5C5kr1Ugj4PmLYvx9wVjZvD9GsTT4F7GrcQEdJzgI9qHxICagShLRiLMlAJjtq6N4CDfKtjvuJyE5"
        "qH7KT8UCMkSowOB4+ECxCmT8rtAmj/0PIXxi0A0nxKyB09RNrCQibbUjsLS/2YyFYXEu4TRJQzRw1rLEuEfY17SAR"
        "YhpTlaqwZVtR8NV7+4UKkjqpcAoFqWFQh62s7Cl+H2fjBSpqfZUJcsIk4N6wiKYd4je2U/lankenQ99PZfB4jY3I5"
        "rSV2DSBVkSFsURIjYErOs0tFTQosMTAoxk//0RoKUqiYY8Bh0aaUEb0rQl3/XaVe4bXTugEjHSw==",
    ),
    "B.2.3": (
        RSA,
        '("date" "@method" "@path" "@query" "@authority" "content-type" "content-digest" '
        '"content-length");created=1618884473;keyid="test-key-rsa-pss"',
        "bbN8oArOxYoyylQQUU6QYwrTuaxLwjAC9fbY2F6SVWvh0yBiMIRGOnMYwZ/5MR6fb0Kh1rIRASVxFkeGt683+qRpR"
        "RU5p2voTp768ZrCUb38K0fUxN0O0iC59DzYx8DFll5GmydPxSmme9v6ULbMFkl+V5B1TP/yPViV7KsLNmvKiLJH1p"
        "Fkh/aYA2HXXZzNBXmIkoQoLd7YfW91kE9o/CCoC1xMy7JA1ipwvKvfrs65ldmlu9bpG6A9BmzhuzF8Eim5f8ui9eH"
        "8LZH896+QIF61ka39VBrohr9iyMUJpvRX2Zbhl5ZJzSRxpJyoEZAFL2FUo5fTIztsDZKEgM4cUA==",
    ),
    "B.2.6": (
        ED25519,
        '("date" "@method" "@path" "@authority" "content-type" "content-length")'
        ';created=1618884473;keyid="test-key-ed25519"',
        "wqcAqbmYJ2ji2glfAMaRy4gruYYnx2nEFN2HN6jrnDnQCK1u02Gb04v9EDgwUPiu4A0w6vuQv5lIp5WPpBKRCw==",
    ),
    "B.3": (
        P256,
        '("@path" "@query" "@method" "@authority" "client-cert");created=1618884473'
        ';keyid="test-key-ecc-p256"',
        "xVMHVpawaAC/0SbHrKRs9i8I3eOs5RtTMGCWXm/9nvZzoHsIg6Mce9315T6xoklyy0yzhD9ah4JHRwMLOgmizw==",
    ),
    "B.4": (
        ED25519,
        '("@method" "@path" "@authority" "accept");created=1618884473;keyid="test-key-ed25519"',
        "ZT1kooQsEHpZ0I1IjCqtQppOmIqlJPeo7DHR3SoMn0s5JZ1eRGS0A+vyYP9t/LXlh5QMFFQ6cpLt2m0pmj3NDA==",
    ),
}
PLACES = {
    "B.3": {"authority": "service.internal.example"},
    "B.4": {"method": "GET", "authority": "example.org", "path": "/demo"},
}


def vector(name, headers=None, **changes):
    jwk, described, signature = VECTORS[name]
    fields = HEADERS | {"signature-input": f"s={described}", "signature": f"s=:{signature}:"}
    fields |= headers or {}
    request = Request("POST", "https", "example.com", "/foo", "param=Value&Pet=dog", fields.get)
    request = request._replace(**PLACES.get(name, {}) | changes)
    (claim,) = signatures_of(request)
    return claim, read_keys(jwk)[0], request


@pytest.mark.parametrize("name", VECTORS)
def test_the_vector_verifies_and_does_not_with_another_time(name):
    claim, key, request = vector(name)
    assert claim.is_by(key, request)
    claim.parameters["created"] += 1
    assert not claim.is_by(key, request)


@pytest.mark.parametrize("name", ["B.2.6", "B.4"])
def test_signing_with_ed25519_gives_the_very_bytes(name):
    claim, key, request = vector(name)
    assert key.sign(signature_base(request, claim.components, claim.parameters)) == claim.value


@pytest.mark.parametrize(
    ("changes", "holds"),
    [
        ({"query": "name1=Value1&Name2=value2&param=added"}, True),
        ({"method": "POST", "authority": "example.com"}, False),
        ({"headers": {"accept": "*/*, application/json"}}, False),
    ],
)
def test_the_transformations(changes, holds):
    claim, key, request = vector("B.4", **changes)
    assert claim.is_by(key, request) is holds


def test_the_digests():
    request = vector("B.2.3")[2]
    check_digest(request, BODY)
    with pytest.raises(SignatureError, match="Content-Digest does not match"):
        check_digest(request, BODY + b" ")
    assert content_digest(BODY) == "sha-256=:X48E9qOokqqrvdts8nOJRJN3OWDUoyWxBf7kbu9DBPE=:"


def test_the_vectors_in_the_docs(monkeypatch):
    page = (ROOT / "docs/reference/signed-requests-format.md").read_text()
    monkeypatch.setattr("time.time", lambda: 1767225600)
    monkeypatch.setattr("secrets.token_urlsafe", lambda size: "example")
    signer = Signer(ED25519, card="https://caller.example")
    examples = re.findall(r"```http\n(\w+) (\S+)\n(.*?)(?:\n\n(.*?))?\n```", page, re.S)
    assert len(examples) == 2 and ED25519["d"] in page
    for method, url, lines, body in examples:
        written = dict(line.split(": ", 1) for line in lines.splitlines())
        given = {name: written[name] for name in written.keys() & {"a2a-version", "content-type"}}
        sent = bytes.fromhex(body) if "A2AService" in url else body.encode()
        assert given | signer.sign(method, url, given, sent) == written
