"""What the server asks of `Agent(auth=...)`, and what it shows it of a request."""

import abc
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from depute.auth.caller import Caller
from depute.protocol.card import SecurityRequirement, SecurityScheme
from depute.settings import Settings
from depute.store.key_value import KeyValueStore

if TYPE_CHECKING:
    from depute.trust.policy import Trust


class Sent(NamedTuple):
    """The rest of a request as it arrived, for a scheme that checks a signature over it."""

    method: str
    # http, https or grpc.
    scheme: str
    # The address and port of this side's socket. gRPC shows only the port.
    host: str
    port: int | None
    # Where the app is mounted. The path, which begins with that, and the query are not decoded.
    prefix: str
    path: str
    query: str
    # Reads the exact bytes, within `max_body`.
    body: Callable[[], Awaitable[bytes]]


class Presented(NamedTuple):
    """What a request brings to the door, on any binding, before its body is read."""

    # A header's value by its lower-case name, or an empty text. gRPC's metadata are its headers.
    header: Callable[[str], str]
    # A query parameter's value, or an empty text. gRPC has no query, so it is metadata there too.
    query: Callable[[str], str]
    # The IP address that really connected, if there is one.
    peer: str | None
    # The client's certificate in DER, if this server's TLS handshake has verified one.
    certificate: Callable[[], bytes | None]
    settings: Settings
    sent: Callable[[], Sent] | None = None
    # The store's, once the server has started.
    key_values: KeyValueStore | None = None
    # The nonces that this very request has spent, since `|` and `&` may check a signature twice.
    spent: set[str] | None = None


class Auth(abc.ABC):
    """One declaration, which both writes the card and guards the door."""

    @abc.abstractmethod
    async def authenticate(self, presented: Presented) -> Caller:
        """Raises `UnauthenticatedError`, `PermissionDeniedError` or `UnavailableError`.

        The first two carry, in `challenges`, the values of `WWW-Authenticate`.
        """

    @abc.abstractmethod
    def declare(self) -> tuple[Mapping[str, SecurityScheme], list[SecurityRequirement]]:
        """The card's schemes, and its requirements: an OR of ANDs."""

    def check(self, settings: Settings) -> None:  # noqa: B027
        """Raise `SetupError` if the server, with these settings, cannot enforce this."""

    def policies(self) -> list["Trust"]:
        """Those by which it admits callers, and by which their chains are judged again later."""
        return []

    async def close(self) -> None:  # noqa: B027
        """Close any connections. It may be used again afterwards."""
