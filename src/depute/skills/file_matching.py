"""Decides which of a message's files goes to which of a skill's parameters."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from depute.net.file import File

_TABLES = {"csv", "tsv", "xls", "xlsx", "ods", "parquet", "spreadsheetml", "excel"}
# Words in a parameter's name that stand for extensions, or for words of a media type.
_KINDS = {
    **dict.fromkeys(["table", "sheet", "spreadsheet", "workbook"], _TABLES),
    **dict.fromkeys(["photo", "picture", "img", "screenshot", "logo"], frozenset(["image"])),
    **dict.fromkeys(["sound", "voice", "speech"], frozenset(["audio"])),
    "jpg": {"jpeg"},
    "movie": {"video"},
    "text": {"plain"},
}
# Words of names and media types that tell nothing about a file.
_VAGUE = {"file", "application", "document", "stream", "x", "the", "of", "to"}


class Slot(NamedTuple):
    """A parameter that takes one file."""

    name: str
    is_required: bool


class Match(NamedTuple):
    # The index of each filled parameter's file.
    indexes: dict[str, int]
    # Whether some parameter has its file only by their order.
    is_by_order: bool


def match_files(slots: Sequence[Slot], files: Sequence[File], rest: str = "") -> Match:
    """By media type or name where those tell, and else by order. `rest` is a list's name."""
    clues = _Clues(slots, files)
    told = _Assignment(slots, len(files))
    # A file that is in its place, and is the only one to suit it, stays there.
    for tells in (clues.has_type, clues.has_name):
        told.fill_unique(tells, in_place=True)
    told.fill_unique(lambda name, index: clues.has_type(name, index) and clues.shares(name, index))
    told.fill_unique(clues.has_type)
    told.fill_unique(clues.has_name)
    # One word of a longer name may be chance, as in "New York". It counts if every parameter has
    # such a file, or if there are too many files for their order to tell anything.
    by_word = told.copy()
    by_word.fill_unique(clues.shares)
    is_mutual = not by_word.unfilled and len(told.unfilled) > 1
    if is_mutual or (len(files) > len(slots) and not rest):
        told = by_word

    by_order, by_type = told.copy(), told.copy()
    by_type.fill_first(clues.has_type)
    for each in (by_order, by_type):
        # What the list's own name describes is left to it, unless a parameter would go without.
        each.fill_first(lambda name, index: not clues.has_type(rest, index))
        each.fill_required()
    best = max(by_order, by_type, key=lambda it: sum(starmap(clues.has_type, it.indexes.items())))
    return Match(best.indexes, len(best.indexes) > len(told.indexes))


class _Clues:
    """What the names and media types of files have in common with the names of parameters."""

    def __init__(self, slots: Sequence[Slot], files: Sequence[File]) -> None:
        self._words = {slot.name: _words(slot.name) for slot in slots}
        self._stems = [_words(file.name.rpartition(".")[0] or file.name) for file in files]
        self._shared = set.intersection(*self._stems) if len(files) > 1 else set()
        self._types = [_type_words(file) for file in files]
        self._has_file_of_type = {
            name: any(self.has_type(name, index) for index in range(len(files)))
            for name in self._words
        }

    def has_type(self, name: str, index: int) -> bool:
        types = self._types[index]
        return any(not types.isdisjoint(_KINDS.get(word, {word})) for word in _words(name))

    def has_name(self, name: str, index: int) -> bool:
        """Whether a file's name says nothing else, but for numbers and what all the files share."""
        words, stem = self._words[name], self._stems[index]
        # For `table`, table.pdf gives way to a file that is one.
        if words <= _KINDS.keys() and self._has_file_of_type[name]:
            return words == stem and self.has_type(name, index)
        rest = {word for word in stem - self._shared if not word.isdigit()}
        return words == stem or (rest <= words and not rest.isdisjoint(self._own_words(name)))

    def shares(self, name: str, index: int) -> bool:
        return any(len(word) > 2 for word in self._own_words(name) & self._stems[index])

    def _own_words(self, name: str) -> set[str]:
        others = [words for other, words in self._words.items() if other != name]
        return self._words[name].difference(_VAGUE, *others)


class _Assignment:
    """The files that parameters have been given so far."""

    def __init__(self, slots: Sequence[Slot], count: int, taken: Mapping[str, int] = {}) -> None:
        self._slots, self._count = slots, count
        self.indexes = dict(taken)
        self.unfilled = [slot for slot in slots if slot.name not in taken]
        self._free = [index for index in range(count) if index not in taken.values()]

    def copy(self) -> "_Assignment":
        return _Assignment(self._slots, self._count, self.indexes)

    def fill_unique(self, tells: Callable[[str, int], bool], *, in_place: bool = False) -> None:
        """Pair each parameter and file that suit each other, and no other."""
        for slot in list(self.unfilled):
            found = [index for index in self._free if tells(slot.name, index)]
            if len(found) != 1 or (in_place and found[0] != self._slots.index(slot)):
                continue
            if sum(tells(each.name, found[0]) for each in self.unfilled) == 1:
                self._fill(slot, found[0])

    def fill_first(self, suits: Callable[[str, int], bool]) -> None:
        for slot in list(self.unfilled):
            found = next((index for index in self._free if suits(slot.name, index)), None)
            if found is not None:
                self._fill(slot, found)

    def fill_required(self) -> None:
        for slot in [each for each in self.unfilled if each.is_required][: len(self._free)]:
            self._fill(slot, self._free[0])

    def _fill(self, slot: Slot, index: int) -> None:
        if slot.is_required or len(self._free) > sum(each.is_required for each in self.unfilled):
            self.indexes[slot.name] = index
            self.unfilled.remove(slot)
            self._free.remove(index)


def _words(name: str) -> set[str]:
    """The words of a name in any style, in the singular."""
    found = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return {word.removesuffix("s") if len(word) > 3 else word for word in found}


def _type_words(file: File) -> set[str]:
    _, dot, extension = file.name.rpartition(".")
    return _words(f"{file.media_type.partition(';')[0][:200]} {extension if dot else ''}") - _VAGUE
