"""Reads a card's security schemes and requirements, in the shape of any version."""

from collections.abc import Collection
from typing import Any

from depute.protocol import card as model
from depute.protocol.card import SecurityRequirement, SecurityScheme, StringList
from depute.protocol.card_findings import Place, build, items, members, text
from depute.protocol.errors import quoted
from depute.protocol.model import Model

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


def read_security(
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
    return schemes, read_requirements(card, top, {*schemes, *declared}) or oldest


def read_requirements(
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
        lapse = f"{quoted(spelling)} is not" if spelling else "This field must be"
        (place / "type").note(f"{lapse} one of {', '.join(_KINDS)}. The scheme is ignored.")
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
