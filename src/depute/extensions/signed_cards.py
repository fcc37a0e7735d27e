"""Signs an agent's cards, and publishes its keys, its certificate and its `aps.txt`."""

import functools
import logging
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from depute.engine.extension import Extension, Page, Post
from depute.protocol import protojson
from depute.protocol.card import AgentCard, AgentCardSignature, AgentExtension
from depute.protocol.errors import SetupError
from depute.protocol.extensions import IDENTITY
from depute.push.sender import Outcome, Outgoing
from depute.settings import Settings
from depute.trust import aps
from depute.trust.cards.canonical import plain
from depute.trust.cards.signatures import sign
from depute.trust.encoding import text_of
from depute.trust.identity.certificates import Certificate, check_time
from depute.trust.identity.verifiers import workload_token
from depute.trust.jws import MAX_SIGNATURES
from depute.trust.keys import JWKS_PATH, key_set, signing_keys
from depute.trust.requests.card_extension import declaration
from depute.trust.requests.signer import Signer, own_signer
from depute.trust.times import check_unexpired

log = logging.getLogger("depute")


def extensions_for(settings: Settings) -> tuple[list[Extension], Signer | None]:
    """Those that the settings ask for, and the agent as a signer if it has a key."""
    keys = OwnKeys(settings) if settings.signing_key else None
    extensions: list[Extension] = [keys] if keys else []
    if settings.identity or settings.workload_token:
        extensions.append(IdentityEvidence(settings))
    if settings.aps_txt:
        extensions.append(ApsTxtPage(settings.aps_txt))
    return extensions, keys.signer if keys else None


class OwnKeys(Extension):
    """Signs the agent's cards, webhooks and delegations, and publishes the keys."""

    def __init__(self, settings: Settings) -> None:
        if not settings.url:
            raise SetupError(
                "--signing-key needs --url, the agent's public address: without it, a request's "
                "Host header would choose the address that gets signed."
            )
        self._keys = signing_keys(settings.signing_key)
        if 2 * len(self._keys) > MAX_SIGNATURES:
            raise SetupError(f"--signing-key takes at most {MAX_SIGNATURES // 2} keys.")
        check_unexpired(self._keys)
        self.signer = own_signer(settings)
        self._jku = settings.url + JWKS_PATH
        # Callers with the same skills share an extended card.
        self._signatures = functools.lru_cache(maxsize=64)(self._sign)

    def card_entries(self, tenant: str) -> list[AgentExtension]:
        return [declaration(self._keys)]

    def finish_card(self, card: AgentCard) -> AgentCard:
        return replace(card, signatures=self._signatures(protojson.encode(card)))

    def pages(self) -> dict[str, Page]:
        return {JWKS_PATH: _json_page(protojson.encode(key_set(self._keys)))}

    def wrap_webhook(self, post: Post, outgoing: Outgoing) -> Awaitable[Outcome]:
        return post(outgoing._replace(signer=self.signer))

    def client_options(self, *, passes_authority: bool) -> dict[str, Any]:
        return {"signer": self.signer}

    def _sign(self, document: bytes) -> list[AgentCardSignature]:
        entries = sign(plain(document), self._keys, jku=self._jku)
        return [protojson.convert(entry, AgentCardSignature) for entry in entries]


class IdentityEvidence(Extension):
    """The files are read for each card, since platforms and issuers renew them in place."""

    def __init__(self, settings: Settings) -> None:
        if not settings.identity:
            raise SetupError("--workload-token needs --identity: grade 2 rests on a certificate.")
        if not settings.signing_key:
            raise SetupError("--identity needs --signing-key, the key that the certificate is for.")
        self._files = settings.identity, settings.workload_token
        self._thumbprints = [key.thumbprint for key in signing_keys(settings.signing_key)]
        self._stated = self._read()
        self._failure = ""

    async def card_revision(self) -> str:
        self._read_again()
        return str(self._stated)

    def _read_again(self) -> None:
        try:
            self._stated, self._failure = self._read(), ""
        except SetupError as error:
            if self._failure != str(error):
                log.warning("The card keeps the identity that it had. %s", error)
            self._failure = str(error)

    def card_entries(self, tenant: str) -> list[AgentExtension]:
        self._read_again()
        description = "An issuer's certificate for the key that signs this card"
        params = {"verifiedIdentity": self._stated}
        return [AgentExtension(uri=IDENTITY, description=description, params=params)]

    def _read(self) -> dict[str, str]:
        certificate_file, token_file = self._files
        text = _text(certificate_file)
        try:
            certificate = Certificate.read(text)
            check_time(certificate.claims)
            if certificate.key.thumbprint not in self._thumbprints:
                raise ValueError("is for another key than --signing-key")
        except ValueError as error:
            raise SetupError(
                f"The certificate in {certificate_file} {error}; `depute trust issue` makes one."
            ) from None
        stated = certificate.repeated() | {"certificate": certificate.statement.text}
        if token_file:
            stated["workloadToken"] = _text(token_file)
            try:
                workload_token(stated["workloadToken"], certificate.key.thumbprint)
            except ValueError as error:
                raise SetupError(f"The workload token in {token_file} {error}.") from None
        return stated


class ApsTxtPage(Extension):
    def __init__(self, file: str) -> None:
        try:
            self._body = str(aps.ApsTxt.read(_text(file))).encode()
        except aps.UntrustedApsError as error:
            raise SetupError(
                f"{file} is not served. {error} `depute trust aps` signs one."
            ) from None

    def pages(self) -> dict[str, Page]:
        return dict.fromkeys(aps.PATHS, _json_page(self._body))


def _json_page(body: bytes) -> Page:
    async def publish(request: Request) -> Response:
        headers = {"Cache-Control": "max-age=300"}
        return Response(body, headers=headers, media_type="application/json")

    return publish


def _text(file: str) -> str:
    try:
        return text_of(Path(file).expanduser().read_bytes()).strip()
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
