"""Checks the card: its fields, its caching, its signatures, and secrets or prompts in its text."""

import asyncio
import itertools
import json
from collections.abc import Iterable
from typing import Any

from depute.client.discovery import LoadedCard
from depute.client.interfaces import address
from depute.client.origins import Origin
from depute.conformance.checks.card_text import injections_in, secrets_in
from depute.conformance.probe import Target
from depute.conformance.report import Result, Rule, Skip, Violation
from depute.protocol.card_findings import Finding
from depute.protocol.errors import DeputeError, UntrustedCardError, quoted
from depute.trust.cards.signatures import COUNTERSIGNS, PARTIAL, entries_of
from depute.trust.cards.verification import NO_KEY, verify
from depute.trust.jwks import KeySets, key_address
from depute.trust.jws import MAX_SIGNATURES, Signature
from depute.trust.policy import Trust

_BOTH = ("1.0", "0.3")
_MAX_FINDINGS = 50
_MAX_SEARCHED = 2**20
FIELDS = Rule("card.fields", "4.4.1, 5.7", "5.5", "Correct the card as the finding says.")
_SECRETS = Rule(
    "card.secrets", "13.3, 13.4", "5.4", "Take it off the card, and replace it: it is known.", _BOTH
)
_INJECTIONS = Rule(
    "card.instructions",
    "13.4",
    "10.2",
    "Describe what the agent does. A caller should not put this text in a prompt.",
    _BOTH,
)
# The MUST binds only production, which cannot be told from outside.
_TLS = Rule("card.tls", "7.1", "4.1", "In production, serve and list only TLS addresses.", _BOTH)
_CACHING = Rule("card.caching", "8.6.1", "", "Send Cache-Control with max-age, and an ETag.", _BOTH)

# By the start of a finding's place: its sections in 1.0 and in 0.3.
_SECTIONS = {
    "provider": ("4.4.2", "5.5.1"),
    "capabilities.extensions": ("4.4.4", "5.5.2.1"),
    "capabilities": ("4.4.3", "5.5.2"),
    "skills[": ("4.4.5", "5.5.4"),
    "supportedInterfaces": ("4.4.6, 8.3.1", "5.5.5"),
    "additionalInterfaces": ("4.4.6, 8.3.1", "5.5.5"),
    "preferredTransport": ("8.3.1", "5.6.1"),
    "securitySchemes": ("4.5", "5.5.3"),
    "signatures": ("4.4.7", "5.5.6"),
}
# The reader's findings that break no MUST, and those that break nothing in 0.3.
_MILD = (
    "no such field",
    "white space",
    "Write just that",
    "by a URI",
    "not a media type",
    "dropped",
)
_ONLY_NEW = ("allows one flow", "At least one skill", "but is empty")

_SIGNATURES = Rule("card.signatures", "8.4", "5.5.6", "Sign the card again, as it is served.")
_ELSEWHERE = "`depute card verify` checks it against keys that you have."


def version_of(found: LoadedCard) -> str:
    listed = found.card.supported_interfaces
    return "0.3" if all(each.protocol_version.startswith("0.") for each in listed) else "1.0"


def leaked(document: bytes) -> list[str]:
    """The secrets in a card, which no report may repeat."""
    value = json.loads(document) if len(document) <= _MAX_SEARCHED else None
    return [each.text for each in itertools.islice(secrets_in(value), 10 * _MAX_FINDINGS)]


def card_results(found: LoadedCard) -> list[Result]:
    """All that the document itself shows."""
    version, document = version_of(found), json.loads(found.document)
    leaks = (f"{each.path} seems to hold {each.kind}." for each in secrets_in(document))
    injections = (
        f"{each.path} {each.kind}{f': {quoted(each.text)}' * bool(each.text)}."
        for each in injections_in(document)
    )
    results = [*_field_results(found, document, version), *_each(_TLS, version, _in_clear(found))]
    for rule, texts in ((_SECRETS, leaks), (_INJECTIONS, injections)):
        if len(found.document) > _MAX_SEARCHED:
            results.append(rule.result("card", version, Skip("The card is larger than 1 MiB.")))
        else:
            results += _each(rule, version, texts)
    return results


def _each(rule: Rule, version: str, texts: Iterable[str]) -> list[Result]:
    violations = [Violation(text) for text in itertools.islice(texts, _MAX_FINDINGS)]
    return [rule.result("card", version, each) for each in violations] or [
        rule.result("card", version)
    ]


def _field_results(found: LoadedCard, document: dict[str, Any], version: str) -> list[Result]:
    findings = list(found.findings)
    if version == "0.3":
        findings = [f for f in findings if not any(text in f.message for text in _ONLY_NEW)]
        is_old = "url" in document and str(document.get("protocolVersion")).startswith("0.3")
        if is_old and not {"preferredTransport", "preferred_transport"} & document.keys():
            findings.append(
                Finding("preferredTransport", "This field is required, but is missing.")
            )
    results = []
    for finding in findings:
        places = (each for start, each in _SECTIONS.items() if finding.field.startswith(start))
        new, old = next(places, (FIELDS.new, FIELDS.old))
        rule = FIELDS._replace(new="5.5" if "camelCase" in finding.message else new, old=old)
        violation = Violation(str(finding), should=any(text in finding.message for text in _MILD))
        results.append(rule.result("card", version, violation))
    return results or [FIELDS.result("card", version)]


def _in_clear(found: LoadedCard) -> list[str]:
    origins = set()
    for interface in found.card.supported_interfaces:
        try:
            origins.add(Origin.of(address(interface, found.url)))
        except ValueError:
            continue  # which is among the findings on fields
    hosts = {each.host for each in origins if each.scheme == "http"} - {"localhost"}
    return [f"The interface at {quoted(host)} is not encrypted." for host in sorted(hosts)]


async def caching(target: Target) -> list[Result]:
    url, cause = target.found.url, None
    if version_of(target.found) != "1.0":
        return []
    if url is None:
        return [_CACHING.result("card", "1.0", Skip("The card was read from a file."))]
    try:
        asking = target.reach.request("GET", url, {}, target.secrets)
        async with asyncio.timeout(target.options.answer_timeout), asking as response:
            response.raise_for_status()
    except (DeputeError, TimeoutError):
        return [_CACHING.result("card", "1.0", Skip("The card could not be fetched again."))]
    has = {
        "max-age": "max-age" in response.headers.get("Cache-Control", "").lower(),
        "ETag": "ETag" in response.headers,
    }
    if lacking := [name for name, is_there in has.items() if not is_there]:
        cause = Violation(f"The card is served with no {' and no '.join(lacking)}.")
    return [_CACHING.result("card", "1.0", cause)]


async def signatures(target: Target) -> list[Result]:
    """This shows that the card is intact, and not whose it is."""
    found = target.found
    if not found.card.signatures:
        return []
    document, version = json.loads(found.document), version_of(found)
    home = [str(found.url.origin())] if found.url else []
    trust = Trust(issuers=filter(key_address, home), allow_card_keys=True)
    sets = KeySets(target.reach.rules, target.reach.tls())

    async def verdict(number: int, entry: Any) -> Violation | Skip | None:
        try:
            async with asyncio.timeout(target.options.answer_timeout):
                await verify(trust, document | {"signatures": [entry]}, sets)
        except TimeoutError:
            return Skip(f"The key of signature {number} did not come in time. {_ELSEWHERE}")
        except UntrustedCardError as error:
            why = str(error).partition("signature 1 ")[2] or str(error)
            if NO_KEY in why:
                return Skip(f"No key was found for signature {number}. {_ELSEWHERE}")
            # The specification leaves the algorithms and the extensions of JWS open.
            kind = Skip if why.startswith(("uses the algorithm", "needs an ext")) else Violation
            return kind(f"Signature {number} {why}")
        return None

    entries = enumerate(entries_of(document)[:MAX_SIGNATURES], 1)
    verdicts = await asyncio.gather(*(verdict(n, e) for n, e in entries if _stands_alone(e)))
    verdicts = verdicts or [Skip("The card has only partial signatures and countersignatures.")]
    return [_SIGNATURES.result("card", version, each) for each in verdicts]


def _stands_alone(entry: Any) -> bool:
    try:
        return not Signature.read(entry).header.keys() & {PARTIAL, COUNTERSIGNS}
    except ValueError:
        return True
