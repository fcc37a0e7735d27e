"""A card as 0.3 reads it: in JSON with the fields of both versions, or as 0.3's proto message."""

from typing import Any

import msgspec

from depute.protocol import protojson
from depute.protocol.card import AgentCard, SecurityRequirement
from depute.protocol.v03 import messages as old
from depute.protocol.versions import major_minor

_TYPES = {
    "apiKeySecurityScheme": "apiKey",
    "httpAuthSecurityScheme": "http",
    "oauth2SecurityScheme": "oauth2",
    "openIdConnectSecurityScheme": "openIdConnect",
    "mtlsSecurityScheme": "mutualTLS",
}


def to_json(card: AgentCard) -> dict[str, Any]:
    """The one card that both generations read. Without a 0.3 interface it is pure 1.0."""
    document: dict[str, Any] = msgspec.to_builtins(card)
    if not (addresses := _addresses(card)):
        return document
    document |= addresses | _security(card.security_requirements)
    for skill, written in zip(card.skills, document["skills"], strict=True):
        written |= _security(skill.security_requirements)
    for scheme in document.get("securitySchemes", {}).values():
        scheme |= _flat(scheme)
    return document


def from_json(document: Any) -> AgentCard:
    from depute.protocol.card_reader import read_card

    return read_card(document)[0]


def to_message(card: AgentCard) -> old.AgentCard:
    document = msgspec.to_builtins(card) | _addresses(card)
    for holder in (document, *document["skills"]):
        holder["security"] = holder.get("securityRequirements")
    return protojson.convert(document, old.AgentCard)


def from_message(card: old.AgentCard) -> AgentCard:
    document = msgspec.to_builtins(card)
    for holder in (document, *document["skills"]):
        holder["securityRequirements"] = holder.pop("security", [])
    return from_json({"protocolVersion": "0.3.0"} | document)


def _addresses(card: AgentCard) -> dict[str, Any]:
    interfaces = [
        each for each in card.supported_interfaces if major_minor(each.protocol_version) == "0.3"
    ]
    if not interfaces:
        return {}
    return {
        "protocolVersion": "0.3.0",
        "url": interfaces[0].url,
        "preferredTransport": interfaces[0].protocol_binding,
        "additionalInterfaces": [
            {"url": each.url, "transport": each.protocol_binding} for each in interfaces
        ],
        "supportsAuthenticatedExtendedCard": bool(card.capabilities.extended_agent_card),
    }


def _security(requirements: list[SecurityRequirement]) -> dict[str, Any]:
    flat = [{name: scopes.list for name, scopes in each.schemes.items()} for each in requirements]
    return {"security": flat} if flat else {}


def _flat(scheme: dict[str, Any]) -> dict[str, Any]:
    """Without `type`, the Python SDK 0.3 takes any scheme for mutual TLS."""
    flat: dict[str, Any] = {}
    for wrapper, fields in scheme.items():
        flat["type"] = _TYPES[wrapper]
        flat |= {"in" if name == "location" else name: value for name, value in fields.items()}
    if flows := flat.get("flows"):
        # 0.3 requires `scopes` of every flow.
        flat["flows"] = {name: {"scopes": {}} | flow for name, flow in flows.items()}
    return flat
