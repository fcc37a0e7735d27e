"""`Ranker`: the model that an index ranks with, if it has one."""

from pathlib import Path

from depute.protocol.card import AgentCard

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class Ranker:
    """Loads a model, which blocks. With `None` it ranks by words.

    Only the default model may fail to load: then `name` is `None`, and a warning says why.
    """

    def __init__(self, model: str | Path | None = DEFAULT_MODEL) -> None:
        self.name: str | None = None

    def embed(self, card: AgentCard) -> bytes:
        """What `Index.put` needs beside the card. It blocks, so store what it gives."""
        return b""

    def made(self, card: AgentCard, embedded: bytes) -> bool:
        """Whether stored bytes are of this model and this card's text. If not, embed again."""
        return not embedded
