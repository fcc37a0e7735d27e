"""Fetches URLs that came from strangers: through the guard, and bounded in size and time."""

from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from depute.net.guard import Guard, OutboundError
from depute.protocol.errors import quoted

if TYPE_CHECKING:
    import aiohttp

_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 30
_TOTAL_SECONDS = 300
_MAX_REDIRECTS = 5


class Outbound:
    """Owns the guarded HTTP session, which opens at its first use. 0 `connections` is no limit."""

    def __init__(self, rules: Iterable[str], max_file: int, connections: int = 100) -> None:
        self.rules = tuple(rules)
        self.max_file = max_file
        self._connections = connections
        self._guard = Guard(self.rules)
        self._session: aiohttp.ClientSession | None = None

    def session(self) -> "aiohttp.ClientSession":
        """The session. It keeps no cookies, and takes no proxy or login from the environment."""
        if self._session is None:
            import aiohttp

            from depute.net.connector import GuardedConnector

            self._session = aiohttp.ClientSession(
                connector=GuardedConnector(self._guard, limit=self._connections),
                cookie_jar=aiohttp.DummyCookieJar(),
                trust_env=False,
                timeout=aiohttp.ClientTimeout(
                    total=_TOTAL_SECONDS, sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS
                ),
            )
        return self._session

    async def fetch(self, url: str) -> bytes:
        """The body at a URL. Raises `OutboundError`, whose text holds no secret of the URL."""
        import aiohttp

        # aiohttp's own texts are not passed on where they may quote the whole URL.
        try:
            return await self._download(url)
        except OutboundError as error:
            cause = str(error)
        except TimeoutError:
            cause = "the server took too long"
        except aiohttp.TooManyRedirects:
            cause = f"it redirects more than {_MAX_REDIRECTS} times"
        except aiohttp.RedirectClientError:
            cause = "it redirects to something that is not an http or https URL"
        except aiohttp.ClientSSLError:
            cause = "the server's certificate or TLS set-up was not accepted"
        except aiohttp.ClientConnectorError as error:
            cause = f"no connection could be made ({error.os_error.strerror or 'unreachable'})"
        except ValueError:
            cause = "it is not a valid URL"
        except aiohttp.ClientError as error:
            cause = f"the reply was broken or cut short ({type(error).__name__})"
        raise OutboundError(f"Cannot fetch {shown(url)}: {cause}")

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def _download(self, url: str) -> bytes:
        if urlsplit(url).scheme not in ("http", "https"):
            raise OutboundError("only http and https URLs are fetched")
        too_large = OutboundError(f"it is larger than max_file, {self.max_file} bytes")
        async with self.session().get(url, max_redirects=_MAX_REDIRECTS + 1) as response:
            if not 200 <= response.status < 300:
                raise OutboundError(f"the server answered {response.status}")
            if (response.content_length or 0) > self.max_file:
                raise too_large
            body = bytearray()
            async for chunk in response.content.iter_any():  # already decompressed
                body += chunk
                if len(body) > self.max_file:
                    raise too_large
            return bytes(body)


def shown(url: str) -> str:
    """A URL as it may stand in an error or a log: without credentials, query or fragment."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (raises if a stray "/" made a password look like a port)
    except ValueError:
        return "the URL"
    if not parts.hostname:
        return "the URL"
    return quoted(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
