"""Keeps the console to its operator, and to its own page."""

import hmac
from urllib.parse import urlsplit

from depute.protocol.errors import PermissionDeniedError, UnauthenticatedError
from depute.server.exchange import Exchange
from depute.server.operator import is_direct_and_local
from depute.settings import Settings


def check_reach(exchange: Exchange, settings: Settings) -> None:
    """With a token set, anyone may load the page, which holds nothing and asks for the token."""
    if not (settings.console_token or is_direct_and_local(exchange)):
        raise PermissionDeniedError(
            "The console is shown only to this machine, by a loopback address and with no proxy "
            "in between. A served agent's owner can set --console-token to open it from elsewhere."
        )


def check_page(exchange: Exchange, settings: Settings) -> None:
    """Refuses what another site has had a browser send, even a site that --cors-origin names."""
    if site := exchange.header(b"sec-fetch-site"):
        # The browser's own word, which holds behind a proxy that rewrites Host.
        is_own = site == "same-origin"
    else:
        own = (exchange.header(b"host"), urlsplit(settings.url or "").netloc)
        is_own = exchange.origin is None or (exchange.origin.partition("://")[2] or "null") in own
    # No form can send a header.
    if not (is_own and exchange.header(b"x-depute-console")):
        raise PermissionDeniedError("Only the console's own page may use the console.")


def check_token(exchange: Exchange, settings: Settings, secret: str | None) -> None:
    given, token = exchange.headers.get(b"authorization", b""), secret or settings.console_token
    if token and not hmac.compare_digest(given, f"Bearer {token}".encode()):
        raise UnauthenticatedError(
            "Open the whole address that the command printed, or enter the token in it."
            if secret
            else "This console needs the token of --console-token."
        )
