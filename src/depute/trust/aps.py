"""`aps.txt`: a site's signed terms for agents, in the format of the Agent Passport System."""

import difflib
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec
import rfc8785
from yarl import URL

from depute.net.guard import OutboundError
from depute.net.outbound import shown
from depute.protocol.base64url import base64url, from_base64url
from depute.protocol.errors import DeputeError, SetupError, quoted
from depute.trust.jwks import KeySets, key_address
from depute.trust.keys import Key, keys_in, read_keys
from depute.trust.parties import Source

PATHS = ("/.well-known/aps.txt", "/aps.txt")
_MAX_BYTES = 256 * 1024
_CONTEXT = "https://aeoess.com/governance/v1"
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_ED25519 = b"\xed\x01"  # its multicodec
_DEFAULT_ON_REVOCATION = {
    "cached_copy": "delete",
    "rag_chunk": "delete",
    "embedding": "quarantine",
    "fine_tune": "no_future_use",
    "synthetic": "compensation_only",
}

_PERMISSION = ("permitted", "prohibited", "compensation_required", "attribution_required")
_USES = ("inference", "training", "redistribution", "derivative", "caching")
# A shape is `str`, a tuple of the values allowed, a list of one shape, or a dict of them by key.
# Its key `str` stands for any key.
_TERMS = {
    **dict.fromkeys(_USES, _PERMISSION),
    "custom": {str: _PERMISSION},
    "license_url": str,
    "version": str,
}
_ON_REVOCATION = {
    "cached_copy": ("delete", "retain_with_notice", "no_obligation"),
    "rag_chunk": ("delete", "quarantine", "no_obligation"),
    "embedding": ("quarantine", "flag_for_review", "no_obligation"),
    "fine_tune": ("no_future_use", "retraining_required", "no_obligation"),
    "synthetic": ("compensation_only", "delete", "no_obligation"),
}
_DECLARATION = {
    **dict.fromkeys(("@context", "publisher_did", "generated_at", "signature"), str),
    **dict.fromkeys(("domain", "publisher_name", "revocation_endpoint", "mcp_endpoint"), str),
    "@type": ("ApsTxt",),
    "default_terms": _TERMS,
    "default_revocation_policy": _ON_REVOCATION,
    "path_overrides": [
        {"pattern": str, "terms": _TERMS, "revocation_policy": _ON_REVOCATION, "user_agent": str}
    ],
}
_REQUIRED = ("domain", "publisher_name", "default_terms", "pattern", "terms")
_HOST = re.compile(r"([\w-]+(\.[\w-]+)*|\[?[0-9a-fA-F:]+\]?)(:\d+)?")


class UntrustedApsError(DeputeError):
    """An `aps.txt` cannot be had, is malformed, or is not signed by whom it should be."""


class _Override(msgspec.Struct):
    pattern: str
    terms: dict[str, Any]
    user_agent: str = ""


class _Shape(msgspec.Struct):
    kind: Literal["ApsTxt"] = msgspec.field(name="@type")
    domain: str
    publisher_did: str
    publisher_name: str
    default_terms: dict[str, Any]
    signature: str
    path_overrides: list[_Override] = []


@dataclass(frozen=True)
class ApsTxt:
    """A declaration whose signature has been checked. `str()` gives the file."""

    domain: str
    publisher: str
    did: str
    document: dict[str, Any] = field(repr=False)

    @classmethod
    def read(cls, text: str | bytes, *, key: Source | None = None) -> "ApsTxt":
        """Without `key` (a key, a `did:aps` or hex), this shows it intact, and not whose it is."""
        try:
            if len(text) > _MAX_BYTES:
                raise ValueError(f"it is larger than {_MAX_BYTES} bytes")
            document = _without_nulls(json.loads(text.encode() if isinstance(text, str) else text))
            shape = msgspec.convert(document, _Shape)
            signer, signature = _key_of(shape.publisher_did), bytes.fromhex(shape.signature)
            payload = _payload(document)
        except (ValueError, RecursionError) as error:
            raise UntrustedApsError(f"This is no signed aps.txt: {error}.") from None
        if not signer.verifies("EdDSA", payload, signature):
            raise UntrustedApsError("The aps.txt was changed, or its publisher did not sign it.")
        if key is not None and all(each.thumbprint != signer.thumbprint for each in _expected(key)):
            raise UntrustedApsError(f"The aps.txt is signed by another key, {shape.publisher_did}.")
        return cls(shape.domain, shape.publisher_name, shape.publisher_did, document)

    @classmethod
    async def fetch(
        cls, site: str, *, key: Source | None = None, allow_outbound: Iterable[str] = ("public",)
    ) -> "ApsTxt":
        """The declaration of a host or an origin, which must be for that host."""
        url = key_address(site if "://" in site else f"https://{site}")
        if url is None:
            raise UntrustedApsError("An aps.txt comes over https; plain http is for this machine.")
        sets = KeySets([allow_outbound] if isinstance(allow_outbound, str) else allow_outbound)
        for path in PATHS:
            try:
                body = await sets.download(url.with_path(path), is_allowed=False)
            except OutboundError as error:
                failure = error
                continue
            found = cls.read(body, key=key)
            check_domain(found, url)
            return found
        raise UntrustedApsError(f"No aps.txt can be had from {shown(str(url))}: {failure}.")

    @classmethod
    def sign(cls, declaration: Mapping[str, Any], key: Source) -> "ApsTxt":
        """Signs `domain`, `publisher_name`, `default_terms` and the format's other fields, only."""
        usable = [k for k in read_keys(key) if "EdDSA" in k.algorithms and k.material.is_private]
        if not usable:
            raise SetupError(
                "An aps.txt needs a private Ed25519 key: `depute keys new FILE --alg Ed25519`."
            )
        document = {
            "@context": _CONTEXT,
            "@type": "ApsTxt",
            "default_revocation_policy": _DEFAULT_ON_REVOCATION,
            **_without_nulls(dict(declaration)),
            "publisher_did": _did(usable[0]),
            "generated_at": datetime.now(UTC).isoformat("T", "milliseconds")[:-6] + "Z",
        }
        try:
            _check_declaration(document)
            document["signature"] = usable[0].sign(_payload(document)).hex()
        except ValueError as error:
            raise SetupError(f"This declaration cannot be signed: {error}.") from None
        return cls.read(json.dumps(document))

    def terms(self, path: str = "/", agent: str | None = None) -> dict[str, Any]:
        """The terms for a path and an agent's DID: the defaults, with the first override."""
        defaults: dict[str, Any] = self.document["default_terms"]
        for each in self.document.get("path_overrides", ()):
            who = re.sub(r"[\[?]", r"[\g<0>]", each.get("user_agent", ""))
            is_meant = not who or (agent and (who == "did:*" or fnmatchcase(agent, who)))
            if is_meant and _fits(each["pattern"], path):
                return {**defaults, **each["terms"]}
        return dict(defaults)

    def __str__(self) -> str:
        return json.dumps(self.document, indent=2)


def check_domain(found: ApsTxt, url: URL) -> None:
    """A declaration counts only on the host that it names."""
    if found.domain.lower() not in (url.raw_host, url.host, url.raw_authority):
        raise UntrustedApsError(f"The aps.txt is for another domain, {quoted(found.domain)}.")


def _fits(pattern: str, path: str) -> bool:
    """`*` is one segment and `**` any number. An untrusted pattern cannot make this backtrack."""
    segments, reached = path.split("/"), {0}
    for part in pattern.split("/"):
        if part == "**" and reached:
            reached = set(range(min(reached), len(segments) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(segments) and part in ("*", segments[n])}
    return len(segments) in reached


def _payload(document: Mapping[str, Any]) -> bytes:
    unsigned = {name: value for name, value in document.items() if name != "signature"}
    return rfc8785.dumps(json.loads(json.dumps(unsigned), parse_int=float))


def _without_nulls(value: Any) -> Any:
    """The format does not sign a member that is null, so none is read."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _did(key: Key) -> str:
    number, digits = int.from_bytes(_ED25519 + from_base64url(key.public()["x"])), ""
    while number:
        number, digit = divmod(number, 58)
        digits = _BASE58[digit] + digits
    return f"did:aps:z{digits}"


def _key_of(did: str) -> Key:
    raw = b""
    if re.fullmatch(f"did:aps:z[{_BASE58}]{{47}}", did):
        number = sum(_BASE58.index(digit) * 58**n for n, digit in enumerate(did[:-48:-1]))
        raw = number.to_bytes(35).lstrip(b"\0").removeprefix(_ED25519)
    elif re.fullmatch("(did:aps:)?[0-9a-fA-F]{64}", did):
        raw = bytes.fromhex(did[-64:])
    if len(raw) != 32:
        raise ValueError(f"{quoted(did)} is not the did:aps of an Ed25519 key")
    return keys_in({"kty": "OKP", "crv": "Ed25519", "x": base64url(raw)})[0]


def _expected(key: Source) -> list[Key]:
    if not isinstance(key, os.PathLike | Mapping) and re.fullmatch(r"did:.*|\w{64}", key.strip()):
        try:
            return [_key_of(key.strip())]
        except ValueError as error:
            raise SetupError(f"The key given cannot be used: {error}.") from None
    return read_keys(key)


def _check_declaration(document: Mapping[str, Any]) -> None:
    """Raises `ValueError` with a clause that names the place."""
    _check_shape(document, _DECLARATION, "")
    if not _HOST.fullmatch(domain := document["domain"]):
        raise ValueError(f"`domain` is a host such as acme.example, not {quoted(domain)}")
    for number, override in enumerate(document.get("path_overrides", ())):
        first, *rest = (pattern := override["pattern"]).split("/")
        has_partial_star = any("*" in each and each not in ("*", "**") for each in rest)
        if first not in ("", "*", "**") or has_partial_star or re.search(r"^$|^\s|\s$", pattern):
            raise ValueError(
                f"`path_overrides[{number}].pattern`, {quoted(pattern)}, would fit no path: begin "
                "it with /, and let * or ** stand for whole segments"
            )


def _check_shape(value: Any, shape: Any, place: str) -> None:
    if isinstance(shape, dict):
        _check_object(value, shape, place)
    elif isinstance(shape, list):
        if not isinstance(value, list | tuple):
            raise ValueError(f"`{place}` must be a list")
        for number, each in enumerate(value):
            _check_shape(each, shape[0], f"{place}[{number}]")
    elif not isinstance(value, str):
        raise ValueError(f"`{place}` must be a text, in quotes")
    elif shape is not str and value not in shape:
        raise ValueError(f"`{place}` is {quoted(value)}. The values are {', '.join(shape)}")


def _check_object(value: Any, shape: dict[Any, Any], place: str) -> None:
    where = f"`{place}`" if place else "it"
    if not isinstance(value, Mapping):
        raise ValueError(f"{where} must be an object")
    for name, each in value.items():
        if str not in shape and name not in shape:
            shown = quoted(name)[1:-1]
            raise ValueError(f"{where} has the unknown field `{shown}`; {_hint(str(name), shape)}")
        _check_shape(each, shape.get(name) or shape[str], f"{place}.{name}".lstrip("."))
    if missing := [name for name in _REQUIRED if name in shape and name not in value]:
        raise ValueError(f"{where} lacks `{missing[0]}`")


def _hint(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"the nearest is `{close[0]}`"
    return f"the fields are {', '.join(known)}"
