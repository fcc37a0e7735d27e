"""Finds the entries that have a value in a field, without looking at the others."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from depute.registry.entry import Entry

# The fields of a search's filter that an entry alone decides.
FACETS: dict[str, Callable[[Entry], Iterable[str]]] = {
    "identifier": lambda entry: [entry.identifier],
    "publisher": lambda entry: [entry.publisher],
    "displayName": lambda entry: [entry.card.name],
    "description": lambda entry: [entry.card.description],
    "version": lambda entry: [entry.card.version],
    "url": lambda entry: [entry.url] if entry.url else [],
    "capabilities": lambda entry: [skill.id for skill in entry.card.skills],
    "metadata.health": lambda entry: [entry.health],
}
# Trust also ends with time, so this one only narrows down whom to ask.
_KEPT = FACETS | {
    "metadata.trusted": lambda entry: ["false", "true"] if entry.verdict.is_trusted else ["false"]
}


class Facets:
    """Changed on the loop. `having` only reads, and so may run in any thread."""

    def __init__(self) -> None:
        self._holders: dict[tuple[str, str], set[str]] = {}
        # The revocation lists that entries' certificates name, each with its verdict's policy.
        self.lists: Counter[tuple[str, int, str]] = Counter()

    def add(self, entry: Entry) -> None:
        if named := entry.verdict.revocations:
            self.lists[entry.verdict.policy, *named] += 1
        for pair in _pairs(entry):
            self._holders.setdefault(pair, set()).add(entry.identifier)

    def discard(self, entry: Entry) -> None:
        if named := entry.verdict.revocations:
            self.lists -= Counter([(entry.verdict.policy, *named)])
        for pair in set(_pairs(entry)):
            self._holders[pair].remove(entry.identifier)
            if not self._holders[pair]:
                del self._holders[pair]

    def having(self, filters: Mapping[str, list[str]]) -> set[str] | None:
        """Those with any of the values of each facet in `filters`, or `None` if it has none."""
        found = [
            set[str]().union(*(self._holders.get((path, value), ()) for value in values))
            for path, values in filters.items()
            if path in _KEPT
        ]
        return set.intersection(*found) if found else None


def _pairs(entry: Entry) -> Iterator[tuple[str, str]]:
    return ((path, value) for path, field in _KEPT.items() for value in field(entry))
