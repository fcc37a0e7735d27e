"""Stores one OAuth login for each origin, in a private file or the keyring, and renews it."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

import aiohttp
import msgspec
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from depute.auth.credentials import OAuthCredential
from depute.auth.oauth_records import OAuthError, Provider, Tokens
from depute.client.discovery import locate
from depute.client.interfaces import address
from depute.client.origins import Origin
from depute.client.tokens import TokenSource
from depute.protocol.card import SecurityScheme
from depute.protocol.errors import SetupError, needs_extra

Flow = Literal["device", "browser", "client-credentials"]

_SERVICE = "depute"
# The whole file of a login in the keyring, which spares other agents' commands a look in there.
_IN_KEYRING = b'{"keyring": true}'


class Login(Struct, kw_only=True):
    flow: Flow
    issuer: str
    provider: Provider
    client_id: str
    client_secret: str | None
    params: dict[str, str]
    scopes: list[str]
    # Whether the user named the scopes, so that a card may not add to them.
    are_scopes_chosen: bool
    tokens: Tokens


def origin_of(agent: str) -> str | None:
    """A card's file has an origin only if all its addresses agree, since each gets the token."""
    source = locate(agent)
    if isinstance(source, URL):
        return _spelled(Origin.of(source))
    try:
        listed = [
            (Origin.of(address(each, None)), each.protocol_binding == "GRPC")
            for each in source.card.supported_interfaces
        ]
    except ValueError:
        return None
    web = {origin for origin, is_grpc in listed if not is_grpc} or {each for each, _ in listed}
    is_one = len(web) == 1 and len({(each.scheme, each.host) for each, _ in listed}) == 1
    return _spelled(web.pop()) if is_one else None


def origins() -> list[str]:
    return sorted(unquote(path.stem) for path in folder().glob("*.json"))


def folder() -> Path:
    return Path(
        os.getenv("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "depute/logins"
    )


def file_of(origin: str) -> Path:
    return folder() / f"{quote(origin, safe='')}.json"


def is_in_keyring(origin: str) -> bool:
    return _read(origin) == _IN_KEYRING


def load(origin: str) -> Login | None:
    document: bytes | str | None = _read(origin)
    if document == _IN_KEYRING:
        with _keyring() as keyring:
            document = keyring.get_password(_SERVICE, origin)
    try:
        return None if document is None else msgspec.json.decode(document, type=Login)
    except (ValueError, msgspec.DecodeError):
        raise SetupError(
            f"The login in {file_of(origin)} is damaged; run `depute auth login` or `logout`."
        ) from None


def save(origin: str, login: Login, *, keyring: bool) -> None:
    document = msgspec.json.encode(login)
    if keyring:
        with _keyring() as system:
            system.set_password(_SERVICE, origin, document.decode())
    elif is_in_keyring(origin):
        forget(origin)
    with _files():
        # Made with mode 0600, and then renamed, so that it is never open to others or half there.
        descriptor, name = tempfile.mkstemp(dir=_made_folder())
        with open(descriptor, "wb") as file:
            file.write(_IN_KEYRING if keyring else document)
            file.flush()
            os.fsync(descriptor)
        os.replace(name, file_of(origin))


def forget(origin: str) -> None:
    if is_in_keyring(origin):
        with _keyring() as keyring:
            if keyring.get_password(_SERVICE, origin) is not None:
                keyring.delete_password(_SERVICE, origin)
    with _files():
        file_of(origin).unlink(missing_ok=True)


def check_keyring() -> None:
    """Fails now, rather than after somebody has signed in."""
    with _keyring() as keyring:
        keyring.get_password(_SERVICE, "")


@contextlib.asynccontextmanager
async def locked(origin: str) -> AsyncIterator[None]:
    """A refresh token often works only once, so commands take turns with it."""
    with _files():
        descriptor = os.open(_made_folder() / f"{file_of(origin).stem}.lock", os.O_CREAT, 0o600)
    try:
        while not _took_lock(descriptor):
            await asyncio.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def _took_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _spelled(origin: Origin) -> str:
    return str(URL.build(scheme=origin.scheme, host=origin.host, port=origin.port))


def _read(origin: str) -> bytes | None:
    # Where the folder cannot even be looked into, as with another user's home, there is no login.
    if not os.path.isfile(path := file_of(origin)):
        return None
    with _files():
        return path.read_bytes()


def _made_folder() -> Path:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder()


@contextlib.contextmanager
def _files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"Logins cannot be kept in {folder()} ({error.strerror}); XDG_STATE_HOME moves them."
        ) from None


@contextlib.contextmanager
def _keyring() -> Iterator[Any]:
    with needs_extra("keyring", "The system's keyring"):
        import keyring
        from keyring.errors import KeyringError
    try:
        yield keyring
    except KeyringError as error:
        raise SetupError(
            f"The system's keyring cannot be used ({type(error).__name__}); unlock it, or sign in "
            "without --keyring."
        ) from None


class LoginTokenSource(TokenSource):
    """Gives a stored login's token, and stores the new one after a renewal.

    It never prompts, so that a script fails instead of waiting. `hide` is told of every secret.
    """

    def __init__(
        self,
        origin: str,
        login: Login,
        allow_outbound: tuple[str, ...],
        verify: bool | str,
        hide: Callable[..., None],
    ) -> None:
        is_fixed = login.are_scopes_chosen or login.flow != "client-credentials"
        given = OAuthCredential(
            login.client_id,
            login.client_secret,
            issuer=login.issuer,
            scopes=login.scopes if is_fixed else None,
            params=login.params,
        )
        super().__init__(given, allow_outbound, verify)
        self._origin, self._hide = origin, hide
        self._take(login)

    async def renew(self, scopes: frozenset[str], scheme: SecurityScheme | None) -> None:
        async with locked(self._origin):
            if (kept := load(self._origin)) is None:
                raise OAuthError("The login has been forgotten", "logged_out")
            if (kept.issuer, kept.client_id) != (self._login.issuer, self._login.client_id):
                raise OAuthError("The login has been replaced; run this again", "logged_out")
            was_renewed = kept.tokens != self.tokens
            self._take(kept)
            if was_renewed and not kept.tokens.is_due() and scopes <= self.scopes:
                return
            await super().renew(scopes, scheme)
            assert self.tokens
            self._take(replace(kept, tokens=self.tokens, scopes=sorted(self.scopes)))
            save(self._origin, self._login, keyring=is_in_keyring(self._origin))

    async def obtain(
        self, session: aiohttp.ClientSession, provider: Provider, scopes: list[str]
    ) -> Tokens:
        if self._login.flow != "client-credentials":
            raise OAuthError("The login has expired, or was revoked", "expired")
        return await super().obtain(session, provider, scopes)

    def _take(self, login: Login) -> None:
        self._login, self.provider, self.tokens = login, login.provider, login.tokens
        self.scopes = frozenset(login.scopes)
        tokens = login.tokens
        self._hide(tokens.access_token, tokens.refresh_token, login.client_secret)
