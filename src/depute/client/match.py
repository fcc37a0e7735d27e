"""`Match`: an agent that a registry has found."""

from typing import Any

from msgspec import Struct


class Match(Struct, frozen=True, kw_only=True, dict=True):
    """`Client` and `ctx.delegate` take one in place of an address, and then use its `skill`.

    It has either the `url` of the card or the `card` itself. `score` runs from 0 to 100.
    `trusted`, `level`, `grade`, `organization`, `health` and `copies` (the entry whose name this
    one has taken) are the registry's word.
    """

    identifier: str
    name: str
    description: str = ""
    skill: str | None = None
    score: int = 0
    url: str | None = None
    card: dict[str, Any] | None = None
    tags: tuple[str, ...] = ()
    trusted: bool = False
    level: str | None = None
    grade: int | None = None
    organization: str | None = None
    health: str = "unknown"
    copies: str | None = None

    @property
    def _allowed(self) -> tuple[str, ...]:
        """The guard's further rules. They are no field, so that no JSON can bring its own."""
        return tuple(vars(self).get("rules", ()))
