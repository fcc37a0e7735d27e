"""Writes and reads a card's signatures: JWS with a detached payload (specification 8.4.2)."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import rfc8785
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from depute.protocol.errors import SetupError, quoted
from depute.trust.forms import Form, forms_to_sign
from depute.trust.keys import ALGORITHMS, Key, is_time

# In the protected header of a signature that is there for the official SDKs, beside one that
# covers more. Were it accepted, removing the other would remove a card's security requirements.
PARTIAL = "partial"
# In the protected header of a countersignature: the digests of the signatures that it endorses.
COUNTERSIGNS = "countersigns"
MOST_SIGNATURES = 32
_LONGEST_HEADER = 16384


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
            header = json.loads(urlsafe_b64decode(protected[:_LONGEST_HEADER].encode("ascii")))
            value = urlsafe_b64decode(entry["signature"].encode("ascii"))
            is_whole = len(protected) <= _LONGEST_HEADER
            is_sound = is_whole and all(isinstance(header[name], str) for name in ("alg", "kid"))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            is_sound = False
        if not is_sound:
            raise ValueError("is not a JWS with `alg` and `kid` in its protected header")
        if header["alg"] not in ALGORITHMS:
            raise ValueError(f"uses the algorithm {quoted(header['alg'])}, which is refused")
        if "crit" in header or "b64" in header:
            raise ValueError("needs an extension of JWS (`crit`) that is not supported")
        if not all(is_time(header.get(name, 0)) for name in ("exp", "nbf")):
            raise ValueError("has an `exp` or `nbf` that is no time")
        return cls(protected, header, value)

    @property
    def digest(self) -> str:
        written = self.protected.encode() + b"." + urlsafe_b64encode(self.value)
        return urlsafe_b64encode(hashlib.sha256(written).digest()).decode()

    def is_over(self, form: Form, key: Key) -> bool:
        return key.verifies(self.header["alg"], _input(self.protected, form), self.value)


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
            protected = urlsafe_b64encode(rfc8785.dumps(header | marks)).decode()
            signature = urlsafe_b64encode(key.sign(_input(protected, form))).decode()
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
    return protected.encode() + b"." + urlsafe_b64encode(form.payload)
