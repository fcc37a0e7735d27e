"""Who is calling: the schemes for `Agent(auth=...)`, and credentials for `Client(auth=...)`."""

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

__all__ = [
    "OIDC",
    "ApiKey",
    "Basic",
    "Bearer",
    "Caller",
    "MutualTLS",
    "OAuth2",
    "OAuthApp",
    "WithAuthorizationCode",
    "WithCertificate",
    "WithClientCredentials",
    "WithDeviceCode",
    "WithKey",
    "WithPassword",
    "WithToken",
]
