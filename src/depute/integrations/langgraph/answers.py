"""Reads a caller's answer to `interrupt()`, so that nothing but a yes is taken for consent."""

import re
from enum import StrEnum
from typing import Any

from msgspec import Struct

from depute.integrations.adapter.refusals import is_refusal
from depute.protocol.structured_input import YES_OR_NO

# The whole answer, since "yes, but only half" is no clear yes.
_CONSENT = re.compile(
    r"(yes|yeah|yep|ok|okay|sure|approved?|confirm(ed)?|go ahead)(,? (please|thanks|go ahead))?"
)
# The lone field of an object such as {"approved": true}.
_DECISION = re.compile(r"approved?|confirm(ed)?|accept(ed)?|ok|answer")


class Verbatim(Struct):
    """An answer whose text the node uses, and which is therefore never a `Refusal`."""

    value: Any


class Refusal(StrEnum):
    """The text of an answer that says no. It equals that text, and is false.

    An enum, since that is the one kind of `str` that a checkpoint gives back with its class.
    Checkpoints hold the name of this class and of this module.
    """

    NO = "no"

    @classmethod
    def _missing_(cls, value: object) -> "Refusal":
        member = str.__new__(cls, value)
        member._name_ = member._value_ = str(value)
        return member

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return repr(self.value)

    def strip(self, chars: str | None = None, /) -> "Refusal":
        return Refusal(self.value.strip(chars))

    def lower(self) -> "Refusal":
        return Refusal(self.value.lower())


# For a checkpointer that reads only the classes on its list.
ALLOWLIST = [(Refusal.__module__, Refusal.__name__)]


def yes_or_no(answer: Any) -> bool | None:
    """What an answer's text or data clearly says, or else `None`."""
    if isinstance(answer, dict) and len(answer) == 1:
        [(key, value)] = answer.items()
        return value if isinstance(value, bool) and _DECISION.fullmatch(key) else None
    if not isinstance(answer, str):
        return answer if isinstance(answer, bool) else None
    if is_refusal(answer):
        return False
    words = answer.strip().rstrip(".!").casefold()
    return True if _CONSENT.fullmatch(words) else YES_OR_NO.get(words)


def resume_value(answer: Any) -> Any:
    """What `interrupt` returns for an answer that no schema describes."""
    if isinstance(answer, Verbatim):
        return answer.value
    return Refusal(answer) if is_refusal(answer) else answer
