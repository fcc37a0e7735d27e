"""A chain of delegated authority, as a skill sees it and a task stores it."""

from collections.abc import Iterable
from typing import TypedDict

from msgspec import Struct

from depute.protocol.durations import Duration

HEADER = "a2a-authority"
# Between links. It is no character of a JWS, and no proxy splits a header at it.
SEPARATOR = "~"


class Limits(TypedDict, total=False):
    """What a link says beside its scopes. What is left out is as in the link above."""

    skills: str | Iterable[str] | None
    # The agents that may be called: their URLs, or their keys' thumbprints.
    audience: str | Iterable[str] | None
    # From now.
    lifetime: Duration | None
    # How many links may follow.
    depth: int | None
    # Where the grantor publishes its revocation list.
    revocations: str | None


class Link(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One grant. `grantor` and `holder` are thumbprints of keys; `None` sets no limit."""

    id: str
    grantor: str
    holder: str
    # What the grantor calls the holder. Nothing depends on it.
    name: str = ""
    scopes: frozenset[str]
    skills: frozenset[str] | None = None
    audience: frozenset[str] | None = None
    expires: int
    depth: int
    revocations: str | None = None


class Authority(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A chain, from its first link. `str` gives it as it is sent, which is useless without a key.

    `principal` is the verifier's name for whoever made the first link, and empty until verified.
    """

    principal: str = ""
    links: tuple[Link, ...]
    token: str

    @property
    def last(self) -> Link:
        """The narrowest link, which is what the chain allows."""
        return self.links[-1]

    def __str__(self) -> str:
        return self.token

    def __repr__(self) -> str:
        return f"Authority(principal={self.principal!r}, links={self.links!r})"
