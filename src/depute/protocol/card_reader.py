"""Reads a card of any version from 0.1 to 1.0, or a mixture of them, into the model of 1.0.

A card needs a name and an address, and its skills must be objects. Every other lapse is a finding.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from depute.protocol.card import AgentCapabilities, AgentCard, AgentSkill
from depute.protocol.card_findings import Finding, Place, build, flag, json_type, members
from depute.protocol.card_interfaces import OLD_FIELDS, binding_named, read_interfaces
from depute.protocol.card_security import read_requirements, read_security
from depute.protocol.errors import InvalidCardError, quoted
from depute.protocol.protojson import nests_deeper

__all__ = ["Finding", "binding_named", "read_card"]

# Leaves room for the JSON Schemas that extensions carry.
_DEEPEST = 100
_TOO_DEEP = f"The card nests more than {_DEEPEST} levels deep."
_OLD_EXTENDED = ("supportsAuthenticatedExtendedCard", "supportsExtendedAgentCard")
_MEDIA_TYPE = re.compile(r"[\w!#$&^.+*-]+/[\w!#$&^.+*-]+\s*(;.*)?", re.ASCII)


def read_card(document: bytes | Mapping[str, Any]) -> tuple[AgentCard, list[Finding]]:
    """The card and its lapses. Raises `InvalidCardError` for what is no card at all."""
    top = Place("", [])
    value = _plain_values(document, top)
    if not isinstance(value, dict):
        raise InvalidCardError(f"A card must be a JSON object, but this is {json_type(value)}.")
    fields = members(value, top) or {}
    _check_name(fields)
    interfaces = read_interfaces(fields, top)
    if not interfaces:
        raise InvalidCardError(
            "The card has no address: it needs supportedInterfaces (A2A 1.0), each with a url "
            "as text, or a url of its own (0.3)."
        )
    schemes, requirements = read_security(fields, top)
    card = build(
        AgentCard,
        fields,
        top,
        ignore=(*OLD_FIELDS, *_OLD_EXTENDED, "security", "authentication", "$schema"),
        supported_interfaces=interfaces,
        capabilities=_capabilities(fields, top),
        security_schemes=schemes,
        security_requirements=requirements,
        skills=_skills(fields.get("skills"), top / "skills", schemes),
    )
    _check_modes(card.default_input_modes, top / "defaultInputModes")
    _check_modes(card.default_output_modes, top / "defaultOutputModes")
    return card, top.findings


def _plain_values(document: bytes | Mapping[str, Any], top: Place) -> Any:
    """A copy that holds only what JSON can, so that the card can be written again."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, item in pairs:
            if name in fields:
                top.note(f"The field {quoted(name)} is given twice in one object. The last counts.")
            fields[name] = item
        return fields

    try:
        value = (
            json.loads(document, object_pairs_hook=as_object)
            if isinstance(document, bytes)
            else document
        )
        written = msgspec.json.encode(value, enc_hook=_as_dict)
        if nests_deeper(written, _DEEPEST):
            raise InvalidCardError(_TOO_DEEP)
        return msgspec.json.decode(written)
    except RecursionError:
        raise InvalidCardError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise InvalidCardError(f"The card is not JSON: {_syntax_error(error)}.") from None
    except UnicodeDecodeError as error:
        raise InvalidCardError(
            f"The card is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from None
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise InvalidCardError(f"The card holds a value that JSON cannot: {error}.") from None


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"a {type(value).__name__}")
    return dict(value)


def _syntax_error(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].strip(), error.doc[error.pos :]
    if not before and not rest:
        return "it is empty"
    if not before and rest.startswith("<"):
        return "it looks like an HTML or XML page"
    if not rest or error.msg.startswith("Unterminated"):
        cause = "it is cut short"
    elif rest.startswith("```"):
        cause = "it is inside a Markdown fence"
    elif rest.startswith(("//", "/*", "#")):
        cause = "JSON has no comments"
    elif rest.startswith(("'", "“", "”", "‘", "’")):  # noqa: RUF001
        cause = "JSON needs straight double quotes"
    elif re.match(r",\s*[]}]", before[-1:] + rest) or "trailing comma" in error.msg:
        cause = "JSON allows no comma before a closing bracket"
    elif error.msg == "Extra data":
        cause = "more follows the first document"
    else:
        cause = f"{error.msg.removesuffix(' at').lower()}, found {quoted(rest[0])}"
    return f"{cause} (line {error.lineno}, column {error.colno})"


def _check_name(fields: dict[str, Any]) -> None:
    name = fields.get("name")
    if isinstance(name, str) and name.strip():
        return
    if name is not None and not isinstance(name, str):
        raise InvalidCardError(f"The card's name must be text, but is {json_type(name)}.")
    for key, inner in fields.items():
        if isinstance(inner, dict) and "name" in inner and "skills" in inner:
            raise InvalidCardError(
                f"This is an envelope, not a card: the card seems to be inside, at {quoted(key)}."
            )
    raise InvalidCardError("The card has no name, so this may not be an agent's card.")


def _capabilities(card: dict[str, Any], top: Place) -> AgentCapabilities:
    place = top / "capabilities"
    if "capabilities" not in card:
        place.note("This field is required, but is missing.")
    fields = members(card.get("capabilities"), place) or {}
    capabilities = build(AgentCapabilities, fields, place, ignore=["stateTransitionHistory"])
    for name in _OLD_EXTENDED:
        offered = flag(card.get(name), top / name)
        if capabilities.extended_agent_card is None:
            capabilities.extended_agent_card = offered
        elif offered is not None and offered != capabilities.extended_agent_card:
            (top / name).note("Differs from capabilities.extendedAgentCard, which is followed.")
    if not all(extension.uri for extension in capabilities.extensions):
        (place / "extensions").note("An extension has no uri, so no caller can activate it.")
    return capabilities


def _skills(value: Any, place: Place, schemes: Collection[str]) -> list[AgentSkill]:
    if value is not None and not isinstance(value, list):
        raise InvalidCardError(
            f"The card's skills must be a list of objects, but are {json_type(value)}."
        )
    if not value:
        place.note("At least one skill is required.")
    skills, ids = [], set()
    for index, item in enumerate(value or []):
        at = place / index
        if not isinstance(item, dict):
            raise InvalidCardError(
                f"The card's {at.path} must be an object with an id, a name and a description, "
                f"but is {json_type(item)}."
            )
        fields = members(item, at) or {}
        needs = read_requirements(fields, at, schemes)
        skill = build(AgentSkill, fields, at, ignore=["security"], security_requirements=needs)
        if skill.id and skill.id in ids:
            (at / "id").note(f"An earlier skill has the id {quoted(skill.id)} too.")
        ids.add(skill.id)
        _check_modes(skill.input_modes, at / "inputModes")
        _check_modes(skill.output_modes, at / "outputModes")
        skills.append(skill)
    return skills


def _check_modes(modes: list[str], place: Place) -> None:
    for mode in modes:
        if not _MEDIA_TYPE.fullmatch(mode):
            example = "application/json" if mode in ("json", "data") else "text/plain"
            place.note(f"{quoted(mode)} is not a media type, such as {example}.")
