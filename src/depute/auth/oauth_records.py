"""What an OAuth client knows: the provider, its own registration, and what it was granted."""

import time
from typing import NamedTuple

from msgspec import Struct

from depute.protocol.errors import DeputeError


class OAuthError(DeputeError):
    """A provider refused, with the `code` that it gave, or was of no use, with an empty one."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Provider(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A provider's addresses, under the names of RFC 8414. Those that it lacks are empty."""

    issuer: str = ""
    token_endpoint: str = ""
    authorization_endpoint: str = ""
    device_authorization_endpoint: str = ""
    revocation_endpoint: str = ""
    introspection_endpoint: str = ""
    jwks_uri: str = ""
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    scopes_supported: tuple[str, ...] = ()
    authorization_response_iss_parameter_supported: bool = False


class Registration(Struct, frozen=True):
    """Who we are to a provider. A public client has no secret."""

    client_id: str
    client_secret: str | None = None

    def __repr__(self) -> str:
        return f"Registration({self.client_id!r})"


class Tokens(Struct, frozen=True, omit_defaults=True):
    """What a provider granted. The times are Unix times."""

    access_token: str
    refresh_token: str | None = None
    obtained_at: float = 0.0
    expires_at: float | None = None
    # `None` where the provider granted just what was asked for (RFC 6749, 5.1).
    scope: str | None = None

    def __repr__(self) -> str:
        return "Tokens(...)"

    def is_due(self) -> bool:
        """Whether to renew: in the last minute, or the last quarter of a short life."""
        if self.expires_at is None:
            return False
        return time.time() >= self.expires_at - min(60, (self.expires_at - self.obtained_at) / 4)


class Authorization(NamedTuple):
    """Where to send the user, and what to keep until they come back."""

    url: str
    state: str
    verifier: str


class DeviceGrant(Struct, kw_only=True, frozen=True):
    """RFC 8628, 3.2."""

    device_code: str
    user_code: str
    verification_uri: str = ""
    # Google's name for it.
    verification_url: str = ""
    verification_uri_complete: str = ""
    expires_in: float = 600
    interval: float = 5
