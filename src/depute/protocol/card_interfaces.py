"""Reads where a card says that its agent is, in the layout of 1.0 and in that of 0.1 to 0.3."""

import re
from typing import Any
from urllib.parse import urlsplit

from depute.protocol.card import AgentInterface
from depute.protocol.card_findings import Place, build, items, members, text, trimmed
from depute.protocol.errors import quoted

OLD_FIELDS = ("url", "preferredTransport", "additionalInterfaces", "protocolVersion")

_BINDINGS = {
    "jsonrpc": "JSONRPC",
    "jsonrpc2": "JSONRPC",
    "jsonrpc20": "JSONRPC",
    "httpjson": "HTTP+JSON",
    "rest": "HTTP+JSON",
    "grpc": "GRPC",
}
_VERSION = re.compile(r"[vV]?([0-9]{1,4})(?:\.([0-9]{1,4}))?(?:[.-][\w.-]*)?")


def binding_named(text: str) -> str | None:
    """The protocol's own name for a binding, from any of its usual spellings."""
    return _BINDINGS.get(re.sub(r"[\s+_./-]", "", text.lower()))


def read_interfaces(card: dict[str, Any], top: Place) -> list[AgentInterface]:
    """Every interface once, in the card's order of preference."""
    # The candidate release of 1.0 had the version on the card, as 0.3 does.
    version = _version(card.get("protocolVersion"), top / "protocolVersion", exact=False)
    listed = _listed(card.get("supportedInterfaces"), top / "supportedInterfaces", version or "1.0")
    old = _old_layout(card, top, version, listed)
    unique = {(i.url, i.protocol_binding, i.protocol_version, i.tenant): i for i in listed + old}
    return list(unique.values())


def _listed(value: Any, place: Place, version: str, *, old: bool = False) -> list[AgentInterface]:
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
    interfaces += _listed(more, top / "additionalInterfaces", versions[0], old=True)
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
