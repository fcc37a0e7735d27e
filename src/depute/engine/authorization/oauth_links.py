"""The OAuth links that `ctx.authorize` gives out, and the redirects that come back from them.

A link passes through other agents, so its state is only random. All that its redirect needs is a
secret of the task's, found by the state's hash, so any process that shares the store can take it.
"""

import asyncio
import enum
import hashlib
import weakref
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from depute.auth.oauth_records import OAuthError, Provider, Registration
from depute.engine.authorization.grants import Grants
from depute.engine.errors import log
from depute.engine.log import Key
from depute.engine.outages import retry_on_outage
from depute.engine.runtime import Runtime
from depute.protocol.errors import SetupError, TaskNotFoundError, UnsupportedOperationError
from depute.protocol.model import Part
from depute.store.encryption import task_secrets
from depute.store.interface import Change
from depute.store.secrets import Secret

if TYPE_CHECKING:
    import aiohttp

    from depute.auth.oauth_app import OAuthApp

REDIRECT_PATH = "/oauth/callback"
LINK_SECONDS = 3600.0


class Link(Struct):
    """What is public of a link."""

    url: str
    until: float

    def parts(self) -> list[Part]:
        expires = datetime.fromtimestamp(int(self.until), UTC)
        return [
            Part(text=f"To authorize, open {self.url}"),
            Part(data={"authorizationUrl": self.url, "expiresAt": f"{expires:%Y-%m-%dT%H:%M:%SZ}"}),
        ]


class _Flow(Struct, kw_only=True):
    """What is secret of a link. `provider` and `client` are records of `auth.oauth`."""

    decision: Key
    until: float
    provider: Any
    client: Any
    verifier: str
    redirect_uri: str


class Arrival(enum.Enum):
    """What came of a redirect."""

    GRANTED = enum.auto()
    DENIED = enum.auto()
    # The link is still good.
    FAILED = enum.auto()
    EXPIRED = enum.auto()
    # It was never given out, or its request has been decided or given up.
    UNKNOWN = enum.auto()


def redirect_uri(runtime: Runtime) -> str:
    url = runtime.settings.url or runtime.local_url()
    if not url:
        raise SetupError(
            "ctx.authorize(oauth=...) needs the agent's public address for the redirect: "
            "give --url."
        )
    return url + REDIRECT_PATH


async def make_link(
    runtime: Runtime, task_id: str, decision: Key, app: "OAuthApp", redirect: str
) -> Link:
    from depute.auth import oauth

    if app.token_url:
        provider = Provider(
            issuer=app.issuer,
            authorization_endpoint=app.authorization_url,
            token_endpoint=app.token_url,
        )
    else:
        async with _session() as session:
            provider = await oauth.discover(session, app.issuer)
    client = Registration(app.client_id, app.client_secret)
    url, state, verifier = oauth.authorization(
        provider, client, redirect, app.scopes, params=app.params
    )
    flow = _Flow(
        decision=decision,
        until=runtime.clock() + LINK_SECONDS,
        provider=provider,
        client=client,
        verifier=verifier,
        redirect_uri=redirect,
    )
    secret = task_secrets.encrypt(runtime.keys, _name_of(state), task_id, msgspec.json.encode(flow))
    await retry_on_outage(runtime.store.write, Change(task_id=task_id, secret=secret))
    return Link(url, flow.until)


class Redirects:
    def __init__(
        self, runtime: Runtime, grants: Grants, signal: Callable[[str], Awaitable[None]]
    ) -> None:
        self._runtime = runtime
        self._grants = grants
        self._signal = signal
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def arrive(self, query: Mapping[str, str]) -> Arrival:
        name = _name_of(query.get("state", ""))
        # One at a time: a provider that is shown a code twice revokes the token that it gave.
        async with self._turns.setdefault(name, asyncio.Lock()):
            secret = await self._runtime.store.secrets.get(name)
            if secret is None:
                return Arrival.UNKNOWN
            try:
                return await self._follow(secret, query)
            except (UnsupportedOperationError, TaskNotFoundError):
                return Arrival.UNKNOWN

    async def _follow(self, secret: Secret, query: Mapping[str, str]) -> Arrival:
        from depute.auth import oauth

        runtime, task_id = self._runtime, secret.task_id
        flow = msgspec.json.decode(task_secrets.decrypt(runtime.keys, secret), type=_Flow)
        await self._grants.open_request(task_id, flow.decision)
        if flow.until <= runtime.clock():
            await self._signal(task_id)
            await runtime.store.secrets.delete(secret.name)
            return Arrival.EXPIRED
        provider = msgspec.convert(flow.provider, Provider)
        client = msgspec.convert(flow.client, Registration)
        try:
            code = oauth.code_in(query, query["state"], provider)
            async with _session() as session:
                tokens = await oauth.exchange_code(
                    session, provider, client, code, flow.verifier, flow.redirect_uri
                )
        except OAuthError as error:
            if error.code == query.get("error") == "access_denied":
                await self._grants.deny(task_id, flow.decision)
                return Arrival.DENIED
            log.warning("A redirect did not authorize task %s. %s", task_id, error)
            return Arrival.FAILED
        await self._grants.grant(task_id, tokens.access_token, flow.decision)
        return Arrival.GRANTED


def _name_of(state: str) -> str:
    return "link:" + hashlib.sha256(state.encode(errors="replace")).hexdigest()


def _session() -> "aiohttp.ClientSession":
    """Unguarded, since the provider is one that the agent's own code names."""
    from depute.net.connector import open_session

    return open_session(None)
