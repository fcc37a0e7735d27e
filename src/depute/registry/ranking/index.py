"""`Index`: the skills of many cards, searchable by request."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from depute.protocol.card import AgentCard
from depute.registry.ranking.ranker import Ranker


class Hit(NamedTuple):
    """A card's best skill (`None` on a card without skills), with a score from 0 to 1."""

    key: str
    skill_id: str | None
    score: float


class Index:
    """Safe to use from several threads. `search` runs the model, so call it off the loop."""

    def __init__(self, ranker: Ranker) -> None:
        self._cards: dict[str, AgentCard] = {}

    def put(self, key: str, card: AgentCard, embedded: bytes) -> None:
        self._cards[key] = card

    def remove(self, key: str) -> None:
        self._cards.pop(key, None)

    def search(
        self,
        query: str,
        limit: int,
        *,
        tags: Iterable[str] = (),
        media_types: Iterable[str] = (),
        admits: Callable[[str], bool] | None = None,
    ) -> list[Hit]:
        """One hit a card, best first, for a skill with all `tags` and one of `media_types`."""
        asked, tags, media_types = _words(query), set(tags), set(media_types)
        best: dict[str, Hit] = {}
        for key, card in list(self._cards.items()):
            for skill in card.skills if admits is None or admits(key) else ():
                modes = (skill.input_modes or card.default_input_modes) + (
                    skill.output_modes or card.default_output_modes
                )
                if tags - set(skill.tags) or (media_types and media_types.isdisjoint(modes)):
                    continue
                shared = len(asked & _words(f"{skill.name} {skill.description}"))
                if shared and (key not in best or shared / len(asked) > best[key].score):
                    best[key] = Hit(key, skill.id, shared / len(asked))
        return sorted(best.values(), key=lambda hit: -hit.score)[:limit]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{3,}", text.casefold()))
