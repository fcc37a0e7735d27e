"""Writes and reads a card's signatures: JWS with a detached payload (specification 8.4.2)."""

from collections.abc import Iterable, Mapping
from typing import Any

from depute.protocol.errors import SetupError
from depute.trust.cards.canonical import Form, forms_to_sign
from depute.trust.jws import Signature, sign_detached
from depute.trust.keys import Key

# In the protected header of a signature that is there for the official SDKs, beside one that
# covers more. Were it accepted, removing the other would remove a card's security requirements.
PARTIAL = "partial"
# In the protected header of a countersignature: the digests of the signatures that it endorses.
COUNTERSIGNS = "countersigns"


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
        entries += [sign_detached(header | marks, form.payload, key) for form, marks in marked]
    return entries


def entries_of(document: Mapping[str, Any]) -> list[Any]:
    listed = document.get("signatures") or []
    return listed if isinstance(listed, list) else [listed]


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
