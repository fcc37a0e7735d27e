"""aiohttp sessions, and a connector that goes only where the guard allows. Import it late."""

from functools import partial
from typing import Any

from aiohttp import ClientSession, ClientTimeout, DummyCookieJar, TCPConnector
from aiohttp.abc import ResolveResult

from depute.net.guard import Guard, OutboundError
from depute.protocol.errors import quoted

# aiohttp does not repeat a POST that meets a closed connection, and by default keeps one for 15 s.
# uvicorn closes its own after 5.
IDLE_SECONDS = 4.0
# aiohttp's default, 8,190, takes a reply with a long cookie or policy for a broken one.
_MAX_HEADER = 64 * 1024


def open_session(
    guard: Guard | None, timeout: ClientTimeout | None = None, **connecting: Any
) -> ClientSession:
    """It keeps no cookies, and takes no proxy or login from the environment."""
    connecting["keepalive_timeout"] = IDLE_SECONDS
    connector = TCPConnector if guard is None else partial(GuardedConnector, guard)
    return ClientSession(
        connector=connector(**connecting),
        cookie_jar=DummyCookieJar(),
        trust_env=False,
        timeout=timeout,
        max_field_size=_MAX_HEADER,
    )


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
