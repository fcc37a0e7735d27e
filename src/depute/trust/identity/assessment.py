"""Gathers the evidence on a card's key, and holds it to the policy's minimum."""

import asyncio
import logging
import math
from typing import Any

from yarl import URL

from depute.net.guard import OutboundError
from depute.protocol.card import AgentCard
from depute.protocol.errors import UntrustedCardError, quoted
from depute.trust.identity.certificates import Certified
from depute.trust.identity.claims import (
    FACTS,
    LEVELS,
    Claim,
    Evidence,
    Identity,
    Verifier,
    key_sets_of,
    stated_in,
)
from depute.trust.jwks import KeySets, key_address
from depute.trust.keys import JWKS_PATH, Key
from depute.trust.rules import Rules

log = logging.getLogger("depute")

_VERIFIER_TIMEOUT_SECONDS = 30


async def identify(
    rules: Rules,
    card: AgentCard,
    key: Key,
    certified: Certified | None,
    sets: KeySets,
    *,
    notes: tuple[str, ...],
    is_thorough: bool,
    names_demands: bool,
) -> Identity:
    """Unless it `is_thorough`, a domain is looked up only if card or policy calls for it."""
    claims = certified.certificate.claims if certified else {}
    claim = Claim(
        card=card, key=key.thumbprint, stated=stated_in(card), certified=claims, _sets=sets
    )
    found = [
        Evidence(notes=notes),
        *([_certificate_evidence(claim, certified)] if certified else []),
    ]
    found += [await _verifier_evidence(verifier, claim) for verifier in rules.verifiers]
    is_wanted = is_thorough or claim.stated or rules.min_level != LEVELS[0]
    if is_wanted and not any(each.domain for each in found):
        found.append(await _domain_evidence(rules, claim, key))
    facts: dict[str, Any] = {
        name: next(filter(None, (getattr(each, name) for each in found)), None) for name in FACTS
    }
    identity = Identity(
        key=key.thumbprint,
        expires=min(each.expires for each in found),
        notes=tuple(dict.fromkeys(note for each in found for note in each.notes)),
        **facts,
    )
    _check_demands(rules, identity, names_demands)
    return identity


def _check_demands(rules: Rules, identity: Identity, names_demands: bool) -> None:
    if identity.grade < rules.min_grade:
        lack = f"has grade {identity.grade}, and the policy demands {rules.min_grade}"
    elif LEVELS.index(identity.level) < LEVELS.index(rules.min_level):
        lack = f"is {identity.level}, and the policy demands {rules.min_level}"
    elif rules.organizations and identity.organization not in rules.organizations:
        lack = _mismatch("organization", identity.organization, rules.organizations, names_demands)
    elif rules.agent_ids and identity.agent_id not in rules.agent_ids:
        lack = _mismatch("agent id", identity.agent_id, rules.agent_ids, names_demands)
    else:
        return
    why = f": {'; '.join(identity.notes)}" if identity.notes else ""
    raise UntrustedCardError(f"The card's identity {lack}{why}.")


def _mismatch(what: str, shown: str | None, accepted: tuple[str, ...], names_demands: bool) -> str:
    has = f"has the {what} {quoted(shown)}" if shown else f"shows no {what}"
    if names_demands:
        return f"{has}, and the policy demands {' or '.join(map(quoted, accepted))}"
    return f"{has}, and the policy demands {'another' if shown else 'one'}"


def _certificate_evidence(claim: Claim, certified: Certified) -> Evidence:
    claims, hosts = claim.certified, _hosts(claim.card)
    for name, value in certified.certificate.repeated().items():
        if claim.stated.get(name) != value:
            raise UntrustedCardError(f"The card's `{name}` is not that of its certificate.")
    domains = claims.get("domains", [])
    if domains and (others := [host for host in hosts if host not in domains]):
        raise UntrustedCardError(f"The card's certificate is not for the host {quoted(others[0])}.")
    return Evidence(
        agent_id=claims["sub"],
        issuer=claims["iss"],
        organization=claims.get("organization"),
        domain=hosts[0] if domains and hosts else None,
        expires=min(claims["exp"], certified.by.expires or math.inf),
        notes=() if claims.get("organization") else ("the certificate names no organization",),
    )


async def _verifier_evidence(verifier: Verifier, claim: Claim) -> Evidence:
    try:
        async with asyncio.timeout(_VERIFIER_TIMEOUT_SECONDS):
            evidence = await verifier(claim)
        if not isinstance(evidence, Evidence | None):
            raise TypeError("A verifier returns Evidence or None")
    except UntrustedCardError:
        raise
    except Exception as error:
        log.exception("An identity verifier failed")
        raise UntrustedCardError(
            f"A verifier failed on the card ({type(error).__name__})."
        ) from None
    return evidence or Evidence()


async def _domain_evidence(rules: Rules, claim: Claim, key: Key) -> Evidence:
    """Only the root of an origin speaks for its host: a path may be anyone's."""
    hosts = _hosts(claim.card)
    home = next(filter(None, (key_address(e.url) for e in claim.card.supported_interfaces)), None)
    if home is None or len(hosts) > 1:
        return Evidence(notes=("the card's addresses are not https on one host",))
    is_allowed = any(home.origin() == each.origin() for each in rules.signers.issuers)
    url = home.with_path(JWKS_PATH)
    sets, began = key_sets_of(claim)
    try:
        keys = await sets.named(url, key.kid, is_allowed=is_allowed, since=began)
    except OutboundError as error:
        return Evidence(notes=(str(error),))
    if any(each.thumbprint == key.thumbprint for each in keys):
        return Evidence(domain=hosts[0])
    return Evidence(notes=(f"{quoted(hosts[0])} does not publish the card's key",))


def _hosts(card: AgentCard) -> list[str]:
    return list(dict.fromkeys(_host(each.url) for each in card.supported_interfaces))


def _host(address: str) -> str:
    try:
        # A gRPC address has no scheme.
        return URL(address if "://" in address else f"//{address}").raw_host or address
    except ValueError:
        return address
