"""Signs the cards that an agent serves, and publishes the keys."""

import functools

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from depute.protocol import protojson
from depute.protocol.card import AgentCard, AgentCardSignature
from depute.protocol.errors import SetupError
from depute.settings import Settings
from depute.trust.forms import plain
from depute.trust.keys import JWKS_PATH, key_set, signing_keys
from depute.trust.requests.declared import declaration
from depute.trust.signatures import MOST_SIGNATURES, check_unexpired, sign


class CardSigner:
    path = JWKS_PATH

    def __init__(self, settings: Settings) -> None:
        if not settings.url:
            raise SetupError(
                "--signing-key needs --url, the agent's public address: without it, a request's "
                "Host header would choose the address that gets signed."
            )
        self._keys = signing_keys(settings.signing_key)
        if 2 * len(self._keys) > MOST_SIGNATURES:
            raise SetupError(f"--signing-key takes at most {MOST_SIGNATURES // 2} keys.")
        check_unexpired(self._keys)
        self.extension = declaration(self._keys)
        self._jku = settings.url + JWKS_PATH
        self.key_set = protojson.encode(key_set(self._keys))
        # Callers with the same skills share an extended card.
        self._signatures = functools.lru_cache(maxsize=64)(self._sign)

    def signed(self, card: AgentCard) -> AgentCard:
        return replace(card, signatures=self._signatures(protojson.encode(card)))

    async def publish(self, request: Request) -> Response:
        headers = {"Cache-Control": "max-age=300"}
        return Response(self.key_set, headers=headers, media_type="application/json")

    def _sign(self, document: bytes) -> list[AgentCardSignature]:
        entries = sign(plain(document), self._keys, jku=self._jku)
        return [protojson.convert(entry, AgentCardSignature) for entry in entries]
