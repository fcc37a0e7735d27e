"""`Index`: the skills of many cards, searchable by request."""

import functools
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from depute.protocol.card import AgentCard, AgentSkill
from depute.registry.ranking import scores
from depute.registry.ranking.model import Vectors
from depute.registry.ranking.passages import MAX_PASSAGES, passages
from depute.registry.ranking.ranker import STEPS, Ranker, vocabulary
from depute.registry.ranking.table import Table
from depute.skills.modes import overlap

# Only so many cards are compared word by word, so a search costs much the same in any fleet.
SHORTLIST = 100
_PASSAGES_OF_A_CARD = 4
# What an agent says of itself counts for less than what a skill says.
_OWN_SHARE = 0.9


class Hit(NamedTuple):
    """A card's best skill (`None` on a card without skills), with a score from 0 to 1."""

    key: str
    skill_id: str | None
    score: float


class _Offer(NamedTuple):
    skill_id: str | None
    tags: frozenset[str]
    modes: frozenset[str]


class _Row(NamedTuple):
    key: str
    skill: int | None
    wording: scores.Wording


class _Entry(NamedTuple):
    rows: list[int]
    offers: list[_Offer]
    words: NDArray[np.int8]


class Index:
    """Safe to use from several threads. `search` runs the model, so call it off the loop."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        self._table = Table(ranker.width)
        self._entries: dict[str, _Entry] = {}
        self._rows: dict[int, _Row] = {}
        # The rows of the cards that have a tag, or a set of media types.
        self._tagged: dict[str, set[int]] = {}
        self._moded: dict[frozenset[str], set[int]] = {}
        self._lock = threading.RLock()

    def put(self, key: str, card: AgentCard, embedded: bytes) -> None:
        """Adds or replaces a card. `embedded` is what the ranker's `embed` gave for it."""
        found = passages(card)
        vectors = self._ranker.read(found, embedded)
        if vectors is None:
            raise ValueError("These bytes are of another model or card: embed the card again.")
        row_of = vocabulary(found)
        offers = [_offer(card, skill) for skill in card.skills[:MAX_PASSAGES]]
        entry = _Entry([], offers or [_offer(card, None)], vectors.words)
        with self._lock:
            self.remove(key)
            self._entries[key] = entry
            for passage, meaning in zip(found, vectors.meanings, strict=True):
                stems = [sys.intern(stem) for stem in passage.words]
                rows = [row_of[word] for word in passage.words.values()]
                wording = scores.wording(stems, rows, vectors.words, meaning)
                row = self._table.add(meaning.astype(np.float32) / STEPS, stems, passage.stressed)
                entry.rows.append(row)
                self._rows[row] = _Row(key, passage.skill, wording)
            for groups, label in self._labels(entry):
                groups.setdefault(label, set()).update(entry.rows)

    def remove(self, key: str) -> None:
        with self._lock:
            if entry := self._entries.pop(key, None):
                for row in entry.rows:
                    self._table.remove(row)
                    del self._rows[row]
                for groups, label in self._labels(entry):
                    groups[label].difference_update(entry.rows)
                    if not groups[label]:
                        del groups[label]

    def _labels(self, entry: _Entry) -> Iterator[tuple[dict[Any, set[int]], Any]]:
        if entry.rows:
            for tag in {tag for offer in entry.offers for tag in offer.tags}:
                yield self._tagged, tag
            for modes in {offer.modes for offer in entry.offers}:
                yield self._moded, modes

    def search(
        self,
        query: str,
        limit: int,
        *,
        tags: Collection[str] = (),
        media_types: Collection[str] = (),
        among: Collection[str] | None = None,
        admits: Callable[[str], bool] | None = None,
    ) -> list[Hit]:
        """One hit a card, best first, for a skill with all `tags` and one of `media_types`.

        `among` and `admits` both restrict the keys. The first is quicker when few pass.
        """
        stems, request = self._ranker.request(query)
        if not stems or limit < 1:
            return []
        suits = _filter(tags, media_types)
        hits = []
        with self._lock:
            rough = self._table.by_words(stems)
            if request is not None:
                meanings = self._table.by_meaning(request.meaning)
                rough += meanings
            for few in self._narrowed(tags, media_types, among):
                kept = np.zeros(len(rough), bool)
                kept[few] = True
                rough *= kept
            if among is not None:
                admits = _both(among.__contains__, admits)
            for key, rows in self._shortlist(rough, max(limit, SHORTLIST), suits, admits).items():
                entry = self._entries[key]
                fits = {}
                for row in rows:
                    _, skill, said = self._rows[row]
                    if request is None:
                        fit = float(rough[row])
                    else:
                        fit = scores.fit(stems, request, meanings[row], said, entry.words)
                    fits[row] = fit * _OWN_SHARE if skill is None else fit
                best = max(fits, key=fits.__getitem__)
                hits.append(Hit(key, self._skill_id(best, rough, suits), fits[best]))
        hits = sorted(hits, key=lambda hit: (-hit.score, hit.key))[:limit]
        if request is None or not hits:
            return hits
        if hits[0].score < scores.bar(request, len(self._entries)):
            return []
        least = max(scores.MIN_SCORE, scores.MIN_SHARE_OF_BEST * hits[0].score)
        return [hit for hit in hits if hit.score >= least]

    def _narrowed(
        self, tags: Collection[str], media_types: Collection[str], among: Collection[str] | None
    ) -> Iterator[list[int]]:
        """The rows that each narrow filter leaves. A wide one soon fills a shortlist by itself."""
        few = len(self._rows) // 8
        groups = [[self._tagged.get(tag, set())] for tag in _tags(tags)]
        if media_types:
            groups.append([rows for has, rows in self._moded.items() if overlap(media_types, has)])
        for group in groups:
            if sum(map(len, group)) <= few:
                yield [row for rows in group for row in rows]
        if among is not None and len(among) <= few:
            yield [row for key in among if key in self._entries for row in self._entries[key].rows]

    def _shortlist(
        self,
        rough: Vectors,
        count: int,
        suits: Callable[[_Offer], bool],
        admits: Callable[[str], bool] | None,
    ) -> dict[str, list[int]]:
        """The most promising rows of `count` cards. Filters apply first, so they lose nothing."""
        chosen: dict[str, list[int]] = {}
        for row in _best_first(rough, 8 * count):
            key, skill, _ = self._rows[row]
            offers = self._entries[key].offers
            if not (any(map(suits, offers)) if skill is None else suits(offers[skill])):
                continue
            if key in chosen:
                if len(chosen[key]) < _PASSAGES_OF_A_CARD:
                    chosen[key].append(row)
            elif len(chosen) == count:
                break
            elif admits is None or admits(key):
                chosen[key] = [row]
        return chosen

    def _skill_id(self, best: int, rough: Vectors, suits: Callable[[_Offer], bool]) -> str | None:
        """The row's skill. For what an agent says of itself, its closest skill that suits."""
        key, skill, _ = self._rows[best]
        entry = self._entries[key]
        if skill is not None:
            return entry.offers[skill].skill_id
        closest = [self._rows[row].skill for row in sorted(entry.rows, key=lambda row: -rough[row])]
        offers = [entry.offers[each] for each in closest if each is not None] + entry.offers
        return next(filter(suits, offers)).skill_id


def _best_first(rough: Vectors, few: int) -> Iterator[int]:
    """The rows above 0. All but the best few are sorted only if a search gets that far."""
    least = max(0.0, np.partition(rough, -few)[-few]) if len(rough) > few else 0.0
    for among in (rough > least, (rough > 0) & (rough <= least)):
        rows = np.flatnonzero(among)
        yield from rows[np.argsort(-rough[rows], kind="stable")].tolist()


def _both(one: Callable[[str], bool], other: Callable[[str], bool] | None) -> Callable[[str], bool]:
    return lambda key: one(key) and (other is None or other(key))


def _offer(card: AgentCard, skill: AgentSkill | None) -> _Offer:
    inputs = (skill and skill.input_modes) or card.default_input_modes
    outputs = (skill and skill.output_modes) or card.default_output_modes
    modes = frozenset(inputs[:64] + outputs[:64])
    return _Offer(skill.id, _tags(skill.tags), modes) if skill else _Offer(None, _tags(()), modes)


def _tags(tags: Iterable[str]) -> frozenset[str]:
    return frozenset(tag.strip().casefold() for tag in tags)


def _filter(tags: Iterable[str], media_types: Iterable[str]) -> Callable[[_Offer], bool]:
    wanted, types = _tags(tags), list(media_types)
    handles = functools.cache(lambda modes: overlap(types, modes))
    return lambda offer: wanted <= offer.tags and (not types or handles(offer.modes))
