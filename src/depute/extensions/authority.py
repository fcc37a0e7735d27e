"""Holds a task to the chain of authority that it came with, and passes that chain on."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any

from depute.client.internals import connection_of
from depute.engine.errors import conceal
from depute.engine.extension import Extension, Resources, RunningTask
from depute.protocol.authority import Authority, Limits
from depute.protocol.card import AgentExtension
from depute.protocol.errors import SetupError, UnauthenticatedError, UnavailableError
from depute.protocol.extensions import AUTHORITY
from depute.settings import Settings

if TYPE_CHECKING:
    from depute.client.client import Client
    from depute.trust import Signer, Trust
    from depute.trust.authority.verification import ChainVerifier

# With the age that a revocation list may have, this keeps a revocation within 3 s.
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 5.0


class DelegatedAuthority(Extension):
    """Every agent has it, since a stored task may hold a chain that no policy believes any more.

    `policies` are those of the agent's `auth`, and `signer` has its own key.
    """

    def __init__(
        self, policies: Sequence["Trust"], signer: "Signer | None", settings: Settings
    ) -> None:
        self._policies = policies
        self._takes_chains = bool(policies) and _any_has_principals(policies)
        self._signer = signer
        self._settings = settings
        self._verifiers: list[ChainVerifier] = []

    @contextlib.asynccontextmanager
    async def lifespan(self, resources: Resources) -> AsyncIterator[None]:
        self._clock = resources.clock
        if self._takes_chains:
            from depute.trust.authority.verification import ChainVerifier

            stored = resources.store.key_values
            self._verifiers = [
                ChainVerifier(each, self._settings, stored) for each in self._policies
            ]
        yield

    def card_entries(self, tenant: str) -> list[AgentExtension]:
        text = "Takes a chain of delegated authority in the header A2A-Authority"
        return [AgentExtension(uri=AUTHORITY, description=text)] if self._takes_chains else []

    # The task's own chain.

    def around_run(self, run: RunningTask) -> AbstractAsyncContextManager[None] | None:
        authority = _authority_of(run)
        return self._enforcing(run, authority) if authority else None

    @contextlib.asynccontextmanager
    async def _enforcing(self, run: RunningTask, authority: Authority) -> AsyncIterator[None]:
        """Fail the task if its delegated authority has expired or been revoked, now or later."""
        if run.status.state.terminal:
            yield
            return
        run.wake_by(authority.last.expires)
        try:
            # The chain of a new task has only just been verified.
            if not run.is_new and (why := await self._why_invalid(authority)):
                run.fail(why)
                run.release()  # to be replayed for its cleanup, as after a cancel
        except UnavailableError:
            run.release(_RETRY_SECONDS)
        watching = asyncio.create_task(self._watch(run, authority))
        try:
            yield
        finally:
            watching.cancel()

    async def _watch(self, run: RunningTask, authority: Authority) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if why := await self._why_invalid(authority):
                    return run.fail(why)
            except UnavailableError:
                run.drain()
            except Exception as error:  # or the task would go on unwatched
                return run.fail(conceal(error, "Checking a task's authority"))

    async def _why_invalid(self, authority: Authority) -> str | None:
        """Why the chain no longer counts, if it does not. `UnavailableError` if none can tell."""
        verifier = next((each for each in self._verifiers if each.knows(authority)), None)
        if verifier is None:
            return "The principal that this task acts for is no longer trusted."
        try:
            await verifier.review(authority, self._clock())
        except UnauthenticatedError as refusal:
            return refusal.message
        return None

    # Passing it on.

    def client_options(self, *, passes_authority: bool) -> dict[str, Any]:
        """Authority goes only to a card that the agent's own policy believes."""
        return {"trust": self._policies[0]} if passes_authority and self._policies else {}

    async def make_grant(
        self, run: RunningTask, client: "Client", scopes: list[str], limits: Limits
    ) -> str:
        """The task's chain, or a new one, with a link for the delegate."""
        from depute.trust.authority.granting import add_link
        from depute.trust.requests.card_extension import declared_keys

        if self._signer is None:
            raise SetupError("Passing authority on needs the agent's own key: give --signing-key.")
        connection = connection_of(client)
        if connection.verifier is None:
            raise SetupError(
                "Authority goes only to a verified card: give the agent `auth=Signed(Trust(...))`, "
                "or delegate to `Client(url, trust=Trust(...))`."
            )
        card = (await connection.card()).card
        if all(each.uri != AUTHORITY for each in card.capabilities.extensions):
            raise SetupError(
                f"The delegate takes no authority: its card does not have {AUTHORITY}."
            )
        if not (theirs := declared_keys(card)):
            raise SetupError("The delegate's card declares no key to grant to.")
        name = card.name[:64] if card.name.isprintable() else None
        # A chain that another key holds is an error: the agent's own authority may reach further.
        under = _authority_of(run)
        key = ((under and self._signer_with(under.last.holder)) or self._signer).key
        return str(add_link(key, theirs[0].thumbprint, name, scopes, limits, under, self._clock()))

    def presenting_grant(self, client: "Client", grant: str) -> AbstractContextManager[object]:
        from depute.trust.authority.granting import parse_chain

        signer = self._signer_with(parse_chain(grant).last.grantor) or self._signer
        return connection_of(client).credentials.acting(grant, signer)

    def _signer_with(self, thumbprint: str) -> "Signer | None":
        """The agent as one of its keys, which after a rotation need not be the first."""
        from depute.trust.keys import signing_keys
        from depute.trust.requests.signer import Signer

        first = self._signer
        if first is None or first.key.thumbprint == thumbprint:
            return first
        keys = (
            it for it in signing_keys(self._settings.signing_key) if it.thumbprint == thumbprint
        )
        return next((Signer(key, card=first.card) for key in keys), None)


def _any_has_principals(policies: Sequence["Trust"]) -> bool:
    from depute.trust.rules import rules_of

    return any(rules_of(each).principals for each in policies)


def _authority_of(run: RunningTask) -> Authority | None:
    caller = run.origin.caller
    return caller.authority if caller else None
