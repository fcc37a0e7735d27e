"""Reads a card's security requirements, and chooses the credentials that meet one of them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from depute.auth.credentials import Credential, WithCertificate, WithKey, WithPassword, WithToken
from depute.client.tokens import TokenSource, provider_on
from depute.protocol.card import AgentCard, SecurityRequirement, SecurityScheme
from depute.protocol.errors import quoted

# Schemes that must all be met, by name, each with its scopes.
Requirement = dict[str, frozenset[str]]

# A card is untrusted, and the number of alternatives is a product.
_MAX_SCHEMES = 32

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
# A card may not have a key put where it would change how the request is routed or framed.
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection")


def alternatives(card: AgentCard, skill: str | None = None) -> list[Requirement]:
    """Any one of these will do, for the agent and for a skill of it."""
    general = _read(card.security_requirements)
    # Many cards declare their schemes, and forget to require one.
    general = general or [
        {name: frozenset()} for name in list(card.security_schemes)[:_MAX_SCHEMES]
    ]
    own = next((_read(each.security_requirements) for each in card.skills if each.id == skill), [])
    if not own:
        return general
    if not card.security_requirements:
        return own
    # A skill's requirement that repeats one of the agent's needs no other of them.
    return [
        {name: one.get(name, frozenset()) | other.get(name, frozenset()) for name in one | other}
        for one in own
        for other in [each for each in general if each.keys() <= one.keys()] or general
    ]


def in_words(card: AgentCard, skill: str | None = None) -> str:
    """Empty if the card asks for nothing."""
    listed = [
        " and ".join(
            _described(card.security_schemes.get(name))
            + (f" with the scopes {quoted(' '.join(sorted(scopes)))}" if scopes else "")
            for name, scopes in list(requirement.items())[:4]
        )
        for requirement in alternatives(card, skill)
    ]
    return "; or ".join(list(dict.fromkeys(filter(None, listed)))[:6])


def takes_token(scheme: SecurityScheme) -> bool:
    http = scheme.http_auth_security_scheme
    is_oauth = scheme.oauth2_security_scheme or scheme.open_id_connect_security_scheme
    return bool(is_oauth or (http and http.scheme.lower() == "bearer"))


def takes_signature(scheme: SecurityScheme) -> bool:
    http = scheme.http_auth_security_scheme
    return bool(http and http.scheme.lower() == "signature")


def _read(requirements: list[SecurityRequirement]) -> list[Requirement]:
    return [
        {name: frozenset(scopes.list) for name, scopes in each.schemes.items()}
        for each in requirements[:_MAX_SCHEMES]
    ]


def _described(scheme: SecurityScheme | None) -> str:
    if scheme is None:
        return "a scheme that it does not declare"
    if key := scheme.api_key_security_scheme:
        return f"an API key in {quoted(key.name)}"
    if scheme.mtls_security_scheme:
        return "a client certificate"
    if takes_signature(scheme):
        return "a signed request"
    if http := scheme.http_auth_security_scheme:
        known = {"bearer": "a bearer token", "basic": "a user and password"}
        return known.get(http.scheme.lower(), f"HTTP {quoted(http.scheme)} authentication")
    provider = provider_on(scheme)
    source = provider.issuer or provider.token_endpoint
    return f"an OAuth token from {quoted(source)}" if source else "an OAuth token"


class CredentialUse(NamedTuple):
    credential: str | Credential
    scheme: SecurityScheme | None = None
    scopes: frozenset[str] = frozenset()


def best_plan(
    card: AgentCard, skill: str | None, held: Sequence[str | Credential], *, signs: bool
) -> list[CredentialUse] | None:
    """The cheapest way to meet one of the requirements, if there is any."""
    wanted = alternatives(card, skill)
    plans = [plan for each in wanted if (plan := _meet(card, each, held, signs)) is not None]
    return min(plans, key=lambda plan: max(map(_cost, plan), default=9), default=None)


def _meet(
    card: AgentCard, requirement: Requirement, held: Sequence[str | Credential], signs: bool
) -> list[CredentialUse] | None:
    free = list(held)
    plan: list[CredentialUse] = []
    for name, scopes in requirement.items():
        if (scheme := card.security_schemes.get(name)) is None:
            return None
        if takes_signature(scheme):
            if not signs:
                return None
            continue
        # A request has one Authorization header, so one token must serve all that want one.
        at = next((at for at, use in enumerate(plan) if _authorizes(use.scheme)), None)
        if at is not None and _authorizes(scheme):
            if not fits(plan[at].credential, scheme):
                return None
            plan[at] = plan[at]._replace(scopes=plan[at].scopes | scopes)
            continue
        uses = [CredentialUse(each, scheme, scopes) for each in free if fits(each, scheme)]
        if not uses:
            return None
        plan.append(min(uses, key=_cost))
        free.remove(plan[-1].credential)
    return plan


def _cost(use: CredentialUse) -> int:
    """A stored secret is cheapest, then a token that must be fetched, then a sign-in."""
    match use.credential:
        case TokenSource() as source:
            is_named = use.scheme is not None and source.is_named_by(use.scheme)
            return 2 + 2 * source.asks_a_person + (not is_named)
        case WithKey(name=str()):
            return -1
    return int(isinstance(use.credential, str))


def fits(credential: str | Credential, scheme: SecurityScheme) -> bool:
    if key := scheme.api_key_security_scheme:
        name = key.name.lower()
        if not HEADER_NAME.fullmatch(name) or name in _RESERVED_HEADERS:
            return False
        if isinstance(credential, WithKey):
            return (credential.name or name).lower() == name
        return isinstance(credential, str)
    if takes_token(scheme):
        return isinstance(credential, str | WithToken | TokenSource)
    if http := scheme.http_auth_security_scheme:
        return isinstance(credential, WithPassword) and http.scheme.lower() == "basic"
    return isinstance(credential, WithCertificate) and scheme.mtls_security_scheme is not None


def _authorizes(scheme: SecurityScheme | None) -> bool:
    return bool(scheme and (takes_token(scheme) or scheme.http_auth_security_scheme))
