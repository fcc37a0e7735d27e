"""Reads what a card asks of a caller: as alternatives to choose from, and in words."""

from depute.client.tokens import provider_on
from depute.protocol.card import AgentCard, SecurityRequirement, SecurityScheme
from depute.protocol.errors import quoted

# Schemes that must all be met, by name, each with its scopes.
Requirement = dict[str, frozenset[str]]

# A card is a stranger's, and alternatives multiply.
_MAX_SCHEMES = 32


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
