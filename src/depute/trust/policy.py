"""`Trust`: the public policy that says whose signatures count."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from depute.protocol.card import AgentCard
from depute.protocol.errors import SetupError
from depute.trust.parties import (
    Party,
    Place,
    Source,
    one_or_many,
    party_of,
    read_party,
    read_place,
)
from depute.trust.rules import Policy, Rules

if TYPE_CHECKING:
    from yarl import URL

    from depute.protocol.model import Event, StreamResponse, Task
    from depute.trust.authority.principal import Principal, TrustedPrincipal
    from depute.trust.identity.claims import Identity, Verifier
    from depute.trust.receipts.verification import Receipt


@dataclass(frozen=True, init=False)
class Trust(Policy):
    """Whose signatures count. `docs/trust.md` has every argument.

    `keys` are pinned: files, JWKs, JWK Sets or PEM. `issuers` are origins, or the URLs of key
    sets. Each of `countersigners` is either, and must have endorsed a signature that counts.
    `revoked` are ids, or keys, certificates and chains. `allow_card_keys` believes any key that a
    card names, which shows that the card is intact, and not whose it is. `certifiers` are believed
    on whose a key is, and `verifiers` on the rest. That must come to `min_level` and `min_grade`,
    and show an `organization` and an `agent_id` among those given.
    `revocations` are lists to consult, besides those that certificates name.
    """

    revoked: frozenset[str]
    require_expiry: bool
    allow_card_keys: bool
    if_unreachable: str
    verifiers: "tuple[Verifier, ...]"
    min_level: str
    min_grade: int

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
        signers = read_party(one_or_many(keys), one_or_many(issuers))
        if not (signers.keys or signers.issuers or certifiers or allow_card_keys):
            raise SetupError(
                "This Trust would believe nobody; give it `keys` or `issuers`, or `certifiers`."
            )
        ids = _revoked_ids(revoked)
        certifying = tuple(map(party_of, one_or_many(certifiers)))
        rules = Rules(
            signers=signers,
            countersigners=tuple(map(party_of, one_or_many(countersigners))),
            certifiers=certifying,
            principals=_trusted(principals),
            allow_card_keys=allow_card_keys,
            require_expiry=require_expiry,
            verifiers=(verifiers,) if callable(verifiers) else tuple(verifiers),
            min_level=min_level,
            min_grade=min_grade,
            organizations=_names("organization", organization),
            agent_ids=_names("agent_id", agent_id),
            revoked=frozenset(map(str.casefold, ids)),
            revocation_lists=_lists(revocations, [signers, *certifying]),
            if_unreachable=if_unreachable,
        )
        super().__init__(rules)
        vars(self).update(
            revoked=ids,
            require_expiry=require_expiry,
            allow_card_keys=allow_card_keys,
            if_unreachable=if_unreachable,
            verifiers=rules.verifiers,
            min_level=min_level,
            min_grade=min_grade,
        )

    async def check_card(
        self,
        card: bytes | AgentCard | Mapping[str, Any],
        *,
        allow_outbound: str | Iterable[str] = "public",
    ) -> AgentCard:
        """The card, rebuilt from what a trusted signature covers, or `UntrustedCardError`."""
        from depute.trust.cards.verification import verify
        from depute.trust.jwks import KeySets

        return (await verify(self, card, KeySets(one_or_many(allow_outbound)))).card

    async def identify(
        self,
        card: bytes | AgentCard | Mapping[str, Any],
        *,
        allow_outbound: str | Iterable[str] = "public",
    ) -> "Identity":
        """Whose a card is, with its level and grade, or `UntrustedCardError`."""
        from depute.trust.cards.verification import verify
        from depute.trust.jwks import KeySets

        sets = KeySets(one_or_many(allow_outbound))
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


def _trusted(principals: object) -> "tuple[TrustedPrincipal, ...]":
    if not principals:
        return ()
    from depute.trust.authority.principal import trusted

    return trusted(principals)


def _names(argument: str, given: str | Iterable[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    names = one_or_many(given) if isinstance(given, Iterable) else []
    # An empty one, as from a setting that is missing, must not come to mean anyone.
    if not (names and all(isinstance(each, str) and each.strip() for each in names)):
        raise SetupError(f"`{argument}` is a name, or a list of names, and is not empty.")
    return tuple(sorted({each.strip() for each in names}))


def _revoked_ids(given: Source | Iterable[Source]) -> frozenset[str]:
    from depute.trust.revocable import ids_refused_for, revocables

    sources = [each for each in one_or_many(given) if not isinstance(each, str) or each.strip()]
    named = [one for each in sources for one in revocables(each)]
    return frozenset(id for each in named for id in ids_refused_for(each))


def _lists(given: Any, believed: list[Party]) -> "tuple[tuple[URL | Path, Party], ...]":
    """Each revocation list with who may sign it: whom the user names, or else anyone believed."""
    if isinstance(given, Mapping):
        return tuple((read_place(place), party_of(signer)) for place, signer in given.items())
    anyone = Party(
        tuple(key for party in believed for key in party.keys),
        tuple(issuer for party in believed for issuer in party.issuers),
    )
    places = one_or_many(given)
    if places and not any(anyone):
        raise SetupError("Say who signs each list, as in `revocations={URL: KEYS}`.")
    return tuple((read_place(place), anyone) for place in places)
