"""Holds a task that is under way to the chain of authority that it came with."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from depute.engine.host import Host
from depute.engine.outcomes import conceal
from depute.protocol.authority import Authority
from depute.protocol.errors import UnauthenticatedError, UnavailableError
from depute.settings import Settings
from depute.store.interface import Store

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

    return [Judge(each, settings, store.shelf) for each in policies]


async def lapse(host: Host, authority: Authority) -> str | None:
    """Why the chain no longer counts, if it does not. `UnavailableError` if none can tell."""
    judge = next((each for each in host.judges if each.knows(authority)), None)
    if judge is None:
        return "The principal that this task acts for is no longer trusted."
    try:
        await judge.review(authority, host.clock())
    except UnauthenticatedError as refusal:
        return refusal.message
    return None


async def watch(
    host: Host, authority: Authority, on_lapse: Callable[[str], None], on_doubt: Callable[[], None]
) -> None:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        try:
            if why := await lapse(host, authority):
                return on_lapse(why)
        except UnavailableError:
            on_doubt()
        except Exception as error:  # or the task would go on unwatched
            return on_lapse(conceal(error, "Checking a task's authority"))
