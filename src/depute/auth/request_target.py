"""Works out the URL that a signed request was sent to, without trusting its Host header."""

import functools
import ipaddress
from urllib.parse import quote

from yarl import URL

from depute.auth.scheme import Presented, Sent
from depute.protocol.errors import quoted
from depute.trust.requests.message import Request, SignatureError

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def readings(presented: Presented, sent: Sent) -> list[Request]:
    """The request as its signer saw it, once for each name that it may have been sent to."""
    path, url = sent.path, _parsed(presented.settings.url) if presented.settings.url else None
    if sent.scheme == "grpc":
        hosts = [url.host_subcomponent or ""] if url else _grpc_hosts(presented)
        scheme = "https" if presented.settings.uses_tls else "http"
        authorities = [f"{host}:{sent.port}" for host in hosts]
    elif url:
        scheme, authorities = url.scheme, [url.host_port_subcomponent or ""]
        path = public_path(url, sent.prefix, path)
    else:
        scheme, authorities = sent.scheme, [_own_name(presented.header("host").lower(), sent)]
    return [
        Request(sent.method, scheme, each, path, sent.query, presented.header)
        for each in authorities
    ]


def public_path(url: URL, prefix: str, path: str) -> str:
    """A path as its sender wrote it, for an app that is mounted at `prefix` and known as `url`."""
    return url.raw_path.rstrip("/") + path.removeprefix(quote(prefix)) or "/"


def _own_name(host: str, sent: Sent) -> str:
    """The Host header, if it names the very socket that the request came to."""
    usual = ":443" if sent.scheme == "https" else ":80"
    host = host.removesuffix(usual)
    if host not in [f"{each}:{sent.port}".removesuffix(usual) for each in _names(sent.host)]:
        raise SignatureError(
            f"The request is addressed to {quoted(host)}, which this agent does not know as its "
            "own name. Its owner can say so with --url."
        )
    return host


def _grpc_hosts(presented: Presented) -> list[str]:
    # grpcio shows neither the call's authority nor the address that it came to.
    is_local = _names(presented.peer or "") == _LOOPBACK
    return list(dict.fromkeys([*(_LOOPBACK * is_local), *_names(presented.settings.host)]))


@functools.lru_cache(maxsize=64)
def _names(host: str) -> tuple[str, ...]:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return (host.lower(),)
    address = getattr(address, "ipv4_mapped", None) or address
    name = f"[{address}]" if address.version == 6 else str(address)
    return _LOOPBACK if name in _LOOPBACK else (name,)


@functools.lru_cache(maxsize=64)
def _parsed(url: str) -> URL:
    return URL(url)
