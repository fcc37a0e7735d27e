"""`Ranker`: turns cards and requests into vectors, if it has a model."""

import hashlib
import logging
import re
import threading
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from depute.cache import BoundedCache
from depute.protocol.card import AgentCard
from depute.protocol.errors import SetupError
from depute.registry.ranking.model import Model, Vectors
from depute.registry.ranking.passages import Passage, passages, plain, words

logger = logging.getLogger("depute.registry")

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

MAX_REQUEST = 2000
MAX_REQUEST_WORDS = 64
# A component is stored as one signed byte: this many steps make 1. Few are beyond a quarter.
STEPS = 400
_MARK_BYTES = 16
_TEXTS_REMEMBERED = 20_000
_SENTENCE_END = re.compile(r"(?<=[.?!]) ")


class Request(NamedTuple):
    """The meaning of a request, and that of each of its words."""

    meaning: Vectors
    words: Vectors
    has_known_word: bool


class Embedded(NamedTuple):
    """A row for each passage, and one for each word of `vocabulary`, in `STEPS`."""

    meanings: NDArray[np.int8]
    words: NDArray[np.int8]


class Ranker:
    """Loads a model from Hugging Face or a folder, which blocks. With `None` it ranks by words.

    Only the default model may fail to load: then `name` is `None`, and a warning says why.
    """

    def __init__(self, model: str | Path | None = DEFAULT_MODEL) -> None:
        self._model = None if model is None else _load(model)
        self.name = None if self._model is None else str(model)
        self.width = self._model.width if self._model else 0
        self._known: BoundedCache[str, Vectors] = BoundedCache(_TEXTS_REMEMBERED)
        self._lock = threading.Lock()

    def embed(self, card: AgentCard) -> bytes:
        """What `Index.put` needs beside the card. It blocks, so store what it gives."""
        if self._model is None:
            return b""
        found = passages(card)
        texts = list({text: None for passage in found for text, _ in passage.texts})
        of = dict(zip(texts, self._remembered(self._model, texts), strict=True))
        meanings = [sum(weight * of[text] for text, weight in each.texts) for each in found]
        rows: Vectors = np.array([*meanings, *self._remembered(self._model, vocabulary(found))])
        return self._mark(found) + (rows * STEPS).round().clip(-127, 127).astype(np.int8).tobytes()

    def made(self, card: AgentCard, embedded: bytes) -> bool:
        """Whether stored bytes are of this model and this card's text. If not, embed again."""
        return self.read(passages(card), embedded) is not None

    def read(self, found: list[Passage], embedded: bytes) -> Embedded | None:
        count = len(found) + len(vocabulary(found))
        if self._model is None:
            rows = np.empty((count, 0), np.int8)
        elif embedded[:_MARK_BYTES] != self._mark(found):
            return None
        elif len(embedded) == _MARK_BYTES + count * self.width:
            rows = np.frombuffer(embedded, np.int8)[_MARK_BYTES:].reshape(count, self.width)
        else:
            return None
        return Embedded(rows[: len(found)], rows[len(found) :])

    def request(self, query: str) -> tuple[list[str], Request | None]:
        """The stems of a request, and its vectors if there is a model."""
        text = plain(query, MAX_REQUEST)
        asked = dict(islice(words(text).items(), MAX_REQUEST_WORDS))
        if self._model is None or not asked:
            return list(asked), None
        # People give the background first, and end with what they want.
        last = next(filter(words, reversed(_SENTENCE_END.split(text))))
        vectors = self._model.embed([text] if last == text else [text, last])
        meaning = (2 * vectors[0] + vectors[-1]) / 3
        each = np.array(self._remembered(self._model, asked.values()))
        return list(asked), Request(meaning, each, any(map(self._model.knows, asked.values())))

    def _remembered(self, model: Model, wanted: Iterable[str]) -> list[Vectors]:
        """For distinct texts. Words recur everywhere, and a changed card keeps most of its text."""
        found = {text: self._known.get(text) for text in wanted}
        new = [text for text, vector in found.items() if vector is None]
        made = {text: row.copy() for text, row in zip(new, model.embed(new), strict=True)}
        with self._lock:
            self._known.update(made)
        return [made[text] if vector is None else vector for text, vector in found.items()]

    def _mark(self, found: list[Passage]) -> bytes:
        assert self._model is not None
        embedded = [(each.skill, each.texts, each.words) for each in found]
        source = self._model.digest + msgspec.json.encode([STEPS, embedded])
        return hashlib.sha256(source).digest()[:_MARK_BYTES]


def vocabulary(found: list[Passage]) -> dict[str, int]:
    """The words of a card, each with its row."""
    distinct = {word: None for passage in found for word in passage.words.values()}
    return {word: row for row, word in enumerate(distinct)}


def _load(model: str | Path) -> Model | None:
    try:
        return Model(model)
    except Exception as error:  # The three libraries share no narrower class.
        why = str(error).strip().partition("\n")[0].rstrip(".")
        problem = f"The model {str(model)!r} cannot be loaded: {why}."
        # By identity: someone who spells out the default's name has asked for that model.
        if model is DEFAULT_MODEL:
            logger.warning("%s Skills are ranked by words alone.", problem)
            return None
        raise SetupError(
            f"{problem} Give a Hugging Face name or a folder that has tokenizer.json and "
            f"onnx/model.onnx, such as {DEFAULT_MODEL}."
        ) from None
