"""Reads a bounded number of short passages off a card: all that is ranked."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from depute.protocol.card import AgentCard, AgentSkill
from depute.registry.ranking.words import plain, spaced, words

MAX_PASSAGES = 256
MAX_WORDS = 40
MAX_WORDS_ON_A_CARD = 2048
MAX_EXAMPLES = 5
MAX_TAGS = 16
MAX_NAME = 80
MAX_TEXT = 600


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
    return spaced(plain(name, MAX_NAME))
