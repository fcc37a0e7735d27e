"""Checks the signature of a webhook, for a `Receiver` that asks for one."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from starlette import requests
from starlette.exceptions import HTTPException
from yarl import URL

from depute.auth.request_target import public_path
from depute.protocol.errors import SetupError
from depute.push.ledger import Ledger
from depute.trust.parties import Source
from depute.trust.policy import Trust
from depute.trust.requests.message import Request, SignatureError
from depute.trust.requests.senders import SenderCards, SenderTable
from depute.trust.requests.verification import KeyFinder, signatory


class SenderVerifier:
    def __init__(
        self, senders: Mapping[str, Source] | Trust, url: str, rules: Iterable[str], ledger: Ledger
    ) -> None:
        if not isinstance(senders, Trust) and not (isinstance(senders, Mapping) and senders):
            raise SetupError('`signed` takes a table such as {"shop": "shop.jwks"}, or a Trust.')
        known = SenderCards(senders, rules) if isinstance(senders, Trust) else SenderTable(senders)
        self._find: KeyFinder[Any] = known.find
        self._url = URL(url)
        self._ledger = ledger

    async def check(self, request: requests.Request, body: bytes) -> None:
        scope, url = request.scope, self._url
        path = (scope.get("raw_path") or scope["path"].encode()).partition(b"?")[0]
        seen = Request(
            method=request.method,
            scheme=url.scheme,
            authority=url.host_port_subcomponent or "",
            path=public_path(url, scope.get("root_path", ""), path.decode("latin-1")),
            query=scope["query_string"].decode("latin-1"),
            header=lambda name: ", ".join(request.headers.getlist(name)),
        )

        async def read() -> bytes:
            return body

        try:
            await signatory([seen], self._find, read, self._use_nonce, is_webhook=True)
        except SignatureError as refusal:
            raise HTTPException(401, str(refusal), {"WWW-Authenticate": "Signature"}) from None

    async def _use_nonce(self, name: str, expires: float) -> bool:
        return await asyncio.to_thread(self._ledger.use_nonce, name, expires)
