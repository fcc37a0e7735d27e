"""Reads a card of any version from 0.1 to 1.0, or a mixture of them, into the model of 1.0.

A card needs a name and an address, and its skills must be objects. Every other defect is a finding.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from depute.protocol import card as model
from depute.protocol.card import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from depute.protocol.card_findings import (
    Finding,
    Place,
    build,
    flag,
    items,
    json_type,
    members,
    text,
    trimmed,
)
from depute.protocol.errors import InvalidCardError, quoted
from depute.protocol.model import Model
from depute.protocol.protojson import nests_deeper

__all__ = ["Finding", "binding_named", "read_card"]

# Leaves room for the JSON Schemas that extensions carry.
_MAX_DEPTH = 100
_TOO_DEEP = f"The card nests more than {_MAX_DEPTH} levels deep."
_OLD_EXTENDED = ("supportsAuthenticatedExtendedCard", "supportsExtendedAgentCard")
_MEDIA_TYPE = re.compile(r"[\w!#$&^.+*-]+/[\w!#$&^.+*-]+\s*(;.*)?", re.ASCII)

_OLD_FIELDS = ("url", "preferredTransport", "additionalInterfaces", "protocolVersion")

_BINDINGS = {
    "jsonrpc": "JSONRPC",
    "jsonrpc2": "JSONRPC",
    "jsonrpc20": "JSONRPC",
    "httpjson": "HTTP+JSON",
    "rest": "HTTP+JSON",
    "grpc": "GRPC",
}
_VERSION = re.compile(r"[vV]?([0-9]{1,4})(?:\.([0-9]{1,4}))?(?:[.-][\w.-]*)?")

# By the `type` of 0.2 and 0.3: the wrapper of 1.0, as attribute and as JSON, and its message.
_KINDS: dict[str, tuple[str, str, type[Model]]] = {
    "apiKey": ("api_key_security_scheme", "apiKeySecurityScheme", model.APIKeySecurityScheme),
    "http": ("http_auth_security_scheme", "httpAuthSecurityScheme", model.HTTPAuthSecurityScheme),
    "oauth2": ("oauth2_security_scheme", "oauth2SecurityScheme", model.OAuth2SecurityScheme),
    "openIdConnect": (
        "open_id_connect_security_scheme",
        "openIdConnectSecurityScheme",
        model.OpenIdConnectSecurityScheme,
    ),
    "mutualTLS": ("mtls_security_scheme", "mtlsSecurityScheme", model.MutualTlsSecurityScheme),
}
_TYPES = {kind.lower(): kind for kind in _KINDS} | {"mtls": "mutualTLS", "oidc": "openIdConnect"}


def read_card(document: bytes | Mapping[str, Any]) -> tuple[AgentCard, list[Finding]]:
    """The card and its findings. Raises `InvalidCardError` for what is no card at all."""
    top = Place("", [])
    value = _plain_values(document, top)
    if not isinstance(value, dict):
        raise InvalidCardError(f"A card must be a JSON object, but this is {json_type(value)}.")
    fields = members(value, top) or {}
    _check_name(fields)
    interfaces = _read_interfaces(fields, top)
    if not interfaces:
        raise InvalidCardError(
            "The card has no address: it needs supportedInterfaces (A2A 1.0), each with a url "
            "as text, or a url of its own (0.3)."
        )
    schemes, requirements = _read_security(fields, top)
    card = build(
        AgentCard,
        fields,
        top,
        ignore=(*_OLD_FIELDS, *_OLD_EXTENDED, "security", "authentication", "$schema"),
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
        if nests_deeper(written, _MAX_DEPTH):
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
        needs = _read_requirements(fields, at, schemes)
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


# Interfaces, in the layout of 1.0 and in that of 0.1 to 0.3.


def binding_named(text: str) -> str | None:
    """The protocol's own name for a binding, from any of its usual spellings."""
    return _BINDINGS.get(re.sub(r"[\s+_./-]", "", text.lower()))


def _read_interfaces(card: dict[str, Any], top: Place) -> list[AgentInterface]:
    """Every interface once, in the card's order of preference."""
    # The candidate release of 1.0 had the version on the card, as 0.3 does.
    version = _version(card.get("protocolVersion"), top / "protocolVersion", exact=False)
    listed = _interface_list(
        card.get("supportedInterfaces"), top / "supportedInterfaces", version or "1.0"
    )
    old = _old_layout(card, top, version, listed)
    unique = {(i.url, i.protocol_binding, i.protocol_version, i.tenant): i for i in listed + old}
    return list(unique.values())


def _interface_list(
    value: Any, place: Place, version: str, *, old: bool = False
) -> list[AgentInterface]:
    interfaces = []
    proper, other = ("transport", "protocolBinding") if old else ("protocolBinding", "transport")
    for item, at in items(value, place):
        if isinstance(item, str):
            at.note_type(item, "an object", "It is read as the url")
        fields = {"url": item} if isinstance(item, str) else members(item, at)
        if fields is None:
            continue
        name = other if other in fields and proper not in fields else proper
        if name == other:
            (at / other).note(f"This field is called {proper} here.")
        elif name not in fields:
            (at / name).note("This field is required, but is missing. JSONRPC is assumed.")
        binding = _binding(fields.get(name), at / name)
        if "protocolVersion" not in fields and not old:
            (at / "protocolVersion").note(
                f"This field is required, but is missing. {version} is assumed."
            )
        own = _version(fields.get("protocolVersion"), at / "protocolVersion", exact=True)
        if fields.get("url", "") == "":
            (at / "url").note("This field is required. The interface is ignored.")
        elif url := _url(fields["url"], at / "url", binding):
            ready = {"url": url, "protocol_binding": binding, "protocol_version": own or version}
            interfaces.append(build(AgentInterface, fields, at, ignore=["transport"], **ready))
    return interfaces


def _old_layout(
    card: dict[str, Any], top: Place, version: str | None, listed: list[AgentInterface]
) -> list[AgentInterface]:
    binding = _binding(card.get("preferredTransport"), top / "preferredTransport")
    url = _url(card.get("url"), top / "url", binding)
    if not listed and "protocolVersion" not in card:
        (top / "protocolVersion").note("This field is required, but is missing. 0.3 is assumed.")
    versions = [version or "0.3"]
    if url and not listed and not versions[0].startswith("0."):
        # Authors often put their agent's own version here, so the layout is the better witness.
        versions.insert(0, "0.3")
        (top / "protocolVersion").note(
            f"Says {version}, but the card has the url of 0.3 and no supportedInterfaces, so 0.3 "
            f"is tried first. Say 0.3.0, or list the addresses in supportedInterfaces."
        )
    interfaces = [
        AgentInterface(url=url, protocol_binding=binding, protocol_version=each)
        for each in versions
        if url
    ]
    more = card.get("additionalInterfaces")
    interfaces += _interface_list(more, top / "additionalInterfaces", versions[0], old=True)
    # The list knows more about an address than the old fields do: its tenant, and its versions.
    described = {(i.url, i.protocol_binding, i.protocol_version) for i in listed}
    if version is None:
        described |= {(i.url, i.protocol_binding, versions[0]) for i in listed}
    return [
        i for i in interfaces if (i.url, i.protocol_binding, i.protocol_version) not in described
    ]


def _binding(value: Any, place: Place) -> str:
    spelling = text(value, place)
    if spelling is None:
        return "JSONRPC"
    binding = binding_named(spelling) if spelling.strip() else "JSONRPC"
    if binding is None and ":" not in spelling:
        place.note(
            f"{quoted(spelling)} is not JSONRPC, HTTP+JSON or GRPC. Name a custom binding by a URI."
        )
    elif binding and binding != spelling:
        place.note(f"{quoted(spelling)} is read as {binding}. Other clients need that spelling.")
    return binding or spelling


def _version(value: Any, place: Place, *, exact: bool) -> str | None:
    spelling = text(value, place)
    if spelling is None:
        return None
    match = _VERSION.fullmatch(spelling.strip())
    if not match:
        place.note(f"{quoted(spelling)} is not a version such as 1.0. It is ignored.")
        return None
    version = f"{int(match[1])}.{int(match[2] or 0)}"
    if version not in ("0.1", "0.2", "0.3", "1.0"):
        place.note(f"No version {version} of A2A is known. The agent's own goes in version.")
    # Specification 3.6 keeps patch numbers out of cards, where 0.3 always had them.
    elif spelling != version and (exact or not spelling.startswith(f"{version}.")):
        place.note(f"{quoted(spelling)} is read as {version}. Write just that.")
    return version


def _url(value: Any, place: Place, binding: str) -> str:
    if not isinstance(value, str):
        if value is not None:
            place.note_type(value, "text")
        return ""
    url = trimmed(value, place)
    if binding not in _BINDINGS.values():
        return url
    is_bare = binding == "GRPC" and "://" not in url
    try:
        parts = urlsplit(f"//{url}" if is_bare else url)
        reachable = parts.port if is_bare else parts.port != 0 and parts.hostname
    except ValueError:
        place.note("The host or port of this address is malformed.")
        return url
    if "@" in url.split("://", 1)[-1].partition("/")[0]:
        place.note("Holds a user name or password, which every reader of the card can see.")
    elif not reachable or " " in url or not url.isprintable():
        example = "agent.example.com:443" if binding == "GRPC" else "https://agent.example.com/a2a"
        place.note(f"{quoted(url)} is not a full address, such as {example}.")
    elif binding != "GRPC" and parts.scheme not in ("http", "https"):
        place.note(f"{binding} needs an http or https address, not {quoted(parts.scheme)}.")
    elif parts.hostname in ("0.0.0.0", "::"):
        place.note(f"{parts.hostname} is an address to listen on. Give the one that callers use.")
    return url


# Security schemes and requirements, in the shape of any version.


def _read_security(
    card: dict[str, Any], top: Place
) -> tuple[dict[str, SecurityScheme], list[SecurityRequirement]]:
    """The schemes that a card declares, and its alternative ways to meet them."""
    schemes = {}
    declared = card.get("securitySchemes", {})
    if not isinstance(declared, dict):
        (top / "securitySchemes").note_type(declared, "an object of schemes by name")
        declared = {}
    for name, value in declared.items():
        if scheme := _scheme(value, top / "securitySchemes" / name):
            schemes[name] = scheme
    oldest = _authentication(card.get("authentication"), top / "authentication", schemes)
    return schemes, _read_requirements(card, top, {*schemes, *declared}) or oldest


def _read_requirements(
    fields: dict[str, Any], place: Place, schemes: Collection[str]
) -> list[SecurityRequirement]:
    """The requirements of a card or a skill. Those of 1.0 prevail."""
    new, old = (
        _requirements(fields.get(name), place / name, schemes)
        for name in ("securityRequirements", "security")
    )
    if new and old and _spelled(new) != _spelled(old):
        (place / "security").note("Differs from securityRequirements, which is followed.")
    return new or old


def _spelled(requirements: list[SecurityRequirement]) -> set[frozenset[Any]]:
    return {
        frozenset((name, frozenset(scopes.list)) for name, scopes in each.schemes.items())
        for each in requirements
    }


def _requirements(value: Any, place: Place, schemes: Collection[str]) -> list[SecurityRequirement]:
    requirements = []
    for item, listed_at in items(value, place):
        if isinstance(item, str):
            listed_at.note_type(item, "an object", "It is read as a scheme's name")
        elif not isinstance(item, dict):
            listed_at.note_type(item, "an object")
            continue
        named, at = {item: []} if isinstance(item, str) else item, listed_at
        if isinstance(named.get("schemes"), dict):
            named, at = named["schemes"], at / "schemes"
        elif named and place.path.endswith("securityRequirements"):
            at.note('Has the shape of 0.3. Write {"schemes": {NAME: {"list": [SCOPES]}}}.')
        for name in named:
            if name not in schemes:
                (at / name).note("No scheme of this name is in securitySchemes.")
        scopes = {name: _scopes(each, at / name) for name, each in named.items()}
        requirements.append(SecurityRequirement(schemes=scopes))
    return requirements


def _scopes(value: Any, place: Place) -> StringList:
    if isinstance(value, dict):
        return build(StringList, value, place)
    return StringList(list=[s for item, at in items(value, place) if (s := text(item, at))])


def _scheme(value: Any, place: Place) -> SecurityScheme | None:
    fields = members(value, place)
    if fields is None:
        return None
    # A card for both versions has the flat fields beside the wrapper.
    if wrapped := [kind for kind, (_, wrapper, _) in _KINDS.items() if wrapper in fields]:
        wrapper = _KINDS[wrapped[0]][1]
        if len(wrapped) > 1:
            place.note(f"A scheme has one kind, not {len(wrapped)}. Only {wrapper} is read.")
        inner = members(fields[wrapper], place / wrapper)
        return None if inner is None else _of_kind(wrapped[0], inner, place / wrapper, flat=False)
    spelling = text(fields.pop("type", None), place / "type") or ""
    plain = spelling.strip().lower().replace("_", "").replace("-", "")
    if plain in ("bearer", "basic"):
        (place / "type").note(f'Write "type": "http" and "scheme": "{plain}".')
        return _of_kind("http", {"scheme": plain} | fields, place, flat=True)
    if plain not in _TYPES:
        problem = f"{quoted(spelling)} is not" if spelling else "This field must be"
        (place / "type").note(f"{problem} one of {', '.join(_KINDS)}. The scheme is ignored.")
        return None
    if spelling not in _KINDS:
        (place / "type").note(f"{quoted(spelling)} is read as {_TYPES[plain]}. Write that.")
    return _of_kind(_TYPES[plain], fields, place, flat=True)


def _of_kind(kind: str, fields: dict[str, Any], place: Place, *, flat: bool) -> SecurityScheme:
    attribute, _, message = _KINDS[kind]
    ready: dict[str, Any] = {}
    if kind == "apiKey":
        ready["location"] = _key_location(fields, place, "in" if flat else "location")
    scheme: Any = build(message, fields, place, **ready)
    if kind == "oauth2":
        # 0.3 allows several flows and 1.0 only one, so the first that a program can use is kept.
        order = ("client_credentials", "authorization_code", "device_code", "password", "implicit")
        if len(flows := [name for name in order if getattr(scheme.flows, name)]) > 1:
            scheme.flows = model.OAuthFlows(**{flows[0]: getattr(scheme.flows, flows[0])})
            (place / "flows").note(
                f"A2A 1.0 allows one flow to a scheme, so only {flows[0].replace('_', ' ')} is "
                "read. Declare a scheme for each."
            )
    return SecurityScheme(**{attribute: scheme})


def _key_location(fields: dict[str, Any], place: Place, proper: str) -> str:
    given = {name: fields.pop(name) for name in (proper, "in", "location") if name in fields}
    name = next(iter(given), proper)
    if name != proper:
        (place / name).note(f"This field is called {proper} here.")
    location = text(given.get(name), place / name) or ""
    if location not in ("header", "query", "cookie"):
        (place / name).note(f"Must be header, query or cookie, but is {quoted(location)}.")
    return location.strip().lower()


def _authentication(
    value: Any, place: Place, schemes: dict[str, SecurityScheme]
) -> list[SecurityRequirement]:
    """Read the block that 0.1 had, adding to `schemes` those that it says enough about."""
    fields = members(value, place)
    if fields is None:
        return []
    place.note("A2A 0.2 dropped this field. Use securitySchemes and securityRequirements.")
    requirements = []
    for item, at in items(fields.get("schemes"), place / "schemes"):
        name = item.get("type") if isinstance(item, dict) else item
        if not isinstance(name, str):
            at.note_type(item, "a scheme's name")
            continue
        if name.lower() in ("none", "public"):
            requirements.append(SecurityRequirement())
            continue
        if name not in schemes:
            if name.lower() in ("bearer", "basic"):
                about = {"scheme": name.lower()}
                schemes[name] = _of_kind("http", about, at, flat=True)
            elif not isinstance(item, dict):
                at.note(f"{quoted(name)} does not say how to send a credential.")
            elif scheme := _scheme(item, at):
                schemes[name] = scheme
        requirements.append(SecurityRequirement(schemes={name: StringList()}))
    return requirements if any(each.schemes for each in requirements) else []
