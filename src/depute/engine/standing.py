"""Holds a task that is under way to the chain of authority that it came with."""

import asyncio
from collections.abc import Callable

from depute.engine.host import Host
from depute.protocol.authority import Authority
from depute.protocol.errors import UnauthenticatedError, UnavailableError

# With the age that a revocation list may have, this keeps a revocation within 3 s.
_LOOK_SECONDS = 0.5
RETRY_SECONDS = 5.0


async def lapse(host: Host, authority: Authority) -> str | None:
    """Why the chain no longer counts, if it does not. `UnavailableError` if none can tell."""
    if authority.last.expires <= host.clock():
        return "The authority for this task has expired."
    try:
        if host.auth:
            await host.auth.review(authority)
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
