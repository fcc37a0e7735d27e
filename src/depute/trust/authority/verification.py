"""Verifies a chain at one agent: whose it is, who may present it, and whether it is revoked."""

import functools
import time
from collections.abc import Iterator

from msgspec.structs import replace

from depute.protocol.authority import Authority
from depute.protocol.errors import UnauthenticatedError, UnavailableError
from depute.settings import Settings
from depute.store.key_value import KeyValueStore
from depute.trust.authority import chain
from depute.trust.authority.granting import agent_url
from depute.trust.authority.principal import TrustedPrincipal
from depute.trust.jwks import KeySets, key_address
from depute.trust.keys import signing_keys
from depute.trust.parties import Party
from depute.trust.revocation import RevocationList, Revocations
from depute.trust.rules import Policy, rules_of
from depute.trust.times import key_in_force

# A chain comes again with every request. Only its signatures are remembered, never a verdict.
_read = functools.lru_cache(maxsize=512)(chain.read)


class ChainVerifier:
    """Raises `UnauthenticatedError` for a chain that does not count.

    Raises `UnavailableError` while a revocation list cannot be had, unless the policy allows that.
    """

    def __init__(self, trust: Policy, settings: Settings, key_values: KeyValueStore) -> None:
        self._principals = {
            key.thumbprint: each for each in rules_of(trust).principals for key in each.keys
        }
        self._revocations = Revocations(trust, KeySets(settings.allow_outbound), key_values)
        self._own_keys = {key.thumbprint for key in signing_keys(settings.signing_key)}
        self._own_names = {*self._own_keys, agent_url(settings.url or "")}

    def knows(self, authority: Authority) -> bool:
        principal = self._principals.get(authority.links[0].grantor)
        return principal is not None and principal.name == authority.principal

    async def admit(self, token: str, sender: str) -> tuple[Authority, TrustedPrincipal]:
        """The chain of a request that the key with the thumbprint `sender` has signed."""
        try:
            authority = _read(token).authority
            self._check_use(authority, sender)
        except chain.InvalidChainError as why:
            raise _refused(f"{why}.") from None
        principal = await self.review(authority, time.time())
        return replace(authority, principal=principal.name), principal

    async def review(self, authority: Authority, now: float) -> TrustedPrincipal:
        """What may change after a chain was admitted: the policy, the time and the lists."""
        try:
            principal = self._principal_of(authority, now)
            chain.check_unexpired(authority, now)
            asked = list(_revocation_checks(_read(authority.token), principal))
        except chain.InvalidChainError as why:
            raise _refused(f"{why}.") from None
        # Last, so that only a chain from a trusted principal can have an address fetched.
        _, every_list = asked[-1]
        await self._revocations.refresh(every_list)
        for ids, lists in asked:
            if revoked := self._revocations.refusal(ids, lists, doubts=False):
                raise _refused(revoked)
        if doubt := self._revocations.refusal({}, every_list):
            raise UnavailableError(doubt)
        return principal

    def _check_use(self, authority: Authority, sender: str) -> None:
        last = authority.last
        is_handed_over = sender == last.grantor and last.holder in self._own_keys
        if sender != last.holder and not is_handed_over:
            raise chain.InvalidChainError(
                f"it is bound to the key {last.holder}, which "
                + ("is not this agent's" if sender == last.grantor else "did not sign this request")
            )
        if last.audience is not None and not last.audience & self._own_names:
            raise chain.InvalidChainError(
                f"this agent is not in its audience, {chain.listed(last.audience)}"
            )

    def _principal_of(self, authority: Authority, now: float) -> TrustedPrincipal:
        root = authority.links[0].grantor
        if (principal := self._principals.get(root)) is None:
            raise chain.InvalidChainError(
                f"link 1 is by the key {root}, which is no trusted principal's"
            )
        try:
            key_in_force(principal.key(root), now)
        except ValueError as error:
            raise chain.InvalidChainError(f"link 1 {error}") from None
        return principal


def _revocation_checks(
    read: chain.SignedChain, principal: TrustedPrincipal
) -> Iterator[tuple[dict[str, str], list[RevocationList]]]:
    """For each link, its ids and the lists that may revoke them: its own and those above."""
    root, own = principal.key(read.keys[0].thumbprint), principal.revocations
    lists = [RevocationList(own, Party(principal.keys, ()), is_named=True)] if own else []
    yield dict.fromkeys((root.thumbprint, root.kid), "the principal's key"), lists
    for number, (link, key) in enumerate(zip(read.authority.links, read.keys, strict=True), 1):
        if place := key_address(link.revocations):
            lists = [*lists, RevocationList(place, Party((key,), ()))]
        yield {link.id: f"link {number}", link.holder: f"the holder of link {number}"}, lists


def _refused(why: str) -> UnauthenticatedError:
    return UnauthenticatedError(f"The chain of authority is refused: {why}")
