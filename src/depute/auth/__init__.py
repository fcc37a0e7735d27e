"""Who is calling: the schemes for `Agent(auth=...)`, and credentials for `Client(auth=...)`."""

from typing import TYPE_CHECKING, Any

from depute.auth.access_tokens import OIDC, OAuth2
from depute.auth.caller import Caller
from depute.auth.credentials import (
    WithAuthorizationCode,
    WithCertificate,
    WithClientCredentials,
    WithDeviceCode,
    WithKey,
    WithPassword,
    WithToken,
)
from depute.auth.mutual_tls import MutualTLS
from depute.auth.oauth_app import OAuthApp
from depute.auth.shared_secrets import ApiKey, Basic, Bearer

if TYPE_CHECKING:
    from depute.auth.signed import Signed

__all__ = [
    "OIDC",
    "ApiKey",
    "Basic",
    "Bearer",
    "Caller",
    "MutualTLS",
    "OAuth2",
    "OAuthApp",
    "Signed",
    "WithAuthorizationCode",
    "WithCertificate",
    "WithClientCredentials",
    "WithDeviceCode",
    "WithKey",
    "WithPassword",
    "WithToken",
]


def __getattr__(name: str) -> Any:
    # Late, since it loads the cryptography that most agents do without.
    if name == "Signed":
        from depute.auth.signed import Signed

        return Signed
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
