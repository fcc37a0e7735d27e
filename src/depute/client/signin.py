"""The two OAuth flows in which a person signs in."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import aiohttp
from yarl import URL

from depute.auth import oauth
from depute.auth.credentials import WithAuthorizationCode, WithDeviceCode
from depute.auth.oauth_http import secure
from depute.auth.oauth_records import Authorization, OAuthError, Provider, Registration, Tokens
from depute.client.refusals import tidy
from depute.protocol.errors import SetupError

_SIGN_IN_SECONDS = 600


async def by_device(
    session: aiohttp.ClientSession, provider: Provider, given: WithDeviceCode, scopes: Sequence[str]
) -> Tokens:
    client = Registration(given.client_id, given.client_secret)
    grant = await oauth.begin_device(session, provider, client, scopes, given.params)
    page = grant.verification_uri_complete or grant.verification_uri or grant.verification_url
    await _show(given.show, tidy(secure(page)), tidy(grant.user_code))
    return await oauth.finish_device(session, provider, client, grant)


async def by_browser(
    session: aiohttp.ClientSession,
    provider: Provider,
    given: WithAuthorizationCode,
    scopes: Sequence[str],
) -> Tokens:
    from aiohttp import web

    client = Registration(given.client_id, given.client_secret)
    redirect = _loopback(given.redirect_uri)
    code: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    begun: Authorization | None = None

    async def receive(request: web.BaseRequest) -> web.Response:
        # Any page that the user has open can send a request here, and must not end the wait.
        stray = web.Response(status=400, text="This is not the sign-in that is awaited.")
        if begun is None or code.done() or request.path != redirect.path:
            return stray
        try:
            code.set_result(oauth.code_in(request.query, begun.state, provider))
        except OAuthError as error:
            if error.code == "wrong_state":
                return stray
            code.set_exception(error)
            return web.Response(status=403, text="The sign-in failed. You can close this page.")
        return web.Response(text="You have signed in, and can close this page.")

    # The access log would show the code.
    runner = web.ServerRunner(web.Server(receive, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        host = "::1" if redirect.host == "::1" else "127.0.0.1"
        try:
            await web.TCPSite(runner, host, redirect.explicit_port or 0).start()
        except OSError as error:
            raise SetupError(f"Cannot listen at {redirect}: {error.strerror}.") from None
        uri = given.redirect_uri
        if not redirect.explicit_port:
            uri = str(redirect.with_port(runner.addresses[0][1]))
        begun = oauth.authorization(provider, client, uri, scopes, params=given.params)
        try:
            async with asyncio.timeout(_SIGN_IN_SECONDS):
                await _show(given.show, begun.url, until=code)
                await code
        except TimeoutError:
            raise OAuthError("Nobody signed in within ten minutes", "expired") from None
    finally:
        await runner.cleanup()
    return await oauth.exchange_code(session, provider, client, code.result(), begun.verifier, uri)


def _loopback(text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme == "http" and url.host in ("127.0.0.1", "localhost", "::1"):
            return url
    except ValueError:
        pass
    raise SetupError("The redirect URI must be on this machine, as http://127.0.0.1/callback is.")


async def _show(
    show: Callable[..., object], *words: str, until: asyncio.Future[Any] | None = None
) -> None:
    """A plain function gets a thread, since a browser may not return until it is closed."""
    if inspect.iscoroutinefunction(show):
        await show(*words)
        return
    shown: Future[object] = Future()

    def run() -> None:
        try:
            shown.set_result(show(*words))
        except Exception as error:
            shown.set_exception(error)

    shown.set_running_or_notify_cancel()
    # A daemon, so that the program need not outlive that browser.
    threading.Thread(target=run, daemon=True).start()
    returned = asyncio.wrap_future(shown)
    try:
        await asyncio.wait({returned, until or returned}, return_when=asyncio.FIRST_COMPLETED)
        if returned.done():
            returned.result()
    finally:
        returned.cancel()
