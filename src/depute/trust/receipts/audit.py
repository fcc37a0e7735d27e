"""Audits a chain of receipts, and compares it with receipts and tasks that a caller has saved."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from depute.protocol.card import AgentCard
from depute.protocol.errors import A2AError, quoted
from depute.protocol.extensions import RECEIPTS
from depute.protocol.model import Message, Role, Task, TaskStatusUpdateEvent
from depute.protocol.webhooks import read_webhook
from depute.trust.receipts.digests import envelope_digest, parts_digest
from depute.trust.receipts.format import ChainSummary, Opening, ReceiptClaims, SignedReceipt
from depute.trust.receipts.verification import (
    ReceiptVerifier,
    UntrustedReceiptError,
    check_end,
    check_result,
    is_digest,
    opening_in,
    params_of,
)
from depute.trust.rules import Policy

_MEMBERS = {"payload", "signatures", "opening"}


class BrokenChainError(UntrustedReceiptError):
    def __init__(self, seq: int, reason: str) -> None:
        super().__init__(f"Receipt {seq} {reason}.")


async def audit(
    trust: Policy, documents: Iterable[Any], card: AgentCard | None, held: Iterable[Any]
) -> ChainSummary:
    """The figures of a sound chain. `card` has been verified.

    `held` are receipts from before, or tasks with them, which must be as their receipts say.
    """
    signers, rest = ReceiptVerifier(trust, card), iter(documents)
    behavior = {} if card is None else _behavior(card)
    kept = sorted(map(_held, held), key=lambda each: each[0])
    summary, tasks = ChainSummary(), dict[str, int]()
    for document in rest:
        seq = summary.count + 1
        try:
            if not isinstance(document, dict):
                raise ValueError("is not a JSON object: an export has one to a line, and no more")
            signed = SignedReceipt.read(document)
            claims, _ = await signers.accept(signed)
            _check_place(claims, summary, rest)
            if (first := tasks.setdefault(claims.task, seq)) != seq:
                raise ValueError(f"is a second one for the task of receipt {first}")
        except ValueError as error:
            raise BrokenChainError(seq, str(error)) from None
        summary = summary.after(claims, signed.hash)
        while kept and kept[0][0] == seq:
            if (own := kept.pop(0)[1]).hash != signed.hash:
                await _check_held(signers, own)
                raise BrokenChainError(seq, "was replaced: it is not the one that you hold")
        if behavior.get("actionCount") == seq:
            _check_behavior(behavior, summary)
    if kept:
        await _check_held(signers, kept[0][1])
        raise _cut(summary, f"you hold receipt {kept[0][0]}")
    if behavior.get("actionCount", 0) > summary.count:
        raise _cut(summary, f"the card counts {behavior['actionCount']:.0f}")
    return summary


def _check_place(claims: ReceiptClaims, before: ChainSummary, rest: Iterator[Any]) -> None:
    seq = before.count + 1
    if claims.seq < seq:
        raise ValueError(f"is not next: receipt {claims.seq} comes a second time")
    if claims.seq > seq:
        fate = "was reordered" if seq in map(_seq_of, rest) else "was removed"
        raise ValueError(f"{fate}: receipt {claims.seq} stands in its place")
    if claims.prev != before.head:
        raise ValueError("does not follow the one before it: they are of two chains, or of a fork")
    if not claims.state.terminal:
        raise ValueError(f"attests no end, but {claims.state.name}")


def _seq_of(document: Any) -> int | None:
    with contextlib.suppress(ValueError):
        return SignedReceipt.read(document).claims().seq
    return None


def _behavior(card: AgentCard) -> dict[str, Any]:
    block = params_of(card).get("behavior")
    count = block.get("actionCount") if isinstance(block, dict) else None
    is_count = isinstance(count, int | float) and count >= 0 and count % 1 == 0
    if not (isinstance(block, dict) and is_count):
        raise UntrustedReceiptError("The card has no behaviour block with an `actionCount`.")
    if count == 0:
        _check_behavior(block, ChainSummary())
    return block


def _check_behavior(behavior: dict[str, Any], summary: ChainSummary) -> None:
    found = summary.block()
    if summary.count and behavior.get("head") != summary.head:
        raise BrokenChainError(summary.count, "was replaced: it is not the card's head")
    for name in ("complianceRate", "constraintHash"):
        if behavior.get(name) != found.get(name):
            raise UntrustedReceiptError(
                f"The card's {name} is not that of its {summary.count} receipts, "
                f"which is {found.get(name, 'none')}."
            )


def _held(document: Any) -> tuple[int, SignedReceipt]:
    try:
        signed = _receipt_in(document)
        return signed.claims().seq, signed
    except ValueError as error:
        raise UntrustedReceiptError(f"The receipt that you hold {error}.") from None


async def _check_held(signers: ReceiptVerifier, signed: SignedReceipt) -> None:
    """Needed only to accuse the chain. One that is in it counts, though its key be long gone."""
    try:
        await signers.accept(signed)
    except ValueError as error:
        raise UntrustedReceiptError(
            f"The receipt that you hold is not in the chain, and {error}."
        ) from None


def _cut(summary: ChainSummary, evidence: str) -> BrokenChainError:
    return BrokenChainError(summary.count + 1, f"is missing: the chain was cut, since {evidence}")


def _receipt_in(document: dict[str, Any]) -> SignedReceipt:
    """The receipt, not yet believed, that a document is or has.

    Raises `ValueError` with the rest of a sentence that begins "The receipt".
    """
    if is_bare_receipt(document):
        signed = SignedReceipt.read(document)
        if "opening" in document:
            opening_in(document, signed.claims())
        return signed
    shown = _task_or_update(document)
    if (receipt := (shown.metadata or {}).get(RECEIPTS)) is None:
        raise ValueError("is not in that task: it has not ended, or its agent gave none")
    signed = SignedReceipt.read(receipt)
    claims = signed.claims()
    opening = opening_in(receipt, claims)
    if isinstance(shown, Task):
        check_end(claims, shown.id, shown.state)
        check_result(claims, opening, shown)
        _check_history(opening, shown)
    else:
        check_end(claims, shown.task_id, shown.state)
        if shown.status.message:
            # Last words are hashed with the artifacts, so they hold alone only if there were none.
            task = Task(id=shown.task_id, context_id=shown.context_id, status=shown.status)
            try:
                check_result(claims, opening, task)
            except ValueError:
                raise ValueError(
                    "is in a status update whose message it cannot confirm; give the whole task"
                ) from None
    return signed


def _task_or_update(document: dict[str, Any]) -> Task | TaskStatusUpdateEvent:
    """What a reply, an event or a webhook's body shows, in either version."""
    if document.keys() <= {"jsonrpc", "id", "result"} and isinstance(document.get("result"), dict):
        document = document["result"]
    if "status" in document and "kind" not in document:
        document = {"statusUpdate" if "taskId" in document else "task": document}
    try:
        event = read_webhook(json.dumps(document).encode()).event
    except A2AError as error:
        raise ValueError(f"is in no task that can be read: {error.message}") from None
    if not isinstance(event, Task | TaskStatusUpdateEvent):
        raise ValueError("is in no task: that is a message or an artifact")
    return event


def _check_history(opening: Opening, task: Task) -> None:
    """A history may be only the latest messages, so it is compared from its end."""
    sent = [each for each in task.history if each.role is not Role.AGENT]
    if (left_out := len(opening.messages) - len(sent)) < 0:
        raise ValueError(f"is for {len(opening.messages)} message(s), not {len(sent)}")
    for number, message in enumerate(sent, left_out + 1):
        _check_message(opening, number, message)
    if not task.history:
        return
    if not left_out and task.history[0].role is Role.AGENT:
        raise ValueError("is for another history: nothing comes before the caller's first message")
    last, said = task.history[-1], task.status.message
    if said and (last.role, last.parts) != (Role.AGENT, said.parts):
        raise ValueError("is for another history: the status message must be the last in it")
    for each in task.history:
        if each.task_id not in ("", task.id) or each.context_id not in ("", task.context_id):
            raise ValueError("is for another history: a message names another task or context")


def _check_message(opening: Opening, number: int, message: Message) -> None:
    bound, salt, is_first = opening.messages[number - 1], opening.salt, number == 1
    if not is_digest(bound.parts, parts_digest, salt, message.parts, is_first=is_first):
        raise ValueError(f"is for another request: the content of message {number} differs")
    if not is_digest(bound.envelope, envelope_digest, salt, message):
        raise ValueError(f"is for another request: the id or metadata of message {number} differs")
    # No hash has `skillId`. In the first message it chose the skill, which the opening names.
    named = (message.metadata or {}).get("skillId")
    if is_first and named not in (None, opening.skill):
        raise ValueError(f"is for the skill {quoted(opening.skill)}, not {quoted(str(named))}")


def unsigned_content(document: dict[str, Any]) -> list[str]:
    """What a document that `_receipt_in` accepts says, and its receipt cannot confirm."""
    if is_bare_receipt(document):
        return []
    shown, found = _task_or_update(document), []
    if isinstance(shown, Task):
        earlier = shown.history[:-1] if shown.status.message else shown.history
        if count := sum(each.role is Role.AGENT for each in earlier):
            found.append(f"{count} message(s) from the agent in the history")
    if (shown.metadata or {}).keys() - {RECEIPTS}:
        found.append("the task's other metadata")
    return found


def is_bare_receipt(document: dict[str, Any]) -> bool:
    return document.keys() <= _MEMBERS
