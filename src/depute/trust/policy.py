"""`Trust`: whom to believe."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from depute.protocol.card import AgentCard
from depute.protocol.errors import SetupError

if TYPE_CHECKING:
    from yarl import URL

    from depute.protocol.model import Event, StreamResponse, Task
    from depute.trust.authority.principal import Principal
    from depute.trust.identity.claims import Identity, Verifier
    from depute.trust.keys import Key
    from depute.trust.receipts.verification import Receipt

LEVELS = ("self-asserted", "domain-verified", "organization-verified")
Place = str | os.PathLike[str]
Source = str | os.PathLike[str] | Mapping[str, Any]


class Party(NamedTuple):
    """Whoever holds one of these keys, or one that these issuers publish."""

    keys: "tuple[Key, ...]"
    issuers: "tuple[URL, ...]"


@dataclass(frozen=True, init=False)
class Trust:
    """Whose signatures count. `docs/trust.md` has every argument.

    `keys` are pinned: files, JWKs, JWK Sets or PEM. `issuers` are origins, or the URLs of key
    sets. Each of `countersigners` is either, and must have endorsed a signature that counts.
    `revoked` are ids, or keys, certificates and chains. `allow_card_keys` believes any key that a
    card names, which shows that the card is intact, and not whose it is. `certifiers` are believed
    on whose a key is, and `verifiers` on the rest. That must come to `min_level` and `min_grade`,
    and show an `organization` and an `agent_id` among those given.
    `revocations` are lists to consult, besides those that certificates name.
    """

    _signers: Party
    _countersigners: tuple[Party, ...]
    revoked: frozenset[str]
    _revoked_folded: frozenset[str]
    require_expiry: bool
    allow_card_keys: bool
    _certifiers: tuple[Party, ...]
    _revocations: "tuple[tuple[URL | Path, Party], ...]"
    if_unreachable: str
    verifiers: "tuple[Verifier, ...]"
    min_level: str
    min_grade: int
    _organizations: tuple[str, ...]
    _agent_ids: tuple[str, ...]
    _principals: "tuple[Principal, ...]" = ()

    def __init__(
        self,
        *,
        keys: Source | Iterable[Source] = (),
        issuers: str | Iterable[str] = (),
        countersigners: Source | Iterable[Source] = (),
        revoked: Source | Iterable[Source] = (),
        require_expiry: bool = False,
        allow_card_keys: bool = False,
        certifiers: Source | Iterable[Source] = (),
        verifiers: "Verifier | Iterable[Verifier]" = (),
        min_level: str = "self-asserted",
        min_grade: int = 0,
        organization: str | Iterable[str] | None = None,
        agent_id: str | Iterable[str] | None = None,
        revocations: Place | Iterable[Place] | Mapping[Any, Source] = (),
        if_unreachable: Literal["refuse", "allow"] = "refuse",
        principals: "Principal | Iterable[Principal]" = (),
    ) -> None:
        signers = _party(_several(keys), _several(issuers))
        if not (signers.keys or signers.issuers or certifiers or allow_card_keys):
            raise SetupError(
                "This Trust would believe nobody; give it `keys` or `issuers`, or `certifiers`."
            )
        ids = _revoked_ids(revoked)
        vars(self).update(
            _signers=signers,
            _countersigners=tuple(map(party_of, _several(countersigners))),
            _certifiers=tuple(map(party_of, _several(certifiers))),
            verifiers=(verifiers,) if callable(verifiers) else tuple(verifiers),
            min_level=min_level,
            min_grade=min_grade,
            _organizations=_names("organization", organization),
            _agent_ids=_names("agent_id", agent_id),
            if_unreachable=if_unreachable,
            revoked=ids,
            _revoked_folded=frozenset(map(str.casefold, ids)),
            require_expiry=require_expiry,
            allow_card_keys=allow_card_keys,
        )
        if principals:
            from depute.trust.authority.principal import distinct

            vars(self).update(_principals=distinct(principals))
        _check_demands(self)
        vars(self).update(_revocations=_lists(revocations, [signers, *self._certifiers]))

    @property
    def _needs_card(self) -> bool:
        """Whether it makes a demand that a bare signature cannot meet."""
        has_minimum = self.min_grade or self.min_level != LEVELS[0]
        has_names = self._organizations or self._agent_ids
        return bool(self._countersigners or self.verifiers or has_minimum or has_names)

    def _revokes(self, *ids: str) -> bool:
        """Whether `revoked` has any of these, in any case of letters."""
        return any(each.casefold() in self._revoked_folded for each in ids)

    async def check_card(
        self,
        card: bytes | AgentCard | Mapping[str, Any],
        *,
        allow_outbound: str | Iterable[str] = "public",
    ) -> AgentCard:
        """The card, rebuilt from what a trusted signature covers, or `UntrustedCardError`."""
        from depute.trust.cards.verification import verify
        from depute.trust.jwks import KeySets

        return (await verify(self, card, KeySets(_several(allow_outbound)))).card

    async def identify(
        self,
        card: bytes | AgentCard | Mapping[str, Any],
        *,
        allow_outbound: str | Iterable[str] = "public",
    ) -> "Identity":
        """Whose a card is, with its level and grade, or `UntrustedCardError`."""
        from depute.trust.cards.verification import verify
        from depute.trust.jwks import KeySets

        sets = KeySets(_several(allow_outbound))
        return (await verify(self, card, sets, is_thorough=True)).identity

    async def check_receipt(
        self,
        task: "Task | Iterable[Event | StreamResponse]",
        sent: Any,
        *answers: Any,
        caller: str | None = None,
        card: bytes | AgentCard | Mapping[str, Any] | None = None,
    ) -> "Receipt":
        """What the receipt of an ended task attests, or `UntrustedReceiptError`.

        `task` may be all of a stream's or a webhook's events. `sent` and `answers` are the
        task's messages from the first on, each as `Client.send` takes it.
        """
        from depute.trust.receipts.verification import check

        return await check(self, task, (sent, *answers), caller, card)


def _check_demands(trust: Trust) -> None:
    if trust.if_unreachable not in ("refuse", "allow"):
        raise SetupError('`if_unreachable` is "refuse" or "allow".')
    if trust.min_level not in LEVELS:
        raise SetupError(f"`min_level` is one of {', '.join(LEVELS)}.")
    if trust.min_grade not in range(4):
        raise SetupError("`min_grade` is 0, 1, 2 or 3.")
    if not all(map(callable, trust.verifiers)):
        raise SetupError("Each of `verifiers` is a Workload, a Person or an async function.")
    if trust.min_grade > 1 and not trust.verifiers:
        raise SetupError("No card could reach that grade; give `verifiers` a Workload.")
    if (trust.min_grade or trust.min_level == LEVELS[2]) and not (
        trust._certifiers or trust.verifiers
    ):
        raise SetupError("No card could reach that minimum; name the `certifiers` to believe.")
    if (trust._organizations or trust._agent_ids) and not (trust._certifiers or trust.verifiers):
        raise SetupError(
            "Only a certificate shows an organization or an agent id; name the `certifiers` to "
            "believe."
        )


def _names(argument: str, given: str | Iterable[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    names = _several(given) if isinstance(given, Iterable) else []
    # An empty one, as from a setting that is missing, must not come to mean anyone.
    if not (names and all(isinstance(each, str) and each.strip() for each in names)):
        raise SetupError(f"`{argument}` is a name, or a list of names, and is not empty.")
    return tuple(sorted({each.strip() for each in names}))


def _revoked_ids(given: Source | Iterable[Source]) -> frozenset[str]:
    from depute.trust.revocable import ids_refused_for, revocables

    sources = [each for each in _several(given) if not isinstance(each, str) or each.strip()]
    named = [one for each in sources for one in revocables(each)]
    return frozenset(id for each in named for id in ids_refused_for(each))


def is_url(source: Source) -> bool:
    return isinstance(source, str) and source.strip().lower().startswith(("http://", "https://"))


def party_of(source: Source) -> Party:
    return _party([], [source]) if is_url(source) else _party([source], [])


def _lists(given: Any, believed: list[Party]) -> "tuple[tuple[URL | Path, Party], ...]":
    """Each revocation list with who may sign it: whom the user names, or else anyone believed."""
    if isinstance(given, Mapping):
        return tuple((read_place(place), party_of(signer)) for place, signer in given.items())
    anyone = Party(
        tuple(key for party in believed for key in party.keys),
        tuple(issuer for party in believed for issuer in party.issuers),
    )
    places = _several(given)
    if places and not any(anyone):
        raise SetupError("Say who signs each list, as in `revocations={URL: KEYS}`.")
    return tuple((read_place(place), anyone) for place in places)


def read_place(place: Place) -> "URL | Path":
    from depute.trust.jwks import key_address

    if not is_url(place):
        return Path(place).expanduser().absolute()
    if url := key_address(place):
        return url
    raise SetupError(
        "A revocation list is a file, or a URL without a user; plain http is only for this machine."
    )


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)


def _party(keys: list[Source], issuers: list[Any]) -> Party:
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
