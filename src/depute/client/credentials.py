"""Puts what the user has given where the agent's card asks for it."""

import re
from collections.abc import Mapping

from depute.client.reach import NO_SECRETS, Secrets
from depute.protocol.card import AgentCard
from depute.protocol.errors import SetupError

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class Credentials:
    def __init__(self, token: str | None, api_key: str | None, headers: Mapping[str, str]) -> None:
        self._api_key = api_key and _header_value("api_key", api_key)
        self._headers = {}
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise SetupError("A header's name has a character that HTTP does not allow.")
            self._headers[name.lower()] = _header_value(f"The header {name}", value)
        if token:
            bare = re.sub(r"(?i)^bearer\s+", "", _header_value("token", token))
            self._headers["authorization"] = f"Bearer {bare}"

    def secrets(self, card: AgentCard | None) -> Secrets:
        """For requests to the agent of a card, or for the card itself."""
        headers, query = dict(self._headers), {}
        if self._api_key:
            location, name = _place_of_key(card)
            if location == "query":
                query[name] = self._api_key
            elif location == "cookie":
                cookies = (headers.get("cookie"), f"{name}={self._api_key}")
                headers["cookie"] = "; ".join(filter(None, cookies))
            else:
                headers[name.lower()] = self._api_key
        return Secrets(headers, query) if headers or query else NO_SECRETS


def _place_of_key(card: AgentCard | None) -> tuple[str, str]:
    for scheme in card.security_schemes.values() if card else ():
        if (key := scheme.api_key_security_scheme) and _HEADER_NAME.fullmatch(key.name):
            return key.location.lower(), key.name
    return "header", "X-API-Key"


def _header_value(what: str, value: str) -> str:
    # Whatever is read from a file tends to end in a line break.
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"{what} has a character that cannot stand in a header.")
    return value
