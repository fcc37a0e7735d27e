"""Decides who has signed a request: the headers first, then the body, and the nonce last."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from depute.protocol.errors import quoted
from depute.trust.keys import Key, is_time
from depute.trust.requests.message import (
    ALGORITHMS,
    CARD_HEADER,
    WEBHOOK_TAG,
    Component,
    Request,
    SignatureError,
    check_digest,
    dictionary,
    signature_base,
)
from depute.trust.times import moment

Who = TypeVar("Who")
# Takes a name until a time, and says whether it was free.
UseNonce = Callable[[str, float], Awaitable[bool]]

OLDEST_SECONDS = 300
_AHEAD_SECONDS = 60
# A nonce outlasts its signature by this, as the replica that removes it has a clock of its own.
_MARGIN_SECONDS = 300
_MAX_SIGNATURES = 4
REQUIRED = ("@method", "@authority", "@path", "content-digest")
# These say who calls, on whose behalf, and which delivery it is: nobody else may add or change one.
_COVERED_IF_PRESENT = (CARD_HEADER, "a2a-authority", "webhook-id")


class RequestSignature(NamedTuple):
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


# The keys that a `keyid` may stand for in a request. Raises `SignatureError` if there is none.
KeyFinder = Callable[[str, Request], Awaitable[Sequence[Signatory[Who]]]]


async def signatory(
    readings: Sequence[Request],
    find: KeyFinder[Who],
    body: Callable[[], Awaitable[bytes]],
    use_nonce: UseNonce,
    *,
    is_webhook: bool = False,
) -> Signatory[Who]:
    """Who signed a request, or `SignatureError`. `readings` differ only in the host name."""
    request, valid, refusals = readings[0], [], []
    for claim in signatures_of(request):
        try:
            _check_parameters(claim, request, is_webhook)
            valid.append((claim, await _verified(claim, readings, find)))
        except SignatureError as refusal:
            refusals.append(str(refusal))
    if not valid:
        raise SignatureError(" ".join(dict.fromkeys(refusals)))
    check_digest(request, await body())
    # All of them, or the request could be sent again with the first taken off.
    for claim, (_, key) in valid:
        await use_nonce_once(use_nonce, key, claim.parameters["nonce"], claim.parameters["created"])
    return valid[0][1]


def signatures_of(request: Request) -> list[RequestSignature]:
    inputs, values = dictionary(request, "signature-input"), dictionary(request, "signature")
    if not inputs:
        raise SignatureError("The request is not signed: it has no Signature-Input (RFC 9421).")
    if len(inputs) > _MAX_SIGNATURES:
        raise SignatureError(f"The request has more than {_MAX_SIGNATURES} signatures.")
    found = []
    for label, (components, parameters) in inputs.items():
        if not isinstance(components, list) or any(type(name) is not str for name, _ in components):
            raise SignatureError(
                f"Signature-Input's {quoted(label)} is not a list of quoted names."
            )
        if not isinstance(value := values.get(label, (None,))[0], bytes):
            raise SignatureError(
                f"The header Signature has no bytes under the label {quoted(label)}."
            )
        found.append(RequestSignature(components, parameters, value))
    return found


async def use_nonce_once(use_nonce: UseNonce, key: Key, nonce: str, created: float) -> None:
    # Again, since a body that is sent slowly enough would outlast the record of its nonce.
    check_time(created)
    name = hashlib.sha256(f"{key.thumbprint} {nonce}".encode()).hexdigest()[:40]
    if not await use_nonce(f"nonce/{name}", created + OLDEST_SECONDS + _MARGIN_SECONDS):
        raise SignatureError(
            "The request is a replay: its nonce has been used. Sign each try anew."
        )


def check_time(created: float) -> None:
    now = time.time()
    if not -_AHEAD_SECONDS <= now - created <= OLDEST_SECONDS:
        lapse = "stale" if created < now else "from the future"
        raise SignatureError(
            f"The signature is {lapse}: it was made at {moment(created)}, and it is now "
            f"{moment(now)}. Check the sender's clock."
        )


def check_key(key: Key) -> None:
    if key.expires is not None and key.expires <= time.time():
        raise SignatureError(f"The key {quoted(key.kid)} expired at {moment(key.expires)}.")


def _check_parameters(claim: RequestSignature, request: Request, is_webhook: bool) -> None:
    needed = [
        *REQUIRED,
        *(["@query"] if request.query else []),
        *filter(request.header, _COVERED_IF_PRESENT),
    ]
    if missing := [name for name in needed if (name, {}) not in claim.components]:
        raise SignatureError(f"The signature must also cover {', '.join(missing)}.")
    given = claim.parameters
    if given.get("tag") == WEBHOOK_TAG and not is_webhook:
        raise SignatureError(
            "The signature was made for a webhook, and does not count for a request."
        )
    for name in ("keyid", "nonce"):
        if not (type(given.get(name)) is str and given[name]):
            raise SignatureError(f"The signature has no `{name}`, in quotes.")
    if not (is_time(given.get("created")) and is_time(given.get("expires", 0))):
        raise SignatureError(
            "The signature needs `created`, and any `expires`, in seconds since 1970."
        )
    check_time(given["created"])
    if "expires" in given and given["expires"] <= time.time():
        raise SignatureError(f"The signature expired at {moment(given['expires'])}.")
    if "alg" in given and str(given["alg"]) not in ALGORITHMS:
        raise SignatureError(f"The signature's algorithm, {quoted(str(given['alg']))}, is refused.")


async def _verified(
    claim: RequestSignature, readings: Sequence[Request], find: KeyFinder[Who]
) -> Signatory[Who]:
    request = readings[0]
    for found in await find(claim.parameters["keyid"], request):
        if any(claim.is_by(found.key, each) for each in readings):
            check_key(found.key)
            return found
    raise SignatureError(
        "The signature does not match: the request was changed, or was signed by another key or "
        f"for another address than {quoted(request.authority + request.path)}."
    )
