"""Holds every passage's meaning and stems, to compare all of them with a request at once."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from depute.registry.ranking.model import Vectors

_USUAL_WORDS = 14
# What BM25 adds for a word's second mention. Further ones add nothing here.
_STRESS = 0.375


class Table:
    """A row that is removed is used again."""

    def __init__(self, width: int) -> None:
        self._meanings = np.zeros((16, width), np.float32)
        self._brevity = np.zeros(16, np.float32)
        self._size = 0
        self._free: list[int] = []
        self._terms: dict[int, list[str]] = {}
        self._rows: dict[str, set[int]] = defaultdict(set)
        self._arrays: dict[str, NDArray[np.intp]] = {}

    def add(self, meaning: Vectors, stems: list[str], stressed: Iterable[str]) -> int:
        row = self._free.pop() if self._free else self._grow()
        self._meanings[row] = meaning
        self._terms[row] = stems + [f"{stem}!" for stem in stressed]
        # BM25 with k1 = 1.2 and b = 0.75.
        self._brevity[row] = 1 / (1.3 + 0.9 * len(stems) / _USUAL_WORDS)
        for stem in self._terms[row]:
            self._rows[stem].add(row)
            self._arrays.pop(stem, None)
        return row

    def remove(self, row: int) -> None:
        self._meanings[row] = 0
        self._free.append(row)
        for stem in self._terms.pop(row):
            self._rows[stem].remove(row)
            self._arrays.pop(stem, None)
            if not self._rows[stem]:
                del self._rows[stem]

    def by_meaning(self, meaning: Vectors) -> Vectors:
        # Not `@`: BLAS would start threads that spin after each search.
        alike: Vectors = np.einsum("ij,j->i", self._meanings[: self._size], meaning)
        return alike

    def by_words(self, stems: list[str]) -> Vectors:
        """From 0 to 1: the share of the request's words that each row has, rare ones first."""
        count = self._size - len(self._free)
        shared = np.zeros(self._size, np.float32)
        whole = 0.0
        for stem in stems:
            rows = self._having(stem)
            rarity = math.log((count + 1) / (len(rows) + 0.5))
            whole += rarity * (1 + _STRESS)
            shared[rows] += rarity
            shared[self._having(f"{stem}!")] += rarity * _STRESS
        return shared * self._brevity[: self._size] * np.float32(1.3 / whole)

    def _having(self, term: str) -> NDArray[np.intp]:
        if term not in self._rows:
            return np.empty(0, np.intp)
        if term not in self._arrays:
            self._arrays[term] = np.fromiter(self._rows[term], np.intp)
        return self._arrays[term]

    def _grow(self) -> int:
        if self._size == len(self._brevity):
            self._meanings = np.pad(self._meanings, ((0, self._size), (0, 0)))
            self._brevity = np.pad(self._brevity, (0, self._size))
        self._size += 1
        return self._size - 1
