"""Serves an agent's card: signed, cached, and with the extensions that change as it runs."""

import functools
import hashlib
import re
import time
from email.utils import formatdate
from typing import TYPE_CHECKING

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from depute.auth.caller import Caller
from depute.protocol import protojson
from depute.protocol.card import AgentCard, AgentExtension
from depute.protocol.v03.card import to_json
from depute.server.address import PROXY_HEADERS, public_url
from depute.server.card.deriving import CardProfile, build_card
from depute.settings import Settings

if TYPE_CHECKING:
    from depute.extensions.receipts import Receipts
    from depute.extensions.signed_cards import CardSigner, IdentityEvidence


_MAX_AGE_SECONDS = 300
_HOST_OF_URL = re.compile(r"//(?:[^/@]*@)?(\[[^\]]*\]|[^:/]*)")


class CardRoute:
    """Answers GET and HEAD with the card, under the caching rules of specification 8.6."""

    def __init__(self, profile: CardProfile, settings: Settings) -> None:
        self.grpc_port: int | None = None
        self.receipts: Receipts | None = None
        self._sealing: AgentExtension | None = None
        # What the rendered cards show of the receipts.
        self._tally: object = None
        self.has_extended = not all(skill.public for skill in profile.skills.values())
        self._profile = profile
        self.signer = _signer(settings) if settings.signing_key else None
        self._papers = _papers(settings) if settings.identity or settings.workload_token else None
        # A gRPC call does not show where HTTP is served, but the public card's requests do.
        self._local_url = f"http{'s' * settings.uses_tls}://localhost:{settings.port}"
        self._settings = settings
        self._url = settings.url
        self._modified = formatdate(time.time(), usegmt=True)
        self._rendered = functools.lru_cache(maxsize=16 + len(profile.tenants))(self._render)

    async def __call__(self, request: Request, tenant: str = "") -> Response:
        if self.receipts:
            await self.receipts.refresh()
            if self._tally != self.receipts.tally:
                self._tally = self.receipts.tally
                self._rendered.cache_clear()
        self._renew_identity()
        body, etag = self._rendered(self._url or public_url(request), self.grpc_port, tenant)
        if self.has_extended and (server := request.scope.get("server")):
            host = f"[{server[0]}]" if ":" in server[0] else server[0]
            prefix = request.scope.get("root_path", "")
            scheme = request.scope.get("scheme", "http")
            self._local_url = f"{scheme}://{host}:{server[1]}{prefix}"
        headers = {
            "ETag": etag,
            "Last-Modified": self._modified,
            "Cache-Control": f"max-age={_MAX_AGE_SECONDS}",
        }
        if self.receipts or self._papers:
            del headers["Last-Modified"]  # Replicas could give two cards one date.
        if not self._url:
            headers["Vary"] = PROXY_HEADERS
        if self._is_fresh(request, etag):
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type="application/json")

    def offer_sealing(self, extension: AgentExtension | None) -> None:
        self._sealing = extension
        self._rendered.cache_clear()

    def extended(self, scope: Scope | None, caller: Caller, tenant: str) -> AgentCard:
        """A caller's card, for a request over HTTP or, without a `scope`, over gRPC."""
        url = self._url or (public_url(Request(scope)) if scope else self._local_url)
        self._renew_identity()
        card = self._build(url, self.grpc_port, tenant, caller)
        return self.signer.signed(card) if self.signer else card

    def _renew_identity(self) -> None:
        if self._papers and self._papers.have_changed():
            self._rendered.cache_clear()

    def _build(
        self, url: str, grpc_port: int | None, tenant: str, caller: Caller | None = None
    ) -> AgentCard:
        """Every card that is served, public or extended, is made here."""
        host = _HOST_OF_URL.search(url)
        grpc_address = f"{host[1]}:{grpc_port}" if host and grpc_port else None
        card = build_card(self._profile, self._settings, url, grpc_address, tenant, caller)
        if sealing := self._sealing:
            params = (sealing.params or {}) | ({"tenant": tenant} if tenant else {})
            card.capabilities.extensions.append(replace(sealing, params=params))
        if self.signer:
            card.capabilities.extensions.append(self.signer.extension)
        if self._papers:
            card.capabilities.extensions.append(self._papers.extension())
        if self.receipts:
            card.capabilities.extensions.append(self.receipts.extension())
        return card

    def _render(self, url: str, grpc_port: int | None, tenant: str) -> tuple[bytes, str]:
        card = self._build(url, grpc_port, tenant)
        body = protojson.encode(to_json(card))
        if self.signer is None:
            return body, _tag(body)
        # Signatures are randomized, so the tag is weak, and stands for the card and the keys.
        signed = protojson.encode(to_json(self.signer.signed(card)))
        return signed, f"W/{_tag(body + self.signer.key_set)}"

    def _is_fresh(self, request: Request, etag: str) -> bool:
        # RFC 9110 13.1.3: the date counts only where no tag is given.
        if tags := request.headers.get("if-none-match"):
            ours = (etag.removeprefix("W/"), "*")
            return any(tag.strip().removeprefix("W/") in ours for tag in tags.split(","))
        # Only our own date: a later one may be that of a newer version, since rolled back.
        return (
            not (self.receipts or self._papers)
            and request.headers.get("if-modified-since") == self._modified
        )


def _tag(content: bytes) -> str:
    return f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def _signer(settings: Settings) -> "CardSigner":
    from depute.extensions.signed_cards import CardSigner

    return CardSigner(settings)


def _papers(settings: Settings) -> "IdentityEvidence":
    from depute.extensions.signed_cards import IdentityEvidence

    return IdentityEvidence(settings)
