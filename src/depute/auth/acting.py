"""Turns the signer of a request that brings a chain into a caller who acts for its principal."""

from msgspec.structs import replace

from depute.auth.caller import Caller
from depute.auth.scheme import Presented
from depute.protocol.authority import HEADER
from depute.protocol.errors import UnauthenticatedError
from depute.store.key_value import KeyValueStore
from depute.trust.authority.judge import Judge
from depute.trust.keys import Key
from depute.trust.policy import Trust
from depute.trust.requests.message import Refusal


class Acting:
    def __init__(self, trust: Trust | None) -> None:
        self._trust = trust
        # By the key-value table, since one scheme may guard several agents.
        self._judges: dict[KeyValueStore, Judge] = {}

    async def caller(self, presented: Presented, signer: Caller, key: Key) -> Caller:
        if not (token := presented.header(HEADER)):
            return signer
        # Passing it over would let the request do what the signer may, which it meant to narrow.
        if not (self._trust and self._trust._principals):
            raise Refusal("This agent takes no chain of authority: its policy has no `principals`.")
        key_values = presented.key_values
        assert key_values
        if key_values not in self._judges:
            self._judges[key_values] = Judge(self._trust, presented.settings, key_values)
        try:
            authority, principal = await self._judges[key_values].admit(token, key.thumbprint)
        except UnauthenticatedError as error:
            raise Refusal(error.message) from None
        scopes = authority.last.scopes & principal.scopes
        tenants = principal.tenants or signer.tenants
        return replace(signer, scopes=scopes, tenants=tenants, authority=authority)

    def forget(self) -> None:
        self._judges.clear()
