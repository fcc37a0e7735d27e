"""Finds the receipt in a document that a caller has kept, and holds the document to it."""

import json
from typing import Any

from depute.protocol.errors import A2AError, quoted
from depute.protocol.extensions import RECEIPTS
from depute.protocol.model import Message, Role, Task, TaskStatusUpdateEvent
from depute.protocol.webhook_bodies import read_webhook
from depute.trust.receipts.checking import check_end, check_result, is_digest, opening_in
from depute.trust.receipts.digests import envelope_digest, parts_digest
from depute.trust.receipts.format import Opening, Signed

_MEMBERS = {"payload", "signatures", "opening"}


def receipt_in(document: dict[str, Any]) -> Signed:
    """The receipt, not yet believed, that a document is or has.

    Raises `ValueError` with the rest of a sentence that begins "The receipt".
    """
    if is_bare_receipt(document):
        signed = Signed.read(document)
        if "opening" in document:
            opening_in(document, signed.claims())
        return signed
    shown = _shown(document)
    if (receipt := (shown.metadata or {}).get(RECEIPTS)) is None:
        raise ValueError("is not in that task: it has not ended, or its agent gave none")
    signed = Signed.read(receipt)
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


def _shown(document: dict[str, Any]) -> Task | TaskStatusUpdateEvent:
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
    """What a document that `receipt_in` accepts says, and its receipt cannot confirm."""
    if is_bare_receipt(document):
        return []
    shown, found = _shown(document), []
    if isinstance(shown, Task):
        earlier = shown.history[:-1] if shown.status.message else shown.history
        if count := sum(each.role is Role.AGENT for each in earlier):
            found.append(f"{count} message(s) from the agent in the history")
    if (shown.metadata or {}).keys() - {RECEIPTS}:
        found.append("the task's other metadata")
    return found


def is_bare_receipt(document: dict[str, Any]) -> bool:
    return document.keys() <= _MEMBERS
