"""Chooses, among the credentials that a client holds, those that meet what a card asks for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from depute.auth.credentials import Credential, WithCertificate, WithKey, WithPassword, WithToken
from depute.client.requirements import Requirement, alternatives, takes_signature, takes_token
from depute.client.tokens import TokenSource
from depute.protocol.card import AgentCard, SecurityScheme

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
# A card may not have a key put where it would change how the request is routed or framed.
_NO_PLACE_FOR_KEYS = ("host", "content-length", "transfer-encoding", "connection")


class Use(NamedTuple):
    credential: str | Credential
    scheme: SecurityScheme | None = None
    scopes: frozenset[str] = frozenset()


def best_plan(
    card: AgentCard, skill: str | None, held: Sequence[str | Credential], *, signs: bool
) -> list[Use] | None:
    """The cheapest way to meet one of the requirements, if there is any."""
    wanted = alternatives(card, skill)
    plans = [plan for each in wanted if (plan := _meet(card, each, held, signs)) is not None]
    return min(plans, key=lambda plan: max(map(_cost, plan), default=9), default=None)


def _meet(
    card: AgentCard, requirement: Requirement, held: Sequence[str | Credential], signs: bool
) -> list[Use] | None:
    free = list(held)
    plan: list[Use] = []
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
        uses = [Use(each, scheme, scopes) for each in free if fits(each, scheme)]
        if not uses:
            return None
        plan.append(min(uses, key=_cost))
        free.remove(plan[-1].credential)
    return plan


def _cost(use: Use) -> int:
    """What is at hand goes before a token that must be got, and that before asking a person."""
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
        if not HEADER_NAME.fullmatch(name) or name in _NO_PLACE_FOR_KEYS:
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
