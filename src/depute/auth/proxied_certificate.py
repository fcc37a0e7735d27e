"""Reads the client certificate that a trusted proxy has verified and put in a header."""

import base64
import re
from functools import lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import unquote

_ENVOY_PAIR = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*+"|[^";,]*+)(?:;|$)')
_ENVOY_ELEMENT = re.compile(f"(?:{_ENVOY_PAIR.pattern})++")
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----\s*")


@lru_cache(maxsize=256)
def is_trusted(peer: str | None, proxies: tuple[str, ...]) -> bool:
    try:
        address = ip_address(peer or "")
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ip_network(each) for each in proxies)


def forwarded(value: str) -> bytes:
    """The DER in a header, which is empty if it is. Raises `ValueError`.

    A header with several certificates is refused, since the caller may have written one of them.
    """
    if re.match(r"(By|Hash|Cert)=", value):
        pairs = _ENVOY_PAIR.findall(value) if _ENVOY_ELEMENT.fullmatch(value) else []
        (value,) = (text.strip('"') for name, text in pairs if name == "Cert")
    value = unquote(value)
    # nginx and AWS send escaped PEM, RFC 9440 base64 between colons, and Caddy base64 alone.
    encoded = pem[1] if (pem := _PEM.fullmatch(value)) else value.strip(":")
    return base64.b64decode("".join(encoded.split()), validate=True)
