"""The rules of a chain that need no policy: its bounds, its order, and that it only narrows."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from depute.protocol.authority import SEPARATOR, Authority, Link
from depute.protocol.errors import quoted
from depute.trust.authority import links
from depute.trust.keys import Key
from depute.trust.signatures import moment

# With a request's other headers, this stays under the 8 KiB that proxies and gRPC allow.
MAX_LENGTH = 6000


class Broken(Exception):
    """Why a chain does not count, as a clause."""


class Chain(NamedTuple):
    """A chain that holds together, and the key that signed each link."""

    authority: Authority
    keys: tuple[Key, ...]


def read(token: str) -> Chain:
    if len(token) > MAX_LENGTH:
        raise Broken(f"it is longer than {MAX_LENGTH} characters")
    texts = token.split(SEPARATOR)
    if len(texts) > links.MAX_LINKS:
        raise Broken(f"it has more than {links.MAX_LINKS} links")
    signed = [_link(number, text) for number, text in enumerate(texts, 1)]
    if signed[0].parent is not None:
        raise Broken("link 1 names a parent, so the chain was cut or reordered")
    for number, (above, below) in enumerate(pairwise(signed), 2):
        if below.parent != above.link.id:
            raise Broken(
                f"link {number} does not name link {number - 1} as its parent, "
                "so the chain was cut or reordered"
            )
        if below.link.grantor != above.link.holder:
            raise Broken(f"link {number} is not signed by the holder of link {number - 1}")
        if how := _widening(above.link, below.link):
            raise Broken(f"link {number} {how}")
    authority = Authority(links=tuple(each.link for each in signed), token=token)
    return Chain(authority, tuple(each.key for each in signed))


def check_unexpired(authority: Authority, now: float) -> None:
    for number, link in enumerate(authority.links, 1):
        if link.expires <= now:
            raise Broken(f"link {number} expired at {moment(link.expires)}")


def listed(words: Iterable[str]) -> str:
    return quoted(" ".join(sorted(words)), 200)


def _link(number: int, text: str) -> links.Signed:
    try:
        return links.read(text)
    except ValueError as error:
        raise Broken(f"link {number} {error}") from None


def _widening(above: Link, below: Link) -> str | None:
    if above.depth == 0:
        return "follows a link of depth 0, which may not be passed on"
    for what, had, has in (
        ("scopes", above.scopes, below.scopes),
        ("skills", above.skills, below.skills),
        ("audience", above.audience, below.audience),
    ):
        if had is not None and has is None:
            return f"widens the {what} from {listed(had)} to any"
        if had is not None and has is not None and not has <= had:
            return f"widens the {what} by {listed(has - had)}, beyond {listed(had)}"
    if below.expires > above.expires:
        return f"widens the expiry beyond {moment(above.expires)}"
    if below.depth >= above.depth:
        return f"widens the depth beyond {above.depth - 1}"
    return None
