"""What is signed has the same bytes whichever name a key gives its algorithm."""

import warnings

import pytest

from depute.protocol.base64url import from_base64url
from depute.trust.jws import CompactJws, sign_jwt
from depute.trust.keys import read_keys
from tests.support.signing import key


@pytest.mark.parametrize("named", ["EdDSA", "Ed25519"])
def test_a_token_is_written_in_canonical_json_without_a_warning(named):
    (signer,) = read_keys(key("Ed25519") | {"alg": named, "kid": "k"})
    with warnings.catch_warnings(action="error"):
        text = sign_jwt("JWT", {"b": "é", "a": 1}, signer)
    header, claims, _ = map(from_base64url, text.split("."))
    assert header == b'{"alg":"EdDSA","kid":"k","typ":"JWT"}'
    assert claims.decode() == '{"a":1,"b":"é"}'
    assert CompactJws.read(text).is_by(signer)


@pytest.mark.parametrize("text", ["QQ==", "QR", "Q Q", "+/8", "Q", "é"])
def test_signed_bytes_have_only_one_spelling(text):
    with pytest.raises(ValueError):
        from_base64url(text)
