"""Signs an agent's cards, and publishes its keys, its certificate and its `aps.txt`."""

import functools
import logging
from pathlib import Path

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from depute.protocol import protojson
from depute.protocol.card import AgentCard, AgentCardSignature, AgentExtension
from depute.protocol.errors import SetupError
from depute.protocol.extensions import IDENTITY
from depute.server.routes import Route, Rule, page
from depute.settings import Settings
from depute.trust import aps
from depute.trust.encoding import text_of
from depute.trust.forms import plain
from depute.trust.identity.certificates import Certificate, check_time
from depute.trust.identity.tokens import workload_token
from depute.trust.keys import JWKS_PATH, key_set, signing_keys
from depute.trust.requests.declared import declaration
from depute.trust.signatures import MAX_SIGNATURES, check_unexpired, sign

log = logging.getLogger("depute")


class CardSigner:
    path = JWKS_PATH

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
        self.extension = declaration(self._keys)
        self._jku = settings.url + JWKS_PATH
        self.key_set = protojson.encode(key_set(self._keys))
        # Callers with the same skills share an extended card.
        self._signatures = functools.lru_cache(maxsize=64)(self._sign)

    def signed(self, card: AgentCard) -> AgentCard:
        return replace(card, signatures=self._signatures(protojson.encode(card)))

    async def publish(self, request: Request) -> Response:
        headers = {"Cache-Control": "max-age=300"}
        return Response(self.key_set, headers=headers, media_type="application/json")

    def _sign(self, document: bytes) -> list[AgentCardSignature]:
        entries = sign(plain(document), self._keys, jku=self._jku)
        return [protojson.convert(entry, AgentCardSignature) for entry in entries]


class IdentityEvidence:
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

    def have_changed(self) -> bool:
        try:
            stated, self._failure = self._read(), ""
        except SetupError as error:
            if self._failure != str(error):
                log.warning("The card keeps the identity that it had. %s", error)
            self._failure = str(error)
            return False
        old, self._stated = self._stated, stated
        return old != stated

    def extension(self) -> AgentExtension:
        description = "An issuer's certificate for the key that signs this card"
        params = {"verifiedIdentity": self._stated}
        return AgentExtension(uri=IDENTITY, description=description, params=params)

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


def aps_routes(file: str) -> dict[str, Route]:
    try:
        body = str(aps.ApsTxt.read(_text(file)))
    except aps.UntrustedApsError as error:
        raise SetupError(f"{file} is not served. {error} `depute trust aps` signs one.") from None

    async def publish(request: Request) -> Response:
        headers = {"Cache-Control": "max-age=300"}
        return Response(body, headers=headers, media_type="application/json")

    return dict.fromkeys(aps.PATHS, page(Rule.PUBLIC, publish))


def _text(file: str) -> str:
    try:
        return text_of(Path(file).expanduser().read_bytes()).strip()
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
