"""An aiohttp connector that connects only where the guard allows. Import it late."""

from typing import Any

from aiohttp import TCPConnector
from aiohttp.abc import ResolveResult

from depute.net.guard import Guard, OutboundError
from depute.protocol.errors import quoted


class GuardedConnector(TCPConnector):
    def __init__(self, guard: Guard, **options: Any) -> None:
        super().__init__(**options)
        self._guard = guard

    # A custom resolver would not do, because aiohttp skips it for whatever looks like an address.
    # Every connection, a redirect's too, goes to an address that this method returned, so a name
    # cannot change its answer between the check and the use.
    async def _resolve_host(self, host: str, *args: Any, **kwargs: Any) -> list[ResolveResult]:
        if self._guard.may_allow(host):
            found = await super()._resolve_host(host, *args, **kwargs)
            if allowed := [each for each in found if self._guard.allows(host, each["host"])]:
                return allowed
        raise OutboundError(
            f"the host {quoted(host)} is not allowed; to allow it, name it with --allow-outbound"
        )
