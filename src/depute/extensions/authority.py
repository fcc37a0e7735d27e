"""Holds a task to the chain of authority that it came with, and passes that chain on."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from depute.client.client import Client
from depute.engine.delegation.request import DelegationRequest
from depute.engine.errors import conceal
from depute.engine.run import Run
from depute.engine.runtime import Runtime
from depute.protocol.authority import Authority
from depute.protocol.errors import SetupError, UnauthenticatedError, UnavailableError
from depute.protocol.extensions import AUTHORITY
from depute.settings import Settings
from depute.store.interface import Store
from depute.trust.authority.granting import add_link, held
from depute.trust.keys import signing_keys
from depute.trust.requests.declared import declared_keys
from depute.trust.requests.signer import Signer

if TYPE_CHECKING:
    from depute.trust.authority.judge import Judge
    from depute.trust.policy import Trust


# With the age that a revocation list may have, this keeps a revocation within 3 s.
_LOOK_SECONDS = 0.5
RETRY_SECONDS = 5.0


def judges_for(policies: list["Trust"], settings: Settings, store: Store) -> list["Judge"]:
    if not any(each._principals for each in policies):
        return []
    from depute.trust.authority.judge import Judge

    return [Judge(each, settings, store.key_values) for each in policies]


async def lapse(runtime: Runtime, authority: Authority) -> str | None:
    """Why the chain no longer counts, if it does not. `UnavailableError` if none can tell."""
    judge = next((each for each in runtime.judges if each.knows(authority)), None)
    if judge is None:
        return "The principal that this task acts for is no longer trusted."
    try:
        await judge.review(authority, runtime.clock())
    except UnauthenticatedError as refusal:
        return refusal.message
    return None


async def watch(
    runtime: Runtime,
    authority: Authority,
    on_lapse: Callable[[str], None],
    on_doubt: Callable[[], None],
) -> None:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        try:
            if why := await lapse(runtime, authority):
                return on_lapse(why)
        except UnavailableError:
            on_doubt()
        except Exception as error:  # or the task would go on unwatched
            return on_lapse(conceal(error, "Checking a task's authority"))


async def chain_for(run: Run, remote: Client, request: DelegationRequest) -> str:
    """The task's chain, or a new one, with a link for the delegate. `SetupError` says why not."""
    assert request.scopes is not None
    if run.runtime.signer is None:
        raise SetupError("Passing authority on needs the agent's own key: give --signing-key.")
    connection = remote._connection
    if connection._vetting is None:
        raise SetupError(
            "Authority goes only to a verified card: give the agent `auth=Signed(Trust(...))`, or "
            "delegate to `Client(url, trust=Trust(...))`."
        )
    card = (await connection.card()).card
    if all(each.uri != AUTHORITY for each in card.capabilities.extensions):
        raise SetupError(f"The delegate takes no authority: its card does not have {AUTHORITY}.")
    if not (theirs := declared_keys(card)):
        raise SetupError("The delegate's card declares no key to grant to.")
    name = card.name[:64] if card.name.isprintable() else None
    # A chain that another key holds is an error: the agent's own authority may reach further.
    under, now = run.authority, run.runtime.clock()
    key = ((under and _own(run.runtime, under.last.holder)) or run.runtime.signer).key
    return str(
        add_link(key, theirs[0].thumbprint, name, request.scopes, request.limits, under, now)
    )


def signer_for(runtime: Runtime, chain: str) -> Signer | None:
    """Who signs the requests that hand a chain over."""
    return _own(runtime, held(chain).last.grantor) or runtime.signer


def _own(runtime: Runtime, thumbprint: str) -> Signer | None:
    """The agent as one of its keys, which after a rotation need not be the first."""
    if runtime.signer is None or runtime.signer.key.thumbprint == thumbprint:
        return runtime.signer
    keys = (
        key for key in signing_keys(runtime.settings.signing_key) if key.thumbprint == thumbprint
    )
    return next((Signer(key, card=runtime.signer.card) for key in keys), None)
