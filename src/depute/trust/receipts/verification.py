"""Checks a receipt against a policy, the task that it came with, and what was sent."""

import functools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from depute.protocol.card import AgentCard
from depute.protocol.errors import DeputeError, SetupError, quoted
from depute.protocol.extensions import RECEIPTS
from depute.protocol.model import (
    Event,
    Message,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from depute.protocol.snapshot import Snapshot
from depute.protocol.states import TaskState
from depute.protocol.values import to_parts
from depute.trust.cards.verification import verify
from depute.trust.encoding import sha256
from depute.trust.jwks import KeySets
from depute.trust.jws import find_signer
from depute.trust.keys import Key, keys_in
from depute.trust.parties import Party
from depute.trust.receipts.digests import envelope_digest, parts_digest, result_digest
from depute.trust.receipts.format import Opening, ReceiptClaims, SignedReceipt
from depute.trust.revocation import Revocations
from depute.trust.rules import Policy, rules_of
from depute.trust.times import moment

Card = bytes | AgentCard | Mapping[str, Any]


class UntrustedReceiptError(DeputeError):
    """A receipt, or a chain of them, does not hold. The text says which, and why."""


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """What a receipt that has been checked attests. `document` is its JSON, to keep."""

    agent: str
    # The thumbprint of the key that signed.
    key: str
    seq: int
    hash: str
    issued: datetime
    state: TaskState
    skill: str
    caller: str
    issuer: str
    tenant: str
    # How many messages the caller sent to the task.
    messages: int
    document: dict[str, Any] = field(repr=False)


class ReceiptVerifier:
    """Whose receipts count: the keys that a verified card declares, or else the policy's own."""

    def __init__(self, trust: Policy, card: AgentCard | None) -> None:
        rules = rules_of(trust)
        if card is None and rules.needs_card:
            raise SetupError("This Trust makes demands that only a card can meet; give the card.")
        self._sets, self._began = KeySets(), time.monotonic()
        self._party = rules.signers if card is None else _declared(card)
        self._revocations = Revocations(trust, self._sets)

    async def accept(self, signed: SignedReceipt) -> tuple[ReceiptClaims, Key]:
        """Raises `ValueError` with the rest of a sentence that begins "The receipt"."""
        reasons = []
        for signature in signed.signatures:
            try:
                kid, is_by = (
                    signature.header["kid"],
                    functools.partial(signature.is_over, signed.payload),
                )
                key = await find_signer(self._party, kid, is_by, self._sets, self._began)
                claims = signed.claims()
                await self._check_key(key, kid, claims)
                return claims, key
            except ValueError as error:
                reasons.append(str(error))
        raise ValueError("; and ".join(dict.fromkeys(reasons)))

    async def _check_key(self, key: Key, kid: str, claims: ReceiptClaims) -> None:
        if claims.iat >= (ends := math.inf if key.expires is None else key.expires):
            raise ValueError(f"is dated after its key expired, at {moment(ends)}")
        await self._revocations.refresh()
        names = dict.fromkeys((key.kid, key.thumbprint, kid), f"The key {quoted(kid)}")
        if refusal := self._revocations.refusal(names):
            raise ValueError(f"does not count: {refusal[0].lower()}{refusal[1:].rstrip('.')}")


def params_of(card: AgentCard) -> dict[str, Any]:
    for extension in card.capabilities.extensions:
        if extension.uri == RECEIPTS:
            return extension.params or {}
    raise UntrustedReceiptError("The card says nothing of receipts.")


async def check(
    trust: Policy,
    held: Task | Iterable[Event | StreamResponse],
    sent: Sequence[Any],
    caller: str | None,
    card: Card | None,
) -> Receipt:
    task = held if isinstance(held, Task) else _folded(held)
    document = (task.metadata or {}).get(RECEIPTS)
    if document is None:
        why = "its agent gave none" if task.state.terminal else f"it has not ended ({task.state})"
        raise UntrustedReceiptError(f"The task has no receipt: {why}.")
    verified = None if card is None else (await verify(trust, card, KeySets())).card
    signers = ReceiptVerifier(trust, verified)
    try:
        signed = SignedReceipt.read(document)
        claims, key = await signers.accept(signed)
        opening = opening_in(document, claims)
        check_end(claims, task.id, task.state)
        check_result(claims, opening, task)
        _check_sent(opening, sent)
        if caller is not None and caller != opening.caller:
            raise ValueError(f"is for the caller {quoted(opening.caller)}, not {quoted(caller)}")
    except ValueError as error:
        raise UntrustedReceiptError(f"The receipt {error}.") from None
    return Receipt(
        agent=claims.agent,
        key=key.thumbprint,
        seq=claims.seq,
        hash=signed.hash,
        issued=datetime.fromtimestamp(claims.iat, UTC),
        state=claims.state,
        skill=opening.skill,
        caller=opening.caller,
        issuer=opening.issuer,
        tenant=opening.tenant,
        messages=len(opening.messages),
        document=document,
    )


def _declared(card: AgentCard) -> Party:
    try:
        return Party(tuple(keys_in(params_of(card).get("keys"))), ())
    except ValueError as error:
        raise UntrustedReceiptError(f"The card's key set for receipts is bad: {error}.") from None


def opening_in(document: Any, claims: ReceiptClaims) -> Opening:
    try:
        opening = msgspec.convert(document.get("opening"), Opening)
    except msgspec.ValidationError:
        raise ValueError("lacks the `opening` that its caller was given") from None
    if opening.request_digest() != claims.request:
        raise ValueError("has an opening whose salt, skill or messages were changed")
    if opening.caller_digest() != claims.caller:
        raise ValueError("has an opening whose caller or tenant was changed")
    return opening


def check_end(claims: ReceiptClaims, task_id: str, state: TaskState) -> None:
    if claims.task != sha256(task_id.encode()):
        raise ValueError("is for another task")
    if claims.state is not state:
        raise ValueError(f"says that the task ended {claims.state.name}, not {state.name}")


def check_result(claims: ReceiptClaims, opening: Opening, task: Task) -> None:
    if not is_digest(claims.result, result_digest, opening.salt, task):
        raise ValueError("is for another result: the artifacts, last words or context differ")


def _check_sent(opening: Opening, sent: Sequence[Any]) -> None:
    if len(sent) > len(opening.messages):
        raise ValueError(f"is for {len(opening.messages)} message(s), not {len(sent)}")
    for number, (value, bound) in enumerate(zip(sent, opening.messages, strict=False), 1):
        parts = value.parts if isinstance(value, Message) else to_parts(value)
        if not is_digest(bound.parts, parts_digest, opening.salt, parts, is_first=number == 1):
            raise ValueError(f"is for another request: the content of message {number} differs")
        has_envelope = isinstance(value, Message) and value.message_id
        if has_envelope and not is_digest(bound.envelope, envelope_digest, opening.salt, value):
            raise ValueError(
                f"is for another request: the id or metadata of message {number} differs"
            )


def is_digest(claimed: str, digest_of: Callable[..., str], *args: Any, **options: Any) -> bool:
    return any(digest_of(*args, **options, rounded=each) == claimed for each in (False, True))


def _folded(events: Iterable[Event | StreamResponse]) -> Task:
    """The task that a stream or a webhook has told of."""
    snapshot = metadata = None
    for each in events:
        event = each.event if isinstance(each, StreamResponse) else each
        if isinstance(event, Task):
            snapshot, metadata = Snapshot(event), event.metadata
        elif snapshot and isinstance(event, TaskArtifactUpdateEvent):
            snapshot.add_artifact(event.artifact, append=event.append)
        elif snapshot and isinstance(event, TaskStatusUpdateEvent):
            snapshot.set_status(event.status)
            metadata = event.metadata
    if snapshot is None:
        raise SetupError("A receipt is checked against a Task, or all the events of one.")
    return msgspec.structs.replace(snapshot.task(), metadata=metadata)
