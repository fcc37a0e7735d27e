"""Reads how a user names a party: by its keys, or by the addresses at which it publishes them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from depute.protocol.errors import SetupError

if TYPE_CHECKING:
    from yarl import URL

    from depute.trust.keys import Key

Place = str | os.PathLike[str]
Source = str | os.PathLike[str] | Mapping[str, Any]


class Party(NamedTuple):
    """Whoever holds one of these keys, or one that these issuers publish."""

    keys: "tuple[Key, ...]"
    issuers: "tuple[URL, ...]"


def is_url(source: Source) -> bool:
    return isinstance(source, str) and source.strip().lower().startswith(("http://", "https://"))


def party_of(source: Source) -> Party:
    return read_party([], [source]) if is_url(source) else read_party([source], [])


def read_party(keys: list[Source], issuers: list[Any]) -> Party:
    from depute.trust.jwks import key_address
    from depute.trust.keys import read_keys

    if any(map(is_url, keys)):
        raise SetupError("`keys` takes keys and their files; a URL belongs in `issuers`.")
    addresses = tuple(filter(None, map(key_address, issuers)))
    if len(addresses) < len(issuers):
        raise SetupError(
            "An issuer is an origin such as https://agent.example.com, or the URL of a key set, "
            "without a user; plain http is only for this machine."
        )
    return Party(tuple(key for each in keys for key in read_keys(each)), addresses)


def read_place(place: Place) -> "URL | Path":
    from depute.trust.jwks import key_address

    if not is_url(place):
        return Path(place).expanduser().absolute()
    if url := key_address(place):
        return url
    raise SetupError(
        "A revocation list is a file, or a URL without a user; plain http is only for this machine."
    )


def one_or_many(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)
