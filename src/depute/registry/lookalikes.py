"""Tells which entries have taken the name of another, or one that looks like it."""

import functools
import unicodedata

from confusable_homoglyphs.confusables import confusables_data

from depute.registry.entry import Entry

_ALIKE_IN_ASCII = str.maketrans("i1|0", "lllo")


class NameIndex:
    """Changed on the loop. `copied_by` only reads, and so may run in any thread."""

    def __init__(self) -> None:
        self._holders: dict[str, dict[str, Entry]] = {}
        self._first: dict[str, Entry] = {}

    def add(self, entry: Entry) -> None:
        for skeleton in skeletons(entry.card.name):
            self._holders.setdefault(skeleton, {})[entry.identifier] = entry
            self._first[skeleton] = min(self._first.get(skeleton, entry), entry, key=_claim)

    def discard(self, entry: Entry) -> None:
        for skeleton in skeletons(entry.card.name):
            holders = self._holders[skeleton]
            del holders[entry.identifier]
            if not holders:
                del self._holders[skeleton], self._first[skeleton]
            elif self._first[skeleton].identifier == entry.identifier:
                self._first[skeleton] = min(holders.values(), key=_claim)

    def copied_by(self, entry: Entry) -> str | None:
        """The entry with a better claim to this one's name, if its endpoints or key are others."""
        for skeleton in skeletons(entry.card.name):
            first = self._first.get(skeleton, entry)
            if first.identifier != entry.identifier and not (
                set(entry.endpoints) <= set(first.endpoints)
                and entry.verdict.keys == first.verdict.keys
            ):
                return first.identifier
        return None


def _claim(entry: Entry) -> tuple[bool, float, str]:
    return not entry.verdict.is_trusted, entry.named, entry.identifier


@functools.lru_cache(maxsize=4096)
def skeletons(name: str) -> tuple[str, ...]:
    """Two names count as one if they share any of these.

    There are two because a capital and its small letter may look like different Latin ones.
    """
    text = unicodedata.normalize("NFKD", name)
    return tuple(dict.fromkeys(_skeleton(each) or name for each in (text, text.casefold())))


def _skeleton(text: str) -> str:
    latin = "".join(map(_latin, text)).casefold().translate(_ALIKE_IN_ASCII)
    # Hangul's fillers count as letters, but show nothing.
    letters = "".join(c for c in latin if c.isalnum() and c not in "\u115f\u1160")
    return letters.replace("rn", "m").replace("vv", "w")


def _latin(character: str) -> str:
    """What Unicode's table of confusables (UTS 39) has in ASCII for a character."""
    if character.isascii():
        return character
    alike: list[str] = [each["c"] for each in confusables_data.get(character, ())]
    return next(filter(str.isascii, alike), character)
