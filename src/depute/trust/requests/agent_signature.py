"""The `Agent-Signature` header of OpenAPI's `x-agent-trust`, as far as its text defines it."""

import base64
import hashlib
from collections.abc import Awaitable, Callable
from datetime import datetime

from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from depute.trust.keys import is_time
from depute.trust.requests.message import Request, SignatureError, dictionary
from depute.trust.requests.verification import (
    KeyFinder,
    Signatory,
    UseNonce,
    Who,
    check_key,
    check_time,
    use_nonce_once,
)

HEADER = "agent-signature"


async def agent_signatory(
    request: Request,
    find: KeyFinder[Who],
    body: Callable[[], Awaitable[bytes]],
    use_nonce: UseNonce,
) -> Signatory[Who]:
    """Who signed a request, or `SignatureError`."""
    given = {name: value for name, (value, _) in dictionary(request, HEADER).items()}
    if not {"keyid", "ts", "sig"} <= given.keys():
        raise SignatureError("Agent-Signature needs `keyid`, `ts` and `sig`.")
    if str(given.get("alg", "ES256")) != "ES256":
        raise SignatureError("Agent-Signature's `alg` must be ES256.")
    if request.header("a2a-authority"):
        raise SignatureError("Agent-Signature does not cover A2A-Authority; sign as RFC 9421 says.")
    created, signatures = _seconds(given["ts"]), _forms(given["sig"])
    check_time(created)
    candidates = await find(str(given["keyid"]), request)
    digest = hashlib.sha256(await body()).hexdigest()
    signed = f"{request.method} {request.target}\n{given['ts']}\n{digest}"
    for found in candidates:
        if any(found.key.verifies("ES256", signed.encode(), each) for each in signatures):
            check_key(found.key)
            # It has no nonce. The signature cannot stand in, since anyone can rewrite one of ECDSA.
            await use_nonce_once(use_nonce, found.key, signed, created)
            return found
    raise SignatureError(
        "Agent-Signature does not match: the request was changed, or another key signed."
    )


def _seconds(given: object) -> float:
    try:
        if isinstance(given, str) and (time := datetime.fromisoformat(given)).tzinfo:
            given = time.timestamp()
    except ValueError:
        pass
    if not (isinstance(given, int | float) and is_time(given)):
        raise SignatureError(
            "Agent-Signature's `ts` is seconds since 1970, or an RFC 3339 time in quotes."
        )
    return given


def _forms(given: object) -> list[bytes]:
    """As JOSE writes it. The text names ES256, which is that, while its example reads DER."""
    try:
        value = given if isinstance(given, bytes) else base64.b64decode(str(given), validate=True)
    except ValueError:
        raise SignatureError("Agent-Signature's `sig` is not base64.") from None
    try:
        return [b"".join(each.to_bytes(32) for each in decode_dss_signature(value)), value]
    except (ValueError, OverflowError):
        return [value]
