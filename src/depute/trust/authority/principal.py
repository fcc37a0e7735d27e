"""`Principal`: someone whose first link a policy believes, and how far."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from depute.protocol.errors import SetupError
from depute.trust.authority.granting import words
from depute.trust.keys import Key, read_keys
from depute.trust.parties import Place, Source, is_url, read_place


class Principal:
    """A chain whose first link one of `keys` has signed acts for `name`, within `scopes`.

    `tenants` are those that it acts in. `revocations` is the principal's own list, a URL or a file,
    which is consulted whatever the links say.
    """

    def __init__(
        self,
        name: str,
        keys: Source,
        *,
        scopes: str | Iterable[str],
        tenants: str | Iterable[str] = (),
        revocations: Place | None = None,
    ) -> None:
        if not (isinstance(name, str) and name.strip()):
            raise SetupError('A Principal begins with its name, as in Principal("acme", KEYS).')
        if is_url(keys):
            raise SetupError(f"The keys of {name!r} are pinned: a file, a JWK Set or PEM, no URL.")
        self.name = name
        self.scopes = frozenset(words(scopes))
        self.tenants = (tenants,) if isinstance(tenants, str) else tuple(tenants)
        self._keys = tuple({key.thumbprint: key for key in read_keys(keys)}.values())
        self._revocations = read_place(revocations) if revocations else None

    def __repr__(self) -> str:
        return f"Principal({self.name!r}, scopes={sorted(self.scopes)})"


class TrustedPrincipal(NamedTuple):
    """A `Principal` as a policy's rules hold it."""

    name: str
    scopes: frozenset[str]
    tenants: tuple[str, ...]
    keys: tuple[Key, ...]
    revocations: URL | Path | None

    def key(self, thumbprint: str) -> Key:
        return next(each for each in self.keys if each.thumbprint == thumbprint)


def trusted(principals: object) -> tuple[TrustedPrincipal, ...]:
    """A policy's principals, of which a key must name only one."""
    by_key: dict[str, Principal] = {}
    for each in principals if isinstance(principals, Iterable) else [principals]:
        if not isinstance(each, Principal):
            raise SetupError('`principals` takes a list of Principal("acme", KEYS, scopes=[...]).')
        for key in each._keys:
            if (other := by_key.setdefault(key.thumbprint, each)) is not each:
                raise SetupError(f"{other.name!r} and {each.name!r} have the same key.")
    return tuple(
        TrustedPrincipal(each.name, each.scopes, each.tenants, each._keys, each._revocations)
        for each in dict.fromkeys(by_key.values())
    )
