"""Checks who is let in: security schemes, the extended card, and required extensions."""

import asyncio
import re
import time
from collections.abc import Iterator

from depute.client.origins import NO_SECRETS, Refused, web_address
from depute.client.requirements import takes_signature
from depute.conformance.checklist import Checklist
from depute.conformance.checks.card_text import secrets_in
from depute.conformance.checks.errors import missing_task
from depute.conformance.probe import Probe, Target, as_verdict, unknown_id
from depute.conformance.reply import Reply
from depute.conformance.report import Result, Rule, Skip, Violation
from depute.net.outbound import shown
from depute.protocol import errors as e
from depute.protocol import protojson
from depute.protocol import requests as r
from depute.protocol.card import AgentCard, SecurityScheme

# These need no credentials, and so are made even where the caller is refused.
anonymous, check = Checklist(), Checklist()

_PROVIDER = Rule(
    "security.provider", "4.5.4, 4.5.5", "5.5.3", "Give the address at which the provider answers."
)
_EXTENDED = "GetExtendedAgentCard"


def _is_guarded(card: AgentCard) -> bool:
    """An empty requirement lets anyone in."""
    needs = card.security_requirements
    return bool(needs) and all(each.schemes for each in needs)


async def _call_anonymously(probe: Probe, headers: dict[str, str]) -> Reply | None:
    """`None` if the handshake failed for want of a certificate."""
    try:
        return await probe.call("GetTask", missing_task(), anonymous=True, headers=headers)
    except e.UnreachableError:
        if probe.takes_certificates:
            return None
        raise


def _check_refusal(reply: Reply | None, asked: str) -> None:
    if reply is None or (reply.fault and reply.fault.is_auth_error):
        return
    if reply.fault is None or reply.fault.means(e.TaskNotFoundError):
        raise Violation(f"{asked} was served.")
    if reply.fault.binding == "JSONRPC" and reply.fault.is_formed:
        raise Skip(f"{asked} got {reply.fault}, which may be the agent's own refusal.")
    raise Violation(f"{asked} got {reply.fault}, not a refusal of credentials.", should=True)


@anonymous(
    "security.enforced",
    "7.4",
    "4.4",
    "Authenticate every request, or take the requirement off the card.",
    when=lambda probe: probe.card.security_schemes,
)
async def enforced(probe: Probe) -> None:
    if not _is_guarded(probe.card):
        raise Skip("The card declares schemes, but does not require one of every caller.")
    _check_refusal(await _call_anonymously(probe, {}), "A request without credentials")


def _forgery(scheme: SecurityScheme) -> dict[str, str]:
    key, http = scheme.api_key_security_scheme, scheme.http_auth_security_scheme
    if key and re.fullmatch(r"[A-Za-z0-9_-]+", key.name):
        places = {"header": key.name.lower(), "cookie": "cookie"}
        value = f"{key.name}=" * (key.location == "cookie") + "not-a-key"
        return {places[key.location]: value} if key.location in places else {}
    if http and http.scheme.lower() == "basic":
        return {"authorization": "Basic bm9ib2R5Om5vdGhpbmc="}  # nobody:nothing
    if takes_signature(scheme):
        covered = '("@method" "@authority" "@path" "content-digest")'
        return {
            "signature-input": f'a={covered};created={int(time.time())};nonce="0";keyid="nobody"',
            "signature": "a=:bm90aGluZw==:",
            "content-digest": "sha-256=:bm90aGluZw==:",
        }
    return {} if key or scheme.mtls_security_scheme else {"authorization": "Bearer not-a-token"}


@anonymous(
    "security.verified",
    "3.3.2, 7.4",
    "4.4",
    "Verify a credential's value, not only that there is one.",
    when=lambda probe: _is_guarded(probe.card),
)
async def verified(probe: Probe) -> None:
    schemes, was_tried = probe.card.security_schemes, False
    for requirement in probe.card.security_requirements[:8]:
        forged = [_forgery(schemes[name]) for name in requirement.schemes if name in schemes]
        if headers := {name: value for each in forged for name, value in each.items()}:
            names = e.quoted(" and ".join(requirement.schemes))
            _check_refusal(
                await _call_anonymously(probe, headers), f"A made-up credential for {names}"
            )
            was_tried = True
    if not was_tried:
        raise Skip("No certificate, and no key in a query, is made up.")


@anonymous(
    "security.challenge",
    "3.3.2, 7.4",
    "4.4",
    "Send WWW-Authenticate with a 401.",
    should=("1.0", "0.3"),
    when=lambda probe: _is_guarded(probe.card) and probe.binding != "GRPC",
)
async def challenge(probe: Probe) -> None:
    reply = await _call_anonymously(probe, {})
    if not (reply and reply.fault and reply.fault.http == 401):
        raise Skip("No 401 was seen.")
    if not reply.has_challenge:
        raise Violation("A 401 does not say how to authenticate.")


@anonymous(
    "security.declared",
    "7.3, 7.4",
    "4.3, 4.4",
    "Declare how to authenticate in securitySchemes, and require it.",
    when=lambda probe: not probe.card.security_schemes,
)
async def declared(probe: Probe) -> None:
    reply = await _call_anonymously(probe, {})
    if reply and reply.fault and reply.fault.is_auth_error:
        raise Violation(f"The card asks for no credentials, but a request got {reply.fault}.")


def _extends(probe: Probe) -> bool:
    return bool(probe.card.capabilities.extended_agent_card)


@anonymous(
    "extended.guarded",
    "13.3",
    "7.10",
    "Give the extended card only to authenticated callers.",
    when=_extends,
)
async def extended_guarded(probe: Probe) -> None:
    if await _call_anonymously(probe, {}) is None:
        return
    if not (await probe.call(_EXTENDED, r.GetExtendedAgentCardRequest(), anonymous=True)).fault:
        raise Violation("The extended card was given to a caller without credentials.")


@check(
    "extended.declared",
    "3.1.11, 13.3",
    "7.10",
    "Serve an extended card that holds no secret, or do not declare one.",
    when=_extends,
)
async def extended_declared(probe: Probe) -> None:
    reply = await probe.call(_EXTENDED, r.GetExtendedAgentCardRequest())
    if reply.fault and reply.fault.means(e.ExtendedAgentCardNotConfiguredError):
        raise Violation("The card declares an extended card, and none is set up.", should=True)
    for secret in secrets_in(protojson.parse(protojson.encode(reply.value))):
        raise Violation(f"The extended card seems to hold {secret.kind}.", should=True)


@check(
    "extended.undeclared",
    "3.3.4",
    "",
    "Declare capabilities.extendedAgentCard, or answer with UnsupportedOperationError.",
    when=lambda probe: not _extends(probe),
)
async def extended_undeclared(probe: Probe) -> None:
    asked, request = "Asking for an undeclared extended card", r.GetExtendedAgentCardRequest()
    await probe.refuses(asked, _EXTENDED, request, e.UnsupportedOperationError)


@check(
    "extension.required",
    "3.3.4",
    "",
    "Answer with ExtensionSupportRequiredError, or do not mark the extension as required.",
    when=lambda probe: any(each.required for each in probe.card.capabilities.extensions),
)
async def required_extension(probe: Probe) -> None:
    asked, kind = "A message without a required extension", e.ExtensionSupportRequiredError
    request = probe.message(wait=False)
    await probe.refuses(asked, "SendMessage", request, kind, headers={"a2a-extensions": ""})


def _provider_urls(scheme: SecurityScheme) -> Iterator[tuple[str, str]]:
    if oidc := scheme.open_id_connect_security_scheme:
        yield "GET", oidc.open_id_connect_url
    if oauth := scheme.oauth2_security_scheme:
        if oauth.oauth2_metadata_url:
            yield "GET", oauth.oauth2_metadata_url
        for name in oauth.flows.oneof[1:]:
            if url := getattr(getattr(oauth.flows, name), "token_url", ""):
                yield "POST", url


async def providers(target: Target, version: str) -> list[Result]:
    """Whether each OAuth provider on the card is there. It is sent no credentials."""

    async def result(verb: str, url: str) -> Result:
        try:
            await _ask_provider(target, verb, url)
        except (Violation, Skip, Refused) as error:
            return _PROVIDER.result("card", version, as_verdict(error))
        except (e.DeputeError, TimeoutError, ValueError):
            cause = Violation(f"No provider answers at {e.quoted(shown(url))}.")
            return _PROVIDER.result("card", version, cause)
        return _PROVIDER.result("card", version)

    schemes = target.found.card.security_schemes.values()
    urls = list(dict.fromkeys(pair for each in schemes for pair in _provider_urls(each)))
    return await asyncio.gather(*(result(*pair) for pair in urls[:8]))


async def _ask_provider(target: Target, verb: str, url: str) -> None:
    headers = {"content-type": "application/x-www-form-urlencoded"} if verb == "POST" else {}
    body = f"grant_type=urn:uuid:{unknown_id()}".encode() if verb == "POST" else None
    asking = target.anonymous.request(verb, web_address(url), headers, NO_SECRETS, body)
    async with asyncio.timeout(target.options.answer_timeout), asking as response:
        document = await target.anonymous.read(response)
    where = e.quoted(shown(url))
    if verb == "GET" and not (response.status == 200 and b'"issuer"' in document):
        raise Violation(f"{where} gives HTTP {response.status} and no provider's metadata.")
    if response.status in (404, 405, 410):
        raise Violation(f"The token endpoint {where} gives HTTP {response.status}.")
