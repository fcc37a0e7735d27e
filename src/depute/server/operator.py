"""Tells whoever operates a server from its callers: by a token, or by being on its machine."""

import hmac

from depute.protocol.errors import PermissionDeniedError, UnauthenticatedError
from depute.server.exchange import Exchange
from depute.server.local_access import is_loopback, names_loopback


def check_operator(exchange: Exchange, token: str | None) -> None:
    """With a token set, loopback needs it too: not every proxy gives itself away."""
    if token:
        scheme, _, given = exchange.headers.get(b"authorization", b"").partition(b" ")
        if not (scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())):
            refusal = UnauthenticatedError("Metrics need the bearer token of --metrics-token.")
            refusal.challenges = ('Bearer realm="metrics"',)
            raise refusal
    elif exchange.origin is not None or not is_direct_and_local(exchange):
        raise PermissionDeniedError(
            "Metrics are shown only to this machine, with no proxy in between. "
            "The agent's owner can set --metrics-token to read them from elsewhere."
        )


def is_direct_and_local(exchange: Exchange) -> bool:
    return (
        # What connects to a Unix socket has no address, and is most likely a proxy.
        is_loopback(exchange.peer or "")
        and names_loopback(exchange.header(b"host"))
        and not exchange.proxy_sign()
    )
