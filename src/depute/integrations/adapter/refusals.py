"""Tells a caller's "no" in free text, so that it is never taken for consent."""

import re

_WORDS = (
    "no|n|nope|nah|never|false|cancel|stop|abort|deny|denied|reject|rejected|decline|declined|"
    "refuse|refused|not ok|not okay|not now|not yet|not approved|don['\u2019]?t|do not|nein|non"
)
# The word is the whole answer or its first clause, which "no more than 3" and "No. 5" are not.
_REFUSAL = re.compile(
    rf"[\s\"'*]*({_WORDS})( thanks| thank you| way| please| it| do it| do that)?"
    r"([\s\"'*.!]*$|(?!\.\s+\d)\s*[,.;:!\-\u2013\u2014]+\s|\s*\n)",
    re.IGNORECASE,
)


def is_refusal(answer: object) -> bool:
    return isinstance(answer, str) and bool(_REFUSAL.match(answer))
