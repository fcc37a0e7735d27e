"""Makes links: the first of a chain, or a narrower one below a chain that a key holds."""

import math
import re
import secrets
import time
from collections.abc import Iterable
from typing import Unpack

from depute.protocol.authority import SEPARATOR, Authority, Limits
from depute.protocol.durations import seconds
from depute.protocol.errors import SetupError, quoted
from depute.trust.authority import chain
from depute.trust.jwks import key_address
from depute.trust.keys import Key, read_keys
from depute.trust.parties import Source
from depute.trust.requests.signer import Signer
from depute.trust.times import check_unexpired

THUMBPRINT = re.compile(r"[\w-]{43}", re.ASCII)
_FIRST_LIFETIME = 24 * 3600
_MAX_LIFETIME = 100 * 366 * 86400


def grant(
    key: Source | Key | Signer,
    /,
    *,
    to: Source | Signer,
    scopes: str | Iterable[str],
    under: str | Authority | None = None,
    name: str | None = None,
    **limits: Unpack[Limits],
) -> Authority:
    """Sign a link with a private key: the first of a chain, or one `under` a chain that it holds.

    `to` is the holder's public key, or its thumbprint. Widening raises `SetupError`.
    """
    signer = key if isinstance(key, Signer) else Signer(key)
    above = None if under is None else parse_chain(under)
    return add_link(signer.key, _thumbprint(to), name, scopes, limits, above, time.time())


def add_link(
    key: Key,
    holder: str,
    name: str | None,
    scopes: str | Iterable[str],
    limits: Limits,
    under: Authority | None,
    now: float,
) -> Authority:
    """Raises `SetupError` for a link that no verifier would take."""
    check_unexpired([key])
    _check(limits)
    above = under.last if under else None
    if above and above.holder != key.thumbprint:
        raise SetupError(
            f"The chain is held by the key {above.holder}, so the key {key.thumbprint} cannot "
            "pass it on."
        )
    lifetime, depth = _lifetime(limits), limits.get("depth")
    expires = above.expires if above else now + _FIRST_LIFETIME
    if depth is None:
        depth = max(above.depth - 1, 0) if above else chain.MAX_LINKS - 1
    audience = _narrowed(limits.get("audience"), above.audience if above else None)
    claims = {
        "jti": secrets.token_urlsafe(12),
        "parent": above.id if above else None,
        "cnf": {"jkt": holder},
        "sub": name or None,
        "scope": " ".join(words(scopes)),
        "skills": _narrowed(limits.get("skills"), above.skills if above else None),
        "aud": audience and sorted(set(map(_agent, audience))),
        "exp": math.ceil(min(now + lifetime if lifetime else expires, key.expires or math.inf)),
        "depth": depth,
        "revocations": limits.get("revocations"),
    }
    try:
        written = chain.write_link(key, claims)
        made = chain.read(f"{under}{SEPARATOR}{written}" if under else written).authority
        chain.check_unexpired(made, now)
    except chain.InvalidChainError as why:
        raise SetupError(f"This authority cannot be granted: {why}.") from None
    return made


def parse_chain(given: str | Authority) -> Authority:
    """A chain that the user hands over, perhaps as a file or a mail has wrapped it."""
    if not isinstance(given, str | Authority):
        raise SetupError(f"A chain is what `grant` gives or its text, not {type(given).__name__}.")
    try:
        return chain.read("".join(str(given).lstrip("\ufeff").split())).authority
    except chain.InvalidChainError as why:
        raise SetupError(f"The chain of authority cannot be used: {why}.") from None


def header_for(given: str | Authority, signer: Signer | None) -> str:
    """What a client sends, if its key can show that chain."""
    authority = parse_chain(given)
    if signer is None:
        raise SetupError("`authority` needs `signer`, since a chain is bound to its holder's key.")
    if signer.key.thumbprint not in (authority.last.holder, authority.last.grantor):
        raise SetupError(
            f"The chain is bound to the key {authority.last.holder}, and the signer's is "
            f"{signer.key.thumbprint}."
        )
    return str(authority)


def agent_url(text: str) -> str | None:
    """An agent's address in the one spelling that an audience has."""
    url = key_address(text)
    return str(url.origin()) + url.raw_path.rstrip("/") if url else None


def _agent(text: str) -> str:
    if found := text if THUMBPRINT.fullmatch(text) else agent_url(text):
        return found
    raise SetupError(
        f"An audience is an agent's https URL or its key's thumbprint, not {quoted(text)}."
    )


def words(given: str | Iterable[str]) -> list[str]:
    """A list's entries, or a string's words."""
    listed = given.split() if isinstance(given, str) else given
    listed = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(isinstance(word, str) and word.strip() for word in listed):
        raise SetupError("Scopes, skills and audiences are strings that are not empty.")
    return sorted({word.strip() for word in listed})


def _narrowed(given: str | Iterable[str] | None, above: Iterable[str] | None) -> list[str] | None:
    if given is None:
        return None if above is None else sorted(above)
    return words(given)


def _thumbprint(holder: Source | Signer) -> str:
    if isinstance(holder, Signer):
        return holder.key.thumbprint
    if isinstance(holder, str) and THUMBPRINT.fullmatch(holder.strip()):
        return holder.strip()
    first, *others = dict.fromkeys(key.thumbprint for key in read_keys(holder))
    if others:
        raise SetupError(f"A link is for one key; name it by its thumbprint, such as {first}.")
    return first


def _lifetime(limits: Limits) -> float | None:
    if (given := limits.get("lifetime")) is None:
        return None
    if not 0 < (lifetime := seconds(given, "A lifetime")) < _MAX_LIFETIME:
        raise SetupError(f"A lifetime is above 0 and under 100 years, not {quoted(given)}.")
    return lifetime


def _check(limits: Limits) -> None:
    for unknown in limits.keys() - Limits.__optional_keys__:
        known = ", ".join(Limits.__annotations__)
        raise SetupError(f"A link has no limit {quoted(unknown)}; it has {known}.")
    depth = limits.get("depth")
    if depth is not None and not (type(depth) is int and 0 <= depth < chain.MAX_LINKS):
        raise SetupError(f"A depth is from 0 to {chain.MAX_LINKS - 1}, not {quoted(depth)}.")
