"""Gives a command the token of a kept login, and keeps what renewing it brings."""

from typing import TYPE_CHECKING

import aiohttp
from msgspec.structs import replace

from depute.auth.credentials import OAuthCredential
from depute.auth.oauth_records import OAuthError, Provider, Tokens
from depute.cli.calling import logins
from depute.cli.calling.logins import Login
from depute.client.tokens import TokenSource
from depute.protocol.card import SecurityScheme

if TYPE_CHECKING:
    from depute.cli.calling.call import Call


class SignedIn(TokenSource):
    """It never asks a person: a script must fail, not wait."""

    def __init__(self, call: "Call", origin: str, login: Login) -> None:
        is_fixed = login.are_scopes_chosen or login.flow != "client-credentials"
        given = OAuthCredential(
            login.client_id,
            login.client_secret,
            issuer=login.issuer,
            scopes=login.scopes if is_fixed else None,
            params=login.params,
        )
        super().__init__(given, call.options.allow_outbound, call.verify)
        self._origin, self._secrets = origin, call.secrets
        self._take(login)

    async def renew(self, scopes: frozenset[str], scheme: SecurityScheme | None) -> None:
        async with logins.locked(self._origin):
            if (kept := logins.load(self._origin)) is None:
                raise OAuthError("The login has been forgotten", "logged_out")
            if (kept.issuer, kept.client_id) != (self._login.issuer, self._login.client_id):
                raise OAuthError("The login has been replaced; run this again", "logged_out")
            was_renewed = kept.tokens != self.tokens
            self._take(kept)
            if was_renewed and not kept.tokens.is_due() and scopes <= self.scopes:
                return
            await super().renew(scopes, scheme)
            assert self.tokens
            self._take(replace(kept, tokens=self.tokens, scopes=sorted(self.scopes)))
            logins.save(self._origin, self._login, keyring=logins.is_in_keyring(self._origin))

    async def obtain(
        self, session: aiohttp.ClientSession, provider: Provider, scopes: list[str]
    ) -> Tokens:
        if self._login.flow != "client-credentials":
            raise OAuthError("The login has expired, or was revoked", "expired")
        return await super().obtain(session, provider, scopes)

    def _take(self, login: Login) -> None:
        self._login, self.provider, self.tokens = login, login.provider, login.tokens
        self.scopes = frozenset(login.scopes)
        tokens = login.tokens
        self._secrets += filter(
            None, (tokens.access_token, tokens.refresh_token, login.client_secret)
        )
