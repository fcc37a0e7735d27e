"""What a client may prove itself with: the values of `Client(auth=...)`."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field


class Credential:
    """Something that `Client(auth=...)` takes."""


@dataclass(frozen=True)
class WithToken(Credential):
    """A bearer token, for a card that asks for one, or for OAuth or OpenID Connect."""

    token: str = field(repr=False)


@dataclass(frozen=True)
class WithKey(Credential):
    """An API key. Where a card asks for several, `name` is this one's header or parameter."""

    key: str = field(repr=False)
    name: str | None = None


@dataclass(frozen=True)
class WithPassword(Credential):
    """A user and a password, for HTTP Basic."""

    user: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class WithCertificate(Credential):
    """PEM files for mutual TLS. Without `key`, the certificate's file holds the key too."""

    certificate: str | os.PathLike[str]
    key: str | os.PathLike[str] | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class OAuthCredential(Credential):
    """A registration with `issuer`, which alone says where secrets and codes may be sent."""

    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    _: KW_ONLY
    issuer: str
    # The scopes to ask for, in place of those that the card names.
    scopes: str | Iterable[str] | None = None
    # Further parameters that the provider wants, such as `audience` or `resource`.
    params: Mapping[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class WithClientCredentials(OAuthCredential):
    """OAuth for a program that acts for itself."""

    client_secret: str = field(repr=False)


def _show_code(url: str, code: str) -> None:
    print(f"To sign in, visit {url} and enter the code {code}", file=sys.stderr, flush=True)


def _open_browser(url: str) -> None:
    import webbrowser

    print(f"To sign in, visit {url}", file=sys.stderr, flush=True)
    webbrowser.open(url)


@dataclass(frozen=True, kw_only=True)
class WithDeviceCode(OAuthCredential):
    """OAuth for a person, who enters a code on any device. `show` gets the URL and the code."""

    show: Callable[[str, str], object] = _show_code


@dataclass(frozen=True, kw_only=True)
class WithAuthorizationCode(OAuthCredential):
    """OAuth for a person at this machine. `show` gets the URL that their browser is to open."""

    show: Callable[[str], object] = _open_browser
    # On this machine. Without a port, a free one is taken (RFC 8252, 7.3).
    redirect_uri: str = "http://127.0.0.1/callback"
