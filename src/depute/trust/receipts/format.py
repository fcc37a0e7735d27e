"""What a receipt says, what opens it, and its signed form: a JWS in the general JSON syntax."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import msgspec
import rfc8785
from msgspec import Meta, Struct

from depute.protocol.base64url import base64url, from_base64url
from depute.protocol.errors import SetupError
from depute.protocol.states import TaskState
from depute.trust.encoding import sha256
from depute.trust.jws import MAX_SIGNATURES, Signature, sign_detached
from depute.trust.keys import Key, signing_keys
from depute.trust.receipts.digests import salted

EVIDENCE_PATH = "/.well-known/receipts"
TYPE = "depute-receipt+json"
_ALGORITHM = "EdDSA"
_MAX_PAYLOAD = 8192


class ReceiptClaims(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A receipt's payload, which is public."""

    agent: str
    seq: Annotated[int, Meta(ge=1, lt=2**53)]
    prev: str
    iat: Annotated[int, Meta(ge=0, lt=2**37)]
    state: TaskState
    task: str
    request: str
    caller: str
    result: str
    constraints: str

    def payload(self) -> bytes:
        return rfc8785.dumps(msgspec.to_builtins(self))


class MessageDigests(Struct, frozen=True):
    """The salted hashes of one of the caller's messages."""

    parts: str
    envelope: str


class Opening(Struct, frozen=True, kw_only=True):
    """What only the caller gets, and needs to check the hashes."""

    salt: str
    skill: str
    messages: list[MessageDigests]
    caller: str
    issuer: str
    tenant: str

    def request_digest(self) -> str:
        request = {"skill": self.skill, "messages": msgspec.to_builtins(self.messages)}
        return salted(self.salt, "request", request)

    def caller_digest(self) -> str:
        return salted(self.salt, "caller", [self.issuer, self.caller, self.tenant])


class ChainSummary(Struct, frozen=True):
    """A chain as far as one receipt."""

    count: int = 0
    failed: int = 0
    head: str = ""
    constraints: str = ""

    def after(self, claims: ReceiptClaims, head: str) -> "ChainSummary":
        failed = self.failed + (claims.state is TaskState.FAILED)
        return ChainSummary(self.count + 1, failed, head, claims.constraints)

    def block(self) -> dict[str, Any]:
        """The figures of a card's behaviour block."""
        if not self.count:
            return {"actionCount": 0}
        return {
            "actionCount": self.count,
            # Rounded down, so that only a chain without a failure shows 1.
            "complianceRate": (self.count - self.failed) * 10_000 // self.count / 10_000,
            "constraintHash": self.constraints,
            "head": self.head,
        }


class SignedReceipt(NamedTuple):
    """A receipt that has been read, and not yet believed."""

    payload: bytes
    signatures: list[Signature]

    @classmethod
    def read(cls, document: Any) -> "SignedReceipt":
        """Raises `ValueError` with the rest of a sentence that begins "The receipt"."""
        try:
            payload = from_base64url(document["payload"])
            entries = list(document["signatures"])
        except (ValueError, TypeError, LookupError, AttributeError):
            raise ValueError("is not a JWS with `payload` and `signatures`") from None
        if len(payload) > _MAX_PAYLOAD or not 0 < len(entries) <= MAX_SIGNATURES:
            raise ValueError("is too long, or has no signature or too many")
        try:
            signatures = list(map(Signature.read, entries))
        except ValueError as error:
            raise ValueError(f"has a signature that {error}") from None
        if any((s.header["alg"], s.header.get("typ")) != (_ALGORITHM, TYPE) for s in signatures):
            raise ValueError(f"has a signature that is not {_ALGORITHM} with the `typ` {TYPE}")
        return cls(payload, signatures)

    @property
    def hash(self) -> str:
        return sha256(self.payload)

    def claims(self) -> ReceiptClaims:
        try:
            return msgspec.json.decode(self.payload, type=ReceiptClaims)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise ValueError("has a payload that is not a receipt's") from None


class ReceiptSigner:
    """Signs receipts. Ed25519 is deterministic, so the same keys always give the same bytes."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys = list(keys)

    def sign(self, payload: bytes) -> dict[str, Any]:
        signatures = [
            sign_detached({"alg": _ALGORITHM, "kid": key.kid, "typ": TYPE}, payload, key)
            for key in self.keys
        ]
        return {"payload": base64url(payload), "signatures": signatures}


def receipt_signer(paths: Iterable[str]) -> ReceiptSigner:
    keys = [key for key in signing_keys(paths) if _ALGORITHM in key.algorithms]
    if not keys:
        raise SetupError(
            "An agent with receipts=True needs an Ed25519 --signing-key; "
            "`depute keys new FILE --alg Ed25519` makes one."
        )
    return ReceiptSigner(keys)
