"""Finds the receipt in a document that a caller has kept, and holds the document to it."""

import json
from typing import Any

from depute.protocol.errors import A2AError
from depute.protocol.extensions import RECEIPTS
from depute.protocol.model import Role, Task, TaskStatusUpdateEvent
from depute.protocol.webhooks import read_webhook
from depute.trust.receipts.checking import check_end, check_result, opening_in
from depute.trust.receipts.digests import parts_digest
from depute.trust.receipts.format import Opening, Signed

_MEMBERS = {"payload", "signatures", "opening"}


def receipt_in(document: dict[str, Any]) -> Signed:
    """The receipt, not yet believed, that a document is or has.

    Raises `ValueError` with the rest of a sentence that begins "The receipt".
    """
    if document.keys() <= _MEMBERS:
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
    for index, message in enumerate(sent, left_out):
        digest = parts_digest(opening.salt, message.parts, is_first=index == 0)
        if digest != opening.messages[index].parts:
            raise ValueError(f"is for another request: the content of message {index + 1} differs")
