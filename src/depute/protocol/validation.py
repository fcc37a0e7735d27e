"""What a request must hold beyond its types (specification 5.7), the same on every binding."""

from collections.abc import Iterable, Sequence

import msgspec

from depute.protocol.card import AgentExtension
from depute.protocol.errors import ExtensionSupportRequiredError, InvalidParamsError
from depute.protocol.model import Role
from depute.protocol.requests import SendMessageRequest

# Context ids are chosen by callers, and are indexed.
MAX_ID = 255
# A smaller document is read quickly, whatever it holds.
_LARGE_BYTES = 256 * 1024


class _UnreadMessage(msgspec.Struct):
    parts: list[msgspec.Raw] = []
    # Their name in 0.3's proto.
    content: list[msgspec.Raw] = []


class _UnreadRequest(msgspec.Struct):
    message: _UnreadMessage


def count_parts(document: bytes | msgspec.Raw, max_parts: int) -> None:
    """Refuse a request's JSON for too many parts before reading them, which could take seconds."""
    if len(document) < _LARGE_BYTES:
        return
    try:
        request = msgspec.json.decode(document, type=_UnreadRequest)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return  # The full reading says what is wrong.
    _check_parts(len(request.message.parts or request.message.content), max_parts)


def _check_parts(count: int, max_parts: int) -> None:
    if count > max_parts:
        problem = f"At most {max_parts} parts are allowed (max_parts), not {count}"
        raise _invalid("message.parts", problem)


def check_send(request: SendMessageRequest, max_parts: int) -> None:
    message = request.message
    require(message.message_id, "message.messageId")
    require(message.role is not Role.UNSPECIFIED, "message.role")
    if not message.parts:
        raise _invalid("message.parts", "At least one part is required")
    _check_parts(len(message.parts), max_parts)
    if len(message.reference_task_ids) > max_parts:
        raise _invalid("message.referenceTaskIds", f"At most {max_parts} are allowed (max_parts)")
    if len(message.context_id) > MAX_ID:
        raise _invalid("message.contextId", f"At most {MAX_ID} characters are allowed")
    if request.configuration:
        check_history_length(request.configuration.history_length, "configuration.historyLength")


def check_history_length(length: int | None, field: str = "historyLength") -> None:
    if length is not None and length < 0:
        raise _invalid(field, f"Must not be negative, but is {length}")


def require(value: object, field: str) -> None:
    if not value:
        raise _invalid(field, "This field is required")


def _invalid(field: str, problem: str) -> InvalidParamsError:
    return InvalidParamsError(f"{field}: {problem}", field=field)


def activate(offered: Sequence[AgentExtension], headers: Iterable[str]) -> tuple[str, ...]:
    """The extensions that a request's `A2A-Extensions` name: at least the required ones."""
    if not offered:
        return ()
    named = {*map(str.strip, ",".join(headers).split(","))}
    for each in offered:
        if each.required and each.uri not in named:
            raise ExtensionSupportRequiredError(
                f"This agent requires the extension {each.uri}. Name it in A2A-Extensions.",
                metadata={"extension": each.uri},
            )
    return tuple(each.uri for each in offered if each.uri in named)
