"""A mandate as it travels: SD-JWTs joined by `~~`, each signed by the key that the last names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from depute.protocol.errors import SetupError, quoted
from depute.store.key_value import KeyValueStore
from depute.trust.ap2.errors import unresolved, unsound
from depute.trust.ap2.jwts import MAX_LENGTH, check_key, check_times, digest, verify_signer
from depute.trust.ap2.sd_jwt import SdJwt
from depute.trust.keys import Key, keys_in
from depute.trust.policy import Trust

LAST_HOP, FURTHER_HOP = "kb+sd-jwt", "kb+sd-jwt+kb"
# Withholding one of a list of alternatives can only narrow a mandate.
ALTERNATIVES = ("allowed", "acceptable_items")
_MAX_LINKS = 8
_BINDINGS = ("sd_hash", "issuer_jwt_hash")
# What a mandate says of itself, and not of the transaction.
_OWN_CLAIMS = {"vct", "constraints", "cnf", "iat", "exp", "nbf", "iss", "sub", "jti"}


class MandateLink(NamedTuple):
    """`content` is the mandate that a token carries. A user's credential carries none."""

    token: SdJwt
    content: dict[str, Any]

    @property
    def holder(self) -> Key:
        try:
            return keys_in([(self.content or self.token.claims)["cnf"]["jwk"]])[0]
        except (ValueError, LookupError, TypeError):
            raise unsound("An open mandate or credential has no usable `cnf.jwk`.") from None

    @property
    def id(self) -> str | None:
        jti = self.content.get("jti", self.token.claims.get("jti"))
        return jti if isinstance(jti, str) else None

    @property
    def presets(self) -> dict[str, Any]:
        return {name: value for name, value in self.content.items() if name not in _OWN_CLAIMS}

    def hashes(self, algorithm: str | None = None) -> tuple[str, str]:
        """Its `sd_hash`, and its `issuer_jwt_hash`, which leaves out the disclosures."""
        algorithm = algorithm or self.token.algorithm
        return digest(self.token.text, algorithm), digest(self.token.jwt.text, algorithm)


class MandateChain(NamedTuple):
    """`kind` is `checkout` or `payment`. Reading a chain does not verify it."""

    kind: str
    links: list[MandateLink]

    @classmethod
    def read(cls, text: str, kind: str, *, is_closed: bool = True) -> "MandateChain":
        what = f"{kind} mandate"
        texts = split(text, what)
        links = [_link(SdJwt.read(each, what), kind) for each in texts]
        for number, link in enumerate(links, 1):
            is_last = number == len(links)
            if number == 1 and not is_last and not link.content:
                continue
            vct = f"mandate.{kind}.1" if is_last and is_closed else f"mandate.{kind}.open.1"
            if (found := link.content.get("vct")) != vct:
                raise unsound(f"Token {number} of the {what} is {quoted(found)}, and not {vct}.")
        if is_closed and links[-1].content.get("constraints"):
            raise unresolved(f"The closed {what} has constraints, which only an open one may.")
        return cls(kind, links)

    @property
    def closed(self) -> MandateLink:
        return self.links[-1]

    @property
    def opened(self) -> list[MandateLink]:
        return [link for link in self.links[:-1] if link.content]

    @property
    def addressees(self) -> list[Any]:
        """Each `aud` of the closed mandate. AP2 lets one that a person signs directly have none."""
        claims, content = self.closed.token.claims, self.closed.content
        named = [claims.get("aud")] if len(self.links) > 1 or "aud" in claims else []
        return [*named, content["aud"]] if "aud" in content else named

    async def verify(
        self,
        trust: Trust,
        audience: str,
        nonce: str | None,
        now: float,
        key_values: KeyValueStore | None = None,
    ) -> None:
        """Everything but the constraints."""
        if not (isinstance(audience, str) and audience):
            raise SetupError("`audience` is the name by which agents address this verifier.")
        what = f"{self.kind} mandate"
        # Or a holder whose key the policy also trusts would be rid of the limits above it.
        if self.links[0].token.claims.keys() & _BINDINGS:
            raise unsound(f"The {what} was cut: its first token is bound to one before it.")
        ids = {link.id: f"The {what}" for link in self.links if link.id}
        for holder in (link.holder for link in self.links[:-1]):
            check_key(holder, now, what)
            ids |= dict.fromkeys((holder.kid, holder.thumbprint), "The key of the mandate's holder")
        await verify_signer(
            trust, self.links[0].token.jwt, now, what, ids=ids, key_values=key_values
        )
        for before, link in zip([None, *self.links], self.links, strict=False):
            if before:
                _check_hop(before, link, LAST_HOP if link is self.closed else FURTHER_HOP)
            check_times(link.token.claims, now, what)
            check_times(link.content, now, what)
            has_end = "exp" in link.content or "exp" in link.token.claims
            if trust.require_expiry and link.content and not has_end:
                raise unsound(f"The {what} never expires, which the policy forbids.")
        self._check_addressee(audience, nonce)
        for link in self.opened:
            for name, value in link.presets.items():
                if self.closed.content.get(name) != value:
                    raise unsound(f"The {what} changes {quoted(name)}, which its open one fixes.")

    def _check_addressee(self, audience: str, nonce: str | None) -> None:
        claims = self.closed.token.claims
        for named in self.addressees:
            if audience not in (named if isinstance(named, list) else [named]):
                raise unsound(f"The mandate is for {quoted(named)}, and not {quoted(audience)}.")
        if nonce is not None and claims.get("nonce") != nonce:
            raise unsound("The mandate does not have the nonce that was asked for.")


def split(text: str, what: str) -> list[str]:
    """The tokens of a chain, each without its last `~`."""
    if not (isinstance(text, str) and len(text) <= MAX_LENGTH and text.strip().endswith("~")):
        raise unsound(
            f"The {what} is not an SD-JWT, ending in `~`, of {MAX_LENGTH} bytes or fewer."
        )
    texts = text.strip()[:-1].split("~~")
    if len(texts) > _MAX_LINKS:
        raise unsound(f"The {what} has more than {_MAX_LINKS} tokens.")
    return texts


def _link(token: SdJwt, kind: str) -> MandateLink:
    if "delegate_payload" not in token.claims:
        vct = token.claims.get("vct")
        if not isinstance(vct, str) or vct.startswith("mandate."):
            raise unsound(f"The {kind} mandate has no `delegate_payload`.")
        return MandateLink(token, {})
    listed = token.claims["delegate_payload"]
    shown = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    # A wallet signs both kinds in one token.
    meant = [each for each in shown if str(each.get("vct")).startswith(f"mandate.{kind}.")] or shown
    if len(meant) != 1 or not meant[0]:
        raise unsound(f"A token discloses {len(meant)} {kind} mandates, and not exactly one.")
    for path in token.withheld:
        if path[:1] == ("delegate_payload",) and path[1:] and path[-1] not in ALTERNATIVES:
            place = quoted(".".join(path[1:]))
            raise unresolved(f"The {kind} mandate withholds part of {place}, which may limit it.")
    return MandateLink(token, meant[0])


def _check_hop(before: MandateLink, link: MandateLink, typ: str) -> None:
    jwt = link.token.jwt
    if not jwt.is_by(before.holder):
        raise unsound("The mandate was changed, or is not signed by the holder that it names.")
    if jwt.header.get("typ") not in (typ, typ.replace("+", "-", 1)):
        raise unsound(f"A token of the mandate has a `typ` that is not {typ}.")
    if typ == LAST_HOP and not {"iat", "nonce"} <= jwt.claims.keys():
        raise unsound("The closed mandate has no `iat` or no `nonce`.")
    if not _is_bound(jwt.claims, before):
        raise unsound("The mandate is not bound to the token before it, by exactly one hash.")


def _is_bound(claims: Mapping[str, Any], before: MandateLink) -> bool:
    hashes = dict(zip(_BINDINGS, before.hashes(), strict=True))
    return [claims[name] == value for name, value in hashes.items() if name in claims] == [True]
