"""The signers that a table names, each with its public keys."""

from collections.abc import Mapping
from typing import Generic

from depute.protocol.errors import SetupError, quoted
from depute.trust.keys import read_keys
from depute.trust.policy import Source, is_url
from depute.trust.requests.checking import Signatory, Who
from depute.trust.requests.message import Refusal, Request


class Table(Generic[Who]):
    def __init__(self, signers: Mapping[Who, Source]) -> None:
        self._known: dict[str, list[Signatory[Who]]] = {}
        holders: dict[str, Who] = {}
        for who, source in signers.items():
            if not isinstance(source, str | Mapping) and not hasattr(source, "__fspath__"):
                raise SetupError(f"The keys of {quoted(str(who))} are a file, a JWK Set or PEM.")
            if is_url(source):
                raise SetupError(f"The keys of {quoted(str(who))} are a URL; that takes a Trust.")
            for key in read_keys(source):
                if (holder := holders.setdefault(key.thumbprint, who)) != who:
                    raise SetupError(
                        f"{quoted(str(holder))} and {quoted(str(who))} have the same key, so "
                        "neither could be told from the other; give each their own."
                    )
                for keyid in {key.kid, key.thumbprint, str(who)}:
                    self._known.setdefault(keyid, []).append(Signatory(who, key))

    async def find(self, keyid: str, request: Request) -> list[Signatory[Who]]:
        if keyid not in self._known:
            raise Refusal(f"The key {quoted(keyid)} is not known here.")
        return self._known[keyid]
