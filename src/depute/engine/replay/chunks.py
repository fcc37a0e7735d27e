"""Works out what is left of an artifact without the chunks of a failed try or an unfinished run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from depute.engine.log import Entry
from depute.protocol.model import Artifact
from depute.protocol.snapshot import join_chunks


@dataclass(slots=True)
class Chunk:
    artifact: Artifact
    append: bool
    # The try of a step that sent it. Empty outside steps.
    by: str
    # For one from outside steps: whether a record has followed it in its run.
    is_final: bool = False


class Remainder(NamedTuple):
    """What an artifact is to start over from, if anything is left, and the chunks that it loses."""

    artifact: Artifact | None
    drops: list[int]


class Chunks:
    """One artifact's chunks, from the entries that hold its updates."""

    def __init__(self) -> None:
        # One for each update. `None` if that added nothing, or has been dropped since.
        self._chunks: list[Chunk | None] = []
        self._final = 0

    def __len__(self) -> int:
        return len(self._chunks)

    def add(self, entry: Entry) -> None:
        update, redo = entry.artifact_update, entry.redo
        assert update
        if redo is None:
            self._chunks.append(Chunk(update.artifact, update.append, entry.by))
            return
        for number in redo.drops:
            self._chunks[number] = None
        self._chunks.append(Chunk(redo.chunk, redo.append, entry.by) if redo.chunk else None)

    def make_final(self) -> None:
        for chunk in filter(None, self._chunks[self._final :]):
            chunk.is_final = True
        self._final = len(self._chunks)

    def undo_final(self) -> None:
        for chunk in filter(None, self._chunks):
            chunk.is_final = False
        self._final = len(self._chunks)

    def without(self, is_dropped: Callable[[Chunk], bool]) -> Remainder | None:
        """`None` if no chunk is dropped."""
        kept: list[Artifact] = []
        drops = []
        for number, chunk in enumerate(self._chunks):
            if chunk and is_dropped(chunk):
                drops.append(number)
            elif chunk:
                if not chunk.append:
                    kept.clear()
                kept.append(chunk.artifact)
        return Remainder(join_chunks(kept) if kept else None, drops) if drops else None
