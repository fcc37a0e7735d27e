"""Ties sealed messages to an agent: its key, card, service, webhooks and delegations."""

import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Literal

from depute.client.internals import connection_of
from depute.engine.extension import Extension, Post, Resources, RunningTask
from depute.engine.operations import Operations
from depute.engine.outages import retry_on_outage
from depute.protocol.card import AgentExtension
from depute.protocol.errors import SetupError
from depute.protocol.extensions import SEALED
from depute.push.sender import Outcome, Outgoing
from depute.settings import Settings
from depute.store.encryption.items import get_or_create

if TYPE_CHECKING:
    from depute.client.client import Client
    from depute.trust import Trust
    from depute.trust.sealed.ratchet import KeyAgreement

    Sealing = bool | Literal["optional"] | Trust


class SealedMessages(Extension):
    """Every agent has it. One that takes no sealed requests may still have a sealed webhook in its
    store, and a skill that delegates through a sealing client.
    """

    def __init__(self, agent_id: str, sealing: "Sealing", settings: Settings) -> None:
        if sealing and not settings.signing_key:
            raise SetupError(
                "sealed= needs --signing-key: callers believe only a key on a signed card."
            )
        self._agent_id = agent_id
        self._sealing = sealing
        self._settings = settings
        self._party: KeyAgreement | None = None

    @contextlib.asynccontextmanager
    async def lifespan(self, resources: Resources) -> AsyncIterator[None]:
        self._resources = resources
        if self._sealing:
            from depute.trust.sealed.ratchet import KeyAgreement

            self._party = KeyAgreement.restored(
                await self._secret("party", lambda: KeyAgreement.new().saved())
            )
        yield

    def card_entries(self, tenant: str) -> list[AgentExtension]:
        if self._party is None:
            return []
        entry = AgentExtension(
            uri=SEALED,
            description="Requests and replies are encrypted end to end",
            required=self._sealing != "optional",
            params=self._party.published() | ({"tenant": tenant} if tenant else {}),
        )
        return [entry]

    def wrap_service(self, service: Operations) -> Operations:
        if self._party is None:
            return service
        from depute.extensions.sealed_service import SealedService
        from depute.trust.sealed.sessions import Sessions

        store, keys, clock = self._resources
        sessions = Sessions(self._party, self._agent_id, store.key_values, keys, clock)
        return SealedService(service, sessions, self._settings, self._sealing != "optional")

    def wrap_webhook(self, post: Post, outgoing: Outgoing) -> Awaitable[Outcome]:
        if outgoing.config.token.startswith(SEALED):
            from depute.trust.sealed.webhooks import for_posting

            config, body = for_posting(outgoing.config, outgoing.id, outgoing.body)
            outgoing = outgoing._replace(config=config, body=body)
        return post(outgoing)

    def client_options(self, *, passes_authority: bool) -> dict[str, Any]:
        policy = self._sealing
        return {} if isinstance(policy, bool | str) else {"trust": policy, "sealed": True}

    def around_delegation(
        self, run: RunningTask, client: "Client"
    ) -> AbstractAsyncContextManager[None] | None:
        return self._delegating(run) if connection_of(client).sealer else None

    @contextlib.asynccontextmanager
    async def _delegating(self, run: RunningTask) -> AsyncIterator[None]:
        """Seal with the agent's own secret, so that any replica finds the delegated task again."""
        from depute.trust.sealed import delegator
        from depute.trust.sealed.ratchet import KEY_BYTES

        with run.working():
            secret = await retry_on_outage(self._secret, "delegator", lambda: os.urandom(KEY_BYTES))
        token = delegator.set(secret)
        try:
            yield
        finally:
            delegator.reset(token)

    async def _secret(self, kind: str, make: Callable[[], bytes]) -> bytes:
        store, keys, _ = self._resources
        name = f"{kind}/{hashlib.sha256(self._agent_id.encode()).hexdigest()}"
        return await get_or_create(keys, store.key_values, name, make)
