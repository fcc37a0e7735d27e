"""Makes and reads the keys that sign cards, as JWK, JWK Set or PEM."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from joserfc import jwk, jws
from joserfc.errors import JoseError, SecurityWarning

from depute.protocol.errors import SetupError

JWKS_PATH = "/.well-known/jwks.json"
KINDS: dict[str, tuple[Any, Any]] = {
    "ES256": ("EC", "P-256"),
    "Ed25519": ("OKP", "Ed25519"),
    "RS256": ("RSA", 3072),
}
# By curve, or by type for RSA. The first signs. No key admits "none" or an HMAC.
_ALGORITHMS = {
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    # RFC 9864 prefers the curve's name, which the official SDKs' libraries do not all know.
    "Ed25519": ("EdDSA", "Ed25519"),
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
}
ALGORITHMS = frozenset(name for names in _ALGORITHMS.values() for name in names)
_MIN_RSA_BITS = 2048
_PEM = re.compile(r"-----BEGIN ([A-Z ]*KEY|CERTIFICATE)-----.*?-----END \1-----", re.DOTALL)
_MALFORMED = (JoseError, ValueError, TypeError, LookupError, AttributeError, UnsupportedAlgorithm)


@dataclass(frozen=True)
class Key:
    """An asymmetric key. `expires` is its JWK's `exp`, in seconds since 1970."""

    kid: str
    thumbprint: str
    algorithms: tuple[str, ...]
    expires: float | None
    material: Any = field(repr=False, compare=False)

    def public(self) -> dict[str, Any]:
        """The JWK to publish. It is built anew, so no note in a private file comes along."""
        numbers = self.material.as_dict(private=False)
        return {
            **{
                name: numbers[name]
                for name in ("kty", "crv", "x", "y", "n", "e")
                if name in numbers
            },
            "kid": self.kid,
            "use": "sig",
            "alg": self.algorithms[0],
            **({} if self.expires is None else {"exp": self.expires}),
        }

    def sign(self, message: bytes) -> bytes:
        return jws.JWSRegistry.algorithms[self.algorithms[0]].sign(message, self.material)

    def verifies(self, algorithm: str, message: bytes, signature: bytes) -> bool:
        if algorithm not in self.algorithms:
            return False
        try:
            return jws.JWSRegistry.algorithms[algorithm].verify(message, signature, self.material)
        except _MALFORMED:
            return False


def new_jwk(kind: str, expires: int | None = None) -> dict[str, Any]:
    """A private JWK of one of `KINDS`, whose id is its thumbprint (RFC 7638)."""
    material = jwk.generate_key(*KINDS[kind])
    return dict(material.as_dict(private=True)) | _key(material, {"exp": expires}).public()


def key_set(keys: Iterable[Key]) -> dict[str, Any]:
    return {"keys": [key.public() for key in keys]}


def signing_keys(paths: Iterable[str]) -> list[Key]:
    """The private keys in some files, each once."""
    found: dict[str, Key] = {}
    for path in paths:
        private = [key for key in read_keys(path) if key.material.is_private]
        if not private:
            raise SetupError(f"{path} holds only a public key; signing needs the private one.")
        for key in private:
            if found.setdefault(key.kid, key).thumbprint != key.thumbprint:
                raise SetupError(f"The key in {path} has the kid of another; give it its own.")
    return list(found.values())


def read_keys(source: str | os.PathLike[str] | Mapping[str, Any]) -> list[Key]:
    """The keys in a file, in a JWK or JWK Set, or in the text of any of those."""
    is_text = isinstance(source, str) and (source.lstrip()[:1] == "{" or "-----" in source)
    place = "The key given" if is_text or isinstance(source, Mapping) else f"The key file {source}"
    try:
        if isinstance(source, Mapping):
            return keys_in(dict(source))
        return _keys_in_text(str(source) if is_text else _text(Path(source)))
    except ValueError as error:
        raise SetupError(f"{place} cannot be used: {error}.") from None


def keys_in(document: Any) -> list[Key]:
    """The usable keys of a JWK or a JWK Set. The text of a `ValueError` quotes none of it."""
    listed = document.get("keys", [document]) if isinstance(document, dict) else document
    keys, lapse = [], ValueError("it holds no key")
    for each in listed if isinstance(listed, list) else ():
        try:
            keys.append(_from_jwk(each))
        except ValueError as error:  # RFC 7517, 5: a set may hold keys of other kinds
            lapse = error
    if not keys:
        raise lapse
    return keys


def _text(path: Path) -> str:
    try:
        if "\0" not in (text := path.expanduser().read_text("utf-8-sig")):
            return text
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError:
        pass
    raise ValueError("it is not UTF-8 text; save it as that, in JWK or PEM form")


def _keys_in_text(text: str) -> list[Key]:
    if text.lstrip().startswith(("{", "[")):
        try:
            return keys_in(json.loads(text))
        except json.JSONDecodeError as error:
            raise ValueError(
                f"it is not JSON (line {error.lineno}, column {error.colno})"
            ) from None
    # An environment variable often has its line ends spelled out.
    if blocks := [match[0] for match in _PEM.finditer(text.replace("\\n", "\n"))]:
        return [_from_pem(block) for block in blocks]
    if "-----BEGIN" in text:
        raise ValueError("it has no whole PEM key, from BEGIN to END")
    if '"kty"' in text:
        raise ValueError("something stands before its JSON, such as a comment or a Markdown fence")
    raise ValueError("it is neither a JWK nor PEM; `depute keys new FILE` makes a key")


def _from_pem(block: str) -> Key:
    if re.search("BEGIN ENCRYPTED|,ENCRYPTED", block):
        raise ValueError("it has a passphrase; `openssl pkey -in FILE` writes it without")
    return _key(_imported("\n".join(filter(None, map(str.strip, block.splitlines())))), {})


def _from_jwk(fields: Any) -> Key:
    if not isinstance(fields, dict) or "kty" not in fields:
        raise ValueError("it is no JWK, since it has no `kty`")
    if fields["kty"] == "oct":
        raise ValueError("it is a shared secret, with which whoever verifies could also sign")
    if fields.get("use", "sig") != "sig":
        raise ValueError("its `use` is not `sig`")
    # Web Crypto marks a private key as for signing alone, though its public half verifies.
    # `_key` checks `alg`: joserfc would not let a key marked "Ed25519" sign as "EdDSA".
    kept = {name: value for name, value in fields.items() if name not in ("key_ops", "alg")}
    return _key(_imported(kept), fields)


def _imported(data: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=SecurityWarning):
            material = jwk.import_key(data)
        if material.key_type != "oct":  # as which joserfc takes any text that it cannot read
            material.thumbprint()
            return material
    except _MALFORMED:
        pass
    raise ValueError("the key in it is damaged, or is not EC, Ed25519 or RSA")


def _key(material: Any, fields: Mapping[str, Any]) -> Key:
    is_rsa = material.key_type == "RSA"
    algorithms = _ALGORITHMS.get("RSA" if is_rsa else material.curve_name)
    if algorithms is None:
        raise ValueError("its curve is not P-256, P-384, P-521 or Ed25519")
    if is_rsa and material.public_key.key_size < _MIN_RSA_BITS:
        raise ValueError(f"an RSA key needs {_MIN_RSA_BITS} bits or more")
    if (named := fields.get("alg")) is not None:
        if named not in algorithms:
            raise ValueError(f"its `alg` is not {' or '.join(algorithms)}")
        algorithms = (named,) if is_rsa else algorithms
    expires = fields.get("exp")
    if expires is not None and not is_time(expires):
        raise ValueError("its `exp` is not a number of seconds since 1970")
    thumbprint = material.thumbprint()
    return Key(fields.get("kid") or thumbprint, thumbprint, algorithms, expires, material)


def is_time(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**37
