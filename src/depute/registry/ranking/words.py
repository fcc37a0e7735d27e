"""Cuts text into the words that say what it is about."""

import functools
import re
import unicodedata

import snowballstemmer

MAX_WORD = 30

# Grammar, and the politeness that requests are wrapped in.
_EMPTY = """
    a about all also am an and any are as at be been but by can could d did do does for from get
    give had has have he hello help hey hi how i if in into is it its just know let like ll looking
    m me more my need of on or our please provide re s she should so some t tell than thank thanks
    that the their them then there these they this those to us ve very want was we were what when
    where which who why will with would you your
"""
_SKIPPED = frozenset(_EMPTY.split())
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_")
# Chinese and Japanese have no spaces, so each pair of characters stands for a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")


def spaced(name: str) -> str:
    """`bookFlight` and `book_flight` as two words."""
    return _JOINT.sub(" ", name)


def plain(text: str, most: int) -> str:
    """The start of a text, on one line, without the characters that a reader cannot see."""
    line = " ".join(unicodedata.normalize("NFKC", text[: 2 * most]).split())
    return "".join(filter(str.isprintable, line))[:most]


def words(text: str) -> dict[str, str]:
    """Each stem once, in order, with the first word that has it."""
    found: dict[str, str] = {}
    for pair, whole in _WORD.findall(spaced(text).casefold()):
        word = (pair or whole)[:MAX_WORD]
        if word not in _SKIPPED:
            found.setdefault(_stem(word), word)
    return found


@functools.lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    # A stemmer is not safe to share between threads, and costs little to make.
    stem: str = snowballstemmer.stemmer("english").stemWord(word)
    return stem
