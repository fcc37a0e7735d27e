"""Reads a bounded number of short passages off a card, and cuts text into words and stems."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import snowballstemmer

from depute.protocol.card import AgentCard, AgentSkill

MAX_PASSAGES = 256
MAX_WORDS = 40
MAX_WORDS_ON_A_CARD = 2048
MAX_EXAMPLES = 5
MAX_TAGS = 16
MAX_NAME = 80
MAX_TEXT = 600

MAX_WORD = 30

# Grammar, and the politeness that requests are wrapped in.
_STOP_WORDS = """
    a about all also am an and any are as at be been but by can could d did do does for from get
    give had has have he hello help hey hi how i if in into is it its just know let like ll looking
    m me more my need of on or our please provide re s she should so some t tell than thank thanks
    that the their them then there these they this those to us ve very want was we were what when
    where which who why will with would you your
"""
_SKIPPED = frozenset(_STOP_WORDS.split())
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_")
# Chinese and Japanese have no spaces, so each pair of characters stands for a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")


class Passage(NamedTuple):
    """`skill` is a place in the card's list, or `None` for what the agent says of itself.

    Its meaning is the weighted sum of those of its `texts`.
    """

    skill: int | None
    texts: tuple[tuple[str, float], ...]
    words: dict[str, str]
    # The stems that are in both its name and its description.
    stressed: tuple[str, ...] = ()


def passages(card: AgentCard) -> list[Passage]:
    found = []
    vocabulary: set[str] = set()
    for passage in islice(_all(card), MAX_PASSAGES):
        kept = dict(islice(passage.words.items(), MAX_WORDS))
        vocabulary.update(kept.values())
        if len(vocabulary) > MAX_WORDS_ON_A_CARD:
            break
        if kept:
            found.append(passage._replace(words=kept))
    return found


def _all(card: AgentCard) -> Iterator[Passage]:
    """Examples come last, so that they are what a card that is too long loses."""
    skills = card.skills[:MAX_PASSAGES]
    described = [_described(n, s.name, s.description, s.tags) for n, s in enumerate(skills)]
    yield from described
    own = _described(None, card.name, card.description, [])
    if not any(own.words.keys() <= each.words.keys() for each in described):
        yield own
    for turn in range(MAX_EXAMPLES):
        for skill, passage in zip(skills, described, strict=True):
            if turn < len(skill.examples):
                yield _example(skill, passage, plain(skill.examples[turn], MAX_TEXT))


def _described(skill: int | None, name: str, description: str, tags: list[str]) -> Passage:
    name, description = _name(name), plain(description, MAX_TEXT)
    whole = f"{name}: {description}"
    said = words(whole)
    if new := [tag for tag in map(_name, tags[:MAX_TAGS]) if words(tag).keys() - said.keys()]:
        whole = f"{whole} ({', '.join(new)})"
    # Tags go before the description, since a long one uses up the words that are kept.
    found = words(" ".join([name, *new, description]))
    texts = ((description or name, 0.55), (whole, 0.3), (name, 0.15))
    return Passage(skill, texts, found, tuple(words(name).keys() & words(description).keys()))


def _example(skill: AgentSkill, described: Passage, example: str) -> Passage:
    """Half of its meaning is its skill's, so a skill gains little by an example of another."""
    halved = [(text, weight / 2) for text, weight in described.texts]
    found = words(f"{_name(skill.name)} {example}")
    return Passage(described.skill, (*halved, (example, 0.5)), found)


def _name(name: str) -> str:
    return _spaced(plain(name, MAX_NAME))


def _spaced(name: str) -> str:
    """`bookFlight` and `book_flight` as two words."""
    return _JOINT.sub(" ", name)


def plain(text: str, most: int) -> str:
    """The start of a text, on one line, without the characters that a reader cannot see."""
    line = " ".join(unicodedata.normalize("NFKC", text[: 2 * most]).split())
    return "".join(filter(str.isprintable, line))[:most]


def words(text: str) -> dict[str, str]:
    """Each stem once, in order, with the first word that has it."""
    found: dict[str, str] = {}
    for pair, whole in _WORD.findall(_spaced(text).casefold()):
        word = (pair or whole)[:MAX_WORD]
        if word not in _SKIPPED:
            found.setdefault(_stem(word), word)
    return found


@functools.lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    # A stemmer is not safe to share between threads, and costs little to make.
    stem: str = snowballstemmer.stemmer("english").stemWord(word)
    return stem
