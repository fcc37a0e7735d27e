"""`Signed`: the scheme in which a caller signs each request with its own key."""

from collections.abc import Mapping

from depute.auth.addressee import readings
from depute.auth.caller import Caller
from depute.auth.combining import Demand, Scheme, unauthenticated
from depute.auth.scheme import Presented
from depute.protocol.card import HTTPAuthSecurityScheme, SecurityScheme
from depute.protocol.errors import InternalError, SetupError
from depute.protocol.extensions import SIGNED_REQUESTS
from depute.trust.policy import Source, Trust
from depute.trust.requests.checking import REQUIRED, Signatory, signatory
from depute.trust.requests.message import Refusal, Request
from depute.trust.requests.table import Table

_CHALLENGE = f'Signature realm="a2a", components="{" ".join(REQUIRED)}"'
_DESCRIPTION = f"HTTP Message Signatures (RFC 9421), as {SIGNED_REQUESTS} profiles them"


class Signed(Scheme):
    """Requests signed as RFC 9421 says. Takes `{name or Caller: public keys}`, or a `Trust`.

    Under a `Trust`, a caller is the address of its signed card, which must declare the key.
    """

    def __init__(self, callers: Mapping[str, Source] | Mapping[Caller, Source] | Trust, /) -> None:
        self._trust = callers if isinstance(callers, Trust) else None
        if not isinstance(callers, Trust) and not (isinstance(callers, Mapping) and callers):
            raise SetupError('Signed takes a table such as {"alice": "alice.jwks"}, or a Trust.')
        listed = {} if isinstance(callers, Trust) else callers
        self._table = Table({_caller(who): keys for who, keys in listed.items()})

    def ways(self) -> list[list[Demand]]:
        scheme = HTTPAuthSecurityScheme(scheme="Signature", description=_DESCRIPTION)
        return [[Demand("signature", SecurityScheme(http_auth_security_scheme=scheme))]]

    async def authenticate(self, presented: Presented) -> Caller:
        try:
            caller, _key = await self._signatory(presented)
        except Refusal as refusal:
            raise unauthenticated(str(refusal), _CHALLENGE) from None
        return caller

    async def _signatory(self, presented: Presented) -> Signatory[Caller]:
        """The caller and its verified key. The body is the signed one, and the nonce is spent."""
        if presented.sent is None or presented.shelf is None:
            raise InternalError("Signatures cannot be checked until the server has been started.")
        if not presented.header("signature-input"):
            raise Refusal("The request is not signed: it has no Signature-Input (RFC 9421).")
        sent = presented.sent()

        async def find(keyid: str, request: Request) -> list[Signatory[Caller]]:
            return await self._table.find(keyid, request)

        return await signatory(readings(presented, sent), find, sent.body, presented.shelf.spend)


def _caller(who: object) -> Caller:
    if not (isinstance(who, str | Caller) and str(who).strip()):
        raise SetupError("Each caller in Signed's table is a name or a Caller.")
    return who if isinstance(who, Caller) else Caller(who)
