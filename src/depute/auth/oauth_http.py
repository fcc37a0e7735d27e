"""One request to an OAuth provider: where it may go, how the client proves itself, and refusals."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote_plus

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from depute.auth.oauth_records import OAuthError, Provider, Registration
from depute.net.guard import OutboundError, is_secure
from depute.net.outbound import shown
from depute.net.replies import body_within
from depute.protocol.errors import quoted

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=10)
_MAX_BYTES = 2**20


class Refusal(Struct):
    error: str
    error_description: str | None = None


def secure(address: str) -> URL:
    """One of a provider's addresses, which must be https, or http on this machine."""
    try:
        url = URL(address)
        if is_secure(url.scheme, url.host):
            return url
    except ValueError:
        pass
    raise OAuthError(f"OAuth needs an https address, and {shown(address)} is not one")


async def post(
    session: aiohttp.ClientSession,
    address: str,
    provider: Provider,
    client: Registration,
    form: dict[str, str],
) -> bytes:
    form, headers = {name: value for name, value in form.items() if value}, {}
    methods = provider.token_endpoint_auth_methods_supported
    if not client.client_secret:
        form["client_id"] = client.client_id
    elif "client_secret_post" in methods and "client_secret_basic" not in methods:
        form |= {"client_id": client.client_id, "client_secret": client.client_secret}
    else:
        # RFC 6749, 2.3.1.
        pair = f"{quote_plus(client.client_id)}:{quote_plus(client.client_secret)}"
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    status, body = await exchange(session, "POST", secure(address), form, headers)
    try:
        # GitHub refuses with 200, so the status does not tell.
        refusal = msgspec.json.decode(body, type=Refusal)
    except (ValueError, msgspec.DecodeError, RecursionError):
        if status == 200:
            return body
        raise OAuthError(f"{shown(address)} answered HTTP {status}") from None
    if is_transient(status):
        raise OAuthError(f"{shown(address)} answered HTTP {status}")
    sent = [form.get(name) for name in ("code", "refresh_token", "device_code", "token")]
    raise refused(refusal, [client.client_secret, *sent])


def is_transient(status: int) -> bool:
    """Whether a status speaks of the provider's state, and not of what was asked."""
    return status in (408, 429) or (status >= 500 and status != 501)


def refused(refusal: Refusal, sent: Iterable[str | None]) -> OAuthError:
    reason = ": ".join(filter(None, (refusal.error, refusal.error_description)))
    # Some providers quote what they did not like.
    for secret in filter(None, sent):
        reason = reason.replace(secret, "[redacted]")
    return OAuthError(
        f"The OAuth provider refused: {quoted(reason, 300)}", refusal.error or "error"
    )


async def exchange(
    session: aiohttp.ClientSession,
    verb: str,
    url: URL,
    form: dict[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> tuple[int, bytes]:
    """A redirect is not followed, since it would carry the form to an address that nobody chose."""
    try:
        async with session.request(
            verb,
            url.with_user(None),
            data=form,
            headers={"accept": "application/json", **(headers or {})},
            allow_redirects=False,
            timeout=_TIMEOUT,
        ) as response:
            if (body := await body_within(response, _MAX_BYTES)) is None:
                raise OAuthError(f"The reply of {shown(str(url))} is too large")
            return response.status, body
    except OutboundError as error:
        cause = str(error)
    except aiohttp.ClientSSLError:
        cause = "its certificate or TLS set-up was not accepted"
    except TimeoutError:
        cause = "it took too long"
    except (aiohttp.ClientError, ValueError) as error:
        cause = f"the connection failed ({type(error).__name__})"
    raise OAuthError(f"Cannot reach the OAuth provider at {shown(str(url))}: {cause}")


def read(body: bytes, kind: type[T], where: Any) -> T:
    try:
        # Not strictly, because some providers write numbers as text.
        return msgspec.json.decode(body, type=kind, strict=False)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise OAuthError(f"The reply of {shown(str(where))} is not OAuth's: {error}") from None
