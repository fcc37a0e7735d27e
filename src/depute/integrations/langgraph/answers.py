"""Makes a caller's "no" false, so that `if interrupt("Pay?"):` does not take it for consent."""

import re
from enum import StrEnum
from typing import Any

_WORDS = (
    "no|n|nope|nah|never|false|0|cancel|stop|abort|deny|denied|reject|rejected|decline|declined|"
    "refuse|refused|not ok|not okay|not now|not yet|not approved|don['\u2019]?t|do not|nein|non"
)
# The word is the whole answer or its first clause, so "no more than 3" and "0.5" are no refusals.
_REFUSAL = re.compile(
    rf"[\s\"'*]*({_WORDS})( thanks| thank you| way| please| it| do it| do that)?"
    r"([\s\"'*.!]*$|\s*[,.;:!\-\u2013\u2014]+\s|\s*\n)",
    re.IGNORECASE,
)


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


# For a checkpointer that reads only the classes on its list.
ALLOWLIST = [(Refusal.__module__, Refusal.__name__)]


def resume_value(answer: Any) -> Any:
    """What `interrupt` returns for an answer that no schema describes."""
    return Refusal(answer) if isinstance(answer, str) and _REFUSAL.match(answer) else answer
