"""Compares media types, which the protocol calls modes."""

from collections.abc import Iterable

from depute.net.file import File
from depute.net.outbound import Outbound
from depute.protocol.model import Part

TEXT = "text/plain"
JSON = "application/json"
ANY = "*/*"

# Clients written for early versions of the protocol name a kind of part instead.
_KINDS = {"json": JSON, "data": JSON, "file": ANY, "": ANY}


def overlap(ours: Iterable[str], theirs: Iterable[str]) -> bool:
    """Whether two lists share a media type, given wildcards and ignoring case and parameters."""
    mine = [_split(mode) for mode in ours]
    return any(
        all(a == b or "*" in (a, b) for a, b in zip(own, other, strict=True))
        for other in map(_split, theirs)
        for own in mine
    )


def accepts(modes: Iterable[str], media_type: str) -> bool:
    """Whether a part of this media type is among `modes`. A part's own type is no wildcard."""
    essence = media_type.partition(";")[0].replace("*", "?")
    return overlap(modes, [essence if "/" in essence else f"{essence}/?"])


def mode_of(part: Part, outbound: Outbound) -> str:
    """The media type that a part declares, else the one that its kind or its name implies."""
    if part.media_type:
        return part.media_type
    if part.raw is not None or part.url is not None:
        return File.from_part(part, outbound).media_type
    return JSON if part.text is None else TEXT


def _split(mode: str) -> tuple[str, str]:
    essence = mode.partition(";")[0].strip().lower()
    kind, _, subtype = _KINDS.get(essence, essence).partition("/")
    return kind, subtype or "*"
