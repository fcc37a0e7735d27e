"""Decides who has signed a request: the headers first, then the body, and the nonce last."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from depute.protocol.errors import quoted
from depute.trust.keys import Key, is_time
from depute.trust.requests.digests import check_digest
from depute.trust.requests.message import (
    ALGORITHMS,
    CARD_HEADER,
    WEBHOOK_TAG,
    Component,
    Refusal,
    Request,
    dictionary,
    signature_base,
)
from depute.trust.signatures import moment

Who = TypeVar("Who")
# Takes a name until a time, and says whether it was free.
Spend = Callable[[str, float], Awaitable[bool]]

OLDEST_SECONDS = 300
_AHEAD_SECONDS = 60
# A nonce outlasts its signature by this, as the replica that removes it has a clock of its own.
_MARGIN_SECONDS = 300
_MAX_SIGNATURES = 4
REQUIRED = ("@method", "@authority", "@path", "content-digest")
# These say who calls, on whose behalf, and which delivery it is: nobody else may add or change one.
_COVERED_IF_PRESENT = (CARD_HEADER, "a2a-authority", "webhook-id")


class Claim(NamedTuple):
    """One signature of a request, not yet verified."""

    components: list[Component]
    parameters: dict[str, Any]
    value: bytes

    def is_by(self, key: Key, request: Request) -> bool:
        named = self.parameters.get("alg")
        algorithms = key.algorithms if named is None else [ALGORITHMS.get(str(named), "")]
        base = signature_base(request, self.components, self.parameters)
        # Ed25519 has two names in JOSE, and one try will do.
        tried = (each for each in algorithms if each != "Ed25519")
        return any(key.verifies(each, base, self.value) for each in tried)


class Signatory(NamedTuple, Generic[Who]):
    who: Who
    key: Key


# The keys that a `keyid` may stand for in a request. Raises `Refusal` if there is none.
Finder = Callable[[str, Request], Awaitable[Sequence[Signatory[Who]]]]


async def signatory(
    readings: Sequence[Request],
    find: Finder[Who],
    body: Callable[[], Awaitable[bytes]],
    spend: Spend,
    *,
    is_webhook: bool = False,
) -> Signatory[Who]:
    """Who signed a request, or `Refusal`. `readings` differ in the name that it was sent to."""
    request, valid, refusals = readings[0], [], []
    for claim in claims(request):
        try:
            _check_terms(claim, request, is_webhook)
            valid.append((claim, await _verified(claim, readings, find)))
        except Refusal as refusal:
            refusals.append(str(refusal))
    if not valid:
        raise Refusal(" ".join(dict.fromkeys(refusals)))
    check_digest(request, await body())
    # All of them, or the request could be sent again with the first taken off.
    for claim, (_, key) in valid:
        await spend_once(spend, key, claim.parameters["nonce"], claim.parameters["created"])
    return valid[0][1]


def claims(request: Request) -> list[Claim]:
    inputs, values = dictionary(request, "signature-input"), dictionary(request, "signature")
    if not inputs:
        raise Refusal("The request is not signed: it has no Signature-Input (RFC 9421).")
    if len(inputs) > _MAX_SIGNATURES:
        raise Refusal(f"The request has more than {_MAX_SIGNATURES} signatures.")
    found = []
    for label, (components, parameters) in inputs.items():
        if not isinstance(components, list) or any(type(name) is not str for name, _ in components):
            raise Refusal(f"Signature-Input's {quoted(label)} is not a list of quoted names.")
        if not isinstance(value := values.get(label, (None,))[0], bytes):
            raise Refusal(f"The header Signature has no bytes under the label {quoted(label)}.")
        found.append(Claim(components, parameters, value))
    return found


async def spend_once(spend: Spend, key: Key, nonce: str, created: float) -> None:
    # Again, since a body that is sent slowly enough would outlast the record of its nonce.
    check_time(created)
    name = hashlib.sha256(f"{key.thumbprint} {nonce}".encode()).hexdigest()[:40]
    if not await spend(f"nonce/{name}", created + OLDEST_SECONDS + _MARGIN_SECONDS):
        raise Refusal("The request is a replay: its nonce has been used. Sign each try anew.")


def check_time(created: float) -> None:
    now = time.time()
    if not -_AHEAD_SECONDS <= now - created <= OLDEST_SECONDS:
        lapse = "stale" if created < now else "from the future"
        raise Refusal(
            f"The signature is {lapse}: it was made at {moment(created)}, and it is now "
            f"{moment(now)}. Check the sender's clock."
        )


def check_key(key: Key) -> None:
    if key.expires is not None and key.expires <= time.time():
        raise Refusal(f"The key {quoted(key.kid)} expired at {moment(key.expires)}.")


def _check_terms(claim: Claim, request: Request, is_webhook: bool) -> None:
    needed = [
        *REQUIRED,
        *(["@query"] if request.query else []),
        *filter(request.header, _COVERED_IF_PRESENT),
    ]
    if missing := [name for name in needed if (name, {}) not in claim.components]:
        raise Refusal(f"The signature must also cover {', '.join(missing)}.")
    given = claim.parameters
    if given.get("tag") == WEBHOOK_TAG and not is_webhook:
        raise Refusal("The signature was made for a webhook, and does not count for a request.")
    for name in ("keyid", "nonce"):
        if not (type(given.get(name)) is str and given[name]):
            raise Refusal(f"The signature has no `{name}`, in quotes.")
    if not (is_time(given.get("created")) and is_time(given.get("expires", 0))):
        raise Refusal("The signature needs `created`, and any `expires`, in seconds since 1970.")
    check_time(given["created"])
    if "expires" in given and given["expires"] <= time.time():
        raise Refusal(f"The signature expired at {moment(given['expires'])}.")
    if "alg" in given and str(given["alg"]) not in ALGORITHMS:
        raise Refusal(f"The signature's algorithm, {quoted(str(given['alg']))}, is refused.")


async def _verified(claim: Claim, readings: Sequence[Request], find: Finder[Who]) -> Signatory[Who]:
    request = readings[0]
    for found in await find(claim.parameters["keyid"], request):
        if any(claim.is_by(found.key, each) for each in readings):
            check_key(found.key)
            return found
    raise Refusal(
        "The signature does not match: the request was changed, or was signed by another key or "
        f"for another address than {quoted(request.authority + request.path)}."
    )
