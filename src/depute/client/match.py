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


def outbound_rules(match: Match) -> tuple[str, ...]:
    """What a client of this match may connect to, besides what its own guard allows."""
    return tuple(vars(match).get("rules", ()))


def set_outbound_rules(match: Match, rules: tuple[str, ...]) -> None:
    # Not a field, so that a match that is decoded from JSON cannot bring rules of its own.
    vars(match)["rules"] = rules
