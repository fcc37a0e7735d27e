"""`Trust`: whom to believe."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from depute.protocol.card import AgentCard
from depute.protocol.errors import SetupError

if TYPE_CHECKING:
    from yarl import URL

    from depute.trust.keys import Key

Source = str | os.PathLike[str] | Mapping[str, Any]


class Party(NamedTuple):
    """Whoever holds one of these keys, or one that these issuers publish."""

    keys: "tuple[Key, ...]"
    issuers: "tuple[URL, ...]"


@dataclass(frozen=True, init=False)
class Trust:
    """Whose signatures count. `docs/signed-cards.md` has the rules.

    `keys` are pinned: files, JWKs, JWK Sets or PEM. `issuers` are origins, or the URLs of key
    sets. Each of `countersigners` is either, and must have endorsed a signature that counts.
    `revoked` are key ids or thumbprints. `allow_card_keys` believes any key that a card names,
    which shows that the card is intact, and not whose it is.
    """

    _signers: Party
    _countersigners: tuple[Party, ...]
    revoked: frozenset[str]
    require_expiry: bool
    allow_card_keys: bool

    def __init__(
        self,
        *,
        keys: Source | Iterable[Source] = (),
        issuers: str | Iterable[str] = (),
        countersigners: Source | Iterable[Source] = (),
        revoked: str | Iterable[str] = (),
        require_expiry: bool = False,
        allow_card_keys: bool = False,
    ) -> None:
        signers = _party(_several(keys), _several(issuers))
        if not (signers.keys or signers.issuers or allow_card_keys):
            raise SetupError("This Trust would believe nobody; give it `keys` or `issuers`.")
        vars(self).update(
            _signers=signers,
            _countersigners=tuple(
                _party([], [each]) if is_url(each) else _party([each], [])
                for each in _several(countersigners)
            ),
            revoked=frozenset(each.strip() for each in _several(revoked)),
            require_expiry=require_expiry,
            allow_card_keys=allow_card_keys,
        )

    async def check_card(self, card: bytes | AgentCard | Mapping[str, Any]) -> AgentCard:
        """The card, rebuilt from what a trusted signature covers, or `UntrustedCardError`."""
        from depute.trust.issuers import KeySets
        from depute.trust.verifying import verify

        return (await verify(self, card, KeySets())).card


def is_url(source: Source) -> bool:
    return isinstance(source, str) and source.strip().lower().startswith(("http://", "https://"))


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)


def _party(keys: list[Source], issuers: list[Any]) -> Party:
    from depute.trust.issuers import key_address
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
