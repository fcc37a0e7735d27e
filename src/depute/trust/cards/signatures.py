"""Writes and reads a card's signatures: JWS with a detached payload (specification 8.4.2)."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from depute.protocol.errors import SetupError, quoted
from depute.trust.cards.canonical import Form, forms_to_sign
from depute.trust.encoding import base64url, from_base64url, from_segment, segment, sha256
from depute.trust.keys import ALGORITHMS, Key, is_time

# In the protected header of a signature that is there for the official SDKs, beside one that
# covers more. Were it accepted, removing the other would remove a card's security requirements.
PARTIAL = "partial"
# In the protected header of a countersignature: the digests of the signatures that it endorses.
COUNTERSIGNS = "countersigns"
MAX_SIGNATURES = 32
_MAX_HEADER = 16384


class Signature(NamedTuple):
    """One entry of `signatures`. Its unprotected header is never read."""

    protected: str
    header: dict[str, Any]
    value: bytes

    @classmethod
    def read(cls, entry: Any) -> "Signature":
        """Raises `ValueError` with the rest of a sentence that begins "Signature 1"."""
        try:
            protected = entry["protected"]
            header = from_segment(protected[:_MAX_HEADER])
            value = from_base64url(entry["signature"])
            is_whole = len(protected) <= _MAX_HEADER
            is_sound = is_whole and all(isinstance(header[name], str) for name in ("alg", "kid"))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            is_sound = False
        if not is_sound:
            raise ValueError("is not a JWS with `alg` and `kid` in its protected header")
        check_header(header)
        if not all(is_time(header.get(name, 0)) for name in ("exp", "nbf")):
            raise ValueError("has an `exp` or `nbf` that is no time")
        return cls(protected, header, value)

    @property
    def digest(self) -> str:
        return sha256(f"{self.protected}.{base64url(self.value)}".encode())

    def is_over(self, form: Form, key: Key) -> bool:
        return key.verifies(self.header["alg"], _input(self.protected, form), self.value)


def check_header(header: Mapping[str, Any]) -> None:
    """What every protected header must meet, or `ValueError` with the rest of a sentence."""
    if (algorithm := str(header.get("alg"))) not in ALGORITHMS:
        raise ValueError(f"uses the algorithm {quoted(algorithm)}, which is refused")
    if "crit" in header or "b64" in header:
        raise ValueError("needs an extension of JWS (`crit`) that is not supported")


def sign(
    document: Mapping[str, Any],
    keys: Iterable[Key],
    *,
    jku: str | None = None,
    expires: int | None = None,
    counter: bool = False,
) -> list[dict[str, str]]:
    """The entries to add to a card's `signatures`."""
    whole, *partial = forms_to_sign(document)
    marked: list[tuple[Form, dict[str, Any]]]
    if counter:
        marked = [(whole, {COUNTERSIGNS: _digests(document)})]
    else:
        marked = [(whole, {}), *((form, {PARTIAL: True}) for form in partial)]
    entries = []
    for key in keys:
        ends = min((each for each in (expires, key.expires) if each is not None), default=None)
        header = {"alg": key.algorithms[0], "typ": "JOSE", "kid": key.kid, "jku": jku, "exp": ends}
        header = {name: value for name, value in header.items() if value is not None}
        for form, marks in marked:
            protected = segment(header | marks)
            signature = base64url(key.sign(_input(protected, form)))
            entries.append({"protected": protected, "signature": signature})
    return entries


def check_unexpired(keys: Iterable[Key]) -> None:
    for key in keys:
        if key.expires is not None and key.expires <= time.time():
            raise SetupError(
                f"The signing key {quoted(key.kid)} expired at {moment(key.expires)}; "
                "`depute keys new FILE` makes another."
            )


def entries_of(document: Mapping[str, Any]) -> list[Any]:
    listed = document.get("signatures") or []
    return listed if isinstance(listed, list) else [listed]


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _digests(document: Mapping[str, Any]) -> list[str]:
    digests = []
    for number, entry in enumerate(entries_of(document), 1):
        try:
            signature = Signature.read(entry)
        except ValueError as error:
            raise SetupError(f"Signature {number} {error}, so it is not countersigned.") from None
        if not signature.header.keys() & {PARTIAL, COUNTERSIGNS}:
            digests.append(signature.digest)
    if not digests:
        raise SetupError("The card has no signature to countersign; its owner signs it first.")
    return digests


def _input(protected: str, form: Form) -> bytes:
    return f"{protected}.{base64url(form.payload)}".encode()
