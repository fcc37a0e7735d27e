"""Lets a request in or turns it away, before its body is read, on every binding."""

from collections.abc import Callable
from urllib.parse import urlsplit

from depute.auth.caller import Caller, identity
from depute.auth.scheme import Auth, Presented
from depute.engine.outcomes import conceal, log
from depute.protocol.errors import A2AError, InternalError, PermissionDeniedError, quoted
from depute.server.access import check_address
from depute.server.exchange import HungUp
from depute.server.rates import Rates
from depute.settings import Settings
from depute.store.shelf import Shelf


class Door:
    def __init__(self, auth: Auth | None, settings: Settings) -> None:
        self.auth = auth
        # Where a scheme records what may be used only once. Set when the store is open.
        self.shelf: Shelf | None = None
        self._settings = settings
        self._rates = Rates(*settings.rate_limit) if settings.rate_limit else None

    def check_address(
        self, host: str, origin: str | None, peer: str | None, proxy_sign: str
    ) -> None:
        """What even a public route asks. An agent with `auth` may be reached from anywhere."""
        if self.auth is None:
            check_address(host, self._foreign(origin), peer, proxy_sign, self._settings)

    async def enter(
        self,
        present: Callable[[], Presented],
        host: str,
        origin: str | None,
        peer: str | None,
        proxy_sign: str,
    ) -> Caller | None:
        self.check_address(host, origin, peer, proxy_sign)
        caller = None
        if self.auth is not None:
            self._check_page(host, self._foreign(origin))
            presented = present()._replace(shelf=self.shelf, spent=set())
            caller = await _authenticate(self.auth, presented)
        if self._rates:
            self._rates.count(identity(caller) or peer or "")
        return caller

    def _foreign(self, origin: str | None) -> str | None:
        allowed = self._settings.cors_origin
        return None if origin in allowed or "*" in allowed else origin

    def _check_page(self, host: str, origin: str | None) -> None:
        # A browser adds cookies, passwords and certificates by itself, to any page's requests.
        own = (host, urlsplit(self._settings.url or "").netloc)
        if origin is not None and (origin.partition("://")[2] or "null") not in own:
            raise PermissionDeniedError(
                f"Pages from {quoted(origin)} may not call this agent. "
                "Its owner can allow that with --cors-origin."
            )


async def _authenticate(auth: Auth, presented: Presented) -> Caller:
    try:
        return await auth.authenticate(presented)
    except HungUp:
        raise
    except A2AError as refusal:
        log.debug("A request from %s was turned away: %s", presented.peer, refusal)
        raise
    except Exception as error:
        raise InternalError(conceal(error, "Authentication")) from None
