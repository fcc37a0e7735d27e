"""Decides which of a message's files goes to which of a skill's parameters."""

import re
from collections.abc import Callable, Sequence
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
    words = {slot.name: _words(slot.name) for slot in slots}
    stems = [_words(file.name.rpartition(".")[0] or file.name) for file in files]
    types = [_type_words(file) for file in files]
    unfilled, free = list(slots), list(range(len(files)))
    indexes: dict[str, int] = {}

    def has_type(name: str, index: int) -> bool:
        return any(not types[index].isdisjoint(_KINDS.get(it, {it})) for it in _words(name))

    def has_name(name: str, index: int) -> bool:
        return bool(words[name]) and words[name] == stems[index]

    def shares_word(name: str, index: int) -> bool:
        own = words[name].difference(*(words[other] for other in words if other != name))
        return any(len(word) > 2 for word in own & stems[index])

    def fill(slot: Slot, index: int) -> None:
        if slot.is_required or len(free) > sum(each.is_required for each in unfilled):
            indexes[slot.name] = index
            unfilled.remove(slot)
            free.remove(index)

    def fill_where(tells: Callable[[str, int], bool], *, if_unique: bool = True) -> None:
        for slot in list(unfilled):
            found = [index for index in free if tells(slot.name, index)]
            claims = sum(tells(each.name, index) for each in unfilled for index in found[:1])
            if found and (len(found) == claims == 1 or not if_unique):
                fill(slot, found[0])

    fill_where(lambda name, index: has_type(name, index) and shares_word(name, index))
    for tells in (has_type, has_name, shares_word):
        fill_where(tells)
    told = len(indexes)
    fill_where(has_type, if_unique=False)
    # What the list's own name describes is left to it, unless a parameter would go without.
    fill_where(lambda name, index: not has_type(rest, index), if_unique=False)
    for slot in [each for each in unfilled if each.is_required][: len(free)]:
        fill(slot, free[0])
    return Match(indexes, len(indexes) > told)


def _words(name: str) -> set[str]:
    """The words of a name in any style, in the singular."""
    found = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return {word.removesuffix("s") if len(word) > 3 else word for word in found} - _VAGUE


def _type_words(file: File) -> set[str]:
    _, dot, extension = file.name.rpartition(".")
    return _words(f"{file.media_type.partition(';')[0][:200]} {extension if dot else ''}")
