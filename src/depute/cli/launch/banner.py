"""The start-up message: where an agent listens, where its tasks are, and a request to try."""

import contextlib
import ipaddress
import json
import math
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from depute.agent import Agent, auth_of, required_extensions
from depute.auth.scheme import Auth
from depute.net.outbound import Outbound
from depute.protocol.errors import A2AError
from depute.protocol.model import JsonObject, Message, Part, Role
from depute.skills.skill import Skill
from depute.store import is_memory, shown

if TYPE_CHECKING:
    from depute.server.app import App


_FORMATS = {
    "date-time": "2030-01-01T12:00:00Z",
    "date": "2030-01-01",
    "time": "12:00:00Z",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "decimal": "1",
}


def banner(agent: Agent, app: "App", bound: str, port: int, path: str, workers: int) -> str:
    is_everywhere = ipaddress.ip_address(bound).is_unspecified
    host = local_host(bound)
    url = f"http{'s' * app.settings.uses_tls}://{host}:{port}{path}"
    store = app.settings.store
    rows = {
        "HTTP": f"{url} (JSON-RPC and HTTP+JSON)" + ", and on every other address" * is_everywhere,
        "gRPC": app.grpc_port and f"{host}:{app.grpc_port}",
        "Public": app.settings.url,
        "Card": f"{app.settings.url or url}/.well-known/agent-card.json",
        "Console": app.settings.console and f"{url}/console",
        "Store": shown(store) + " (tasks are lost when the server stops)" * is_memory(store),
        "Workers": workers > 1 and workers,
        "Skills": ", ".join(agent.skills),
    }
    lines = [f"Serving {agent.name}"]
    lines += [f"  {label:7} {value}" for label, value in rows.items() if value]
    if _needs_signature(auth_of(agent)):
        words = ["depute", "send", "-a", app.settings.url or url, "--signer-key", "KEY", "Hello"]
        lines += ["Try it:", f"  {shlex.join(words)}"]
    elif skill := next(iter(agent.skills.values()), None):
        required = required_extensions(agent)
        outbound = Outbound(app.settings.allow_outbound, app.settings.max_file)
        message = _message(skill, outbound, is_alone=len(agent.skills) == 1 and skill.is_routed)
        credentials = curl_credentials(auth_of(agent))
        lines += ["Try it:", f"  {_curl(url, message, required, credentials)}"]
    return "\n".join(lines)


def local_host(bound: str) -> str:
    """What stands in a URL for a server on this machine that listens on `bound`."""
    if ipaddress.ip_address(bound).is_unspecified:
        return "127.0.0.1"
    return f"[{bound}]" if ":" in bound else bound


def _curl(url: str, message: Message, extensions: list[str], credentials: list[str]) -> str:
    headers = ["A2A-Version: 1.0", "Content-Type: application/json"]
    if extensions:
        headers.append(f"A2A-Extensions: {','.join(extensions)}")
    body = json.dumps({"message": msgspec.to_builtins(message)}, separators=(",", ":"))
    options = [word for header in headers for word in ("-H", header)]
    return shlex.join(["curl", f"{url}/message:send", *credentials, *options, "-d", body])


def _message(skill: Skill, outbound: Outbound, *, is_alone: bool) -> Message:
    """The first candidate that the skill accepts, else the last, for its author to correct."""
    metadata = None if is_alone else {"skillId": skill.id}
    for parts in _candidates(skill):
        # Not a UUID, so that pasting the line again makes a new task.
        message = Message(message_id="1", role=Role.USER, parts=parts, metadata=metadata)
        with contextlib.suppress(A2AError):
            skill.arguments(message, outbound)
            break
    return message


def _candidates(skill: Skill) -> Iterator[list[Part]]:
    """The author's examples, then made-up input; each bare, in each input mode, and with a file."""
    values: list[dict[str, Any]] = [{"text": example} for example in skill.examples]
    made_up: list[dict[str, Any]] = [{"text": "hello"}]
    if schema := skill.input_schema:
        # The schema of a `datetime` that need not have a time zone says only that it is a string.
        made_up = [{"data": _sample(schema, text)} for text in ("hello", _FORMATS["date-time"])]
    modes = [_concrete(mode) for mode in skill.input_modes]
    files = [Part(raw=b"hello", filename="hello", media_type=mode) for mode in modes]
    for value in values + made_up:
        yield [Part(**value)]
        yield from ([Part(**value, media_type=mode)] for mode in modes)
        yield from ([Part(**value), file] for file in files)
    yield from ([file] for file in files)
    yield [Part(**made_up[0])]


def _concrete(mode: str) -> str:
    usual = {"*/*": "text/plain", "text/*": "text/plain", "image/*": "image/png"}
    return usual.get(mode, mode.replace("*", "octet-stream"))


def _needs_signature(auth: Auth | None) -> bool:
    """Whether the first security requirement asks for a signature, which curl cannot make."""
    schemes, requirements = auth.declare() if auth else ({}, [])
    named = (schemes[name] for each in requirements[:1] for name in each.schemes)
    return any(
        (http := each.http_auth_security_scheme) and http.scheme == "Signature" for each in named
    )


def curl_credentials(auth: Auth | None) -> list[str]:
    """For the first security requirement, with a word in capitals where each secret goes."""
    if auth is None:
        return []
    schemes, requirements = auth.declare()
    options = []
    for scheme in (schemes[name] for each in requirements[:1] for name in each.schemes):
        key, http = scheme.api_key_security_scheme, scheme.http_auth_security_scheme
        if key and key.location == "header":
            options += ["-H", f"{key.name}: KEY"]
        elif key:
            options += ["-b" if key.location == "cookie" else "--url-query", f"{key.name}=KEY"]
        elif scheme.mtls_security_scheme:
            options += ["--cert", "CLIENT.pem", "--key", "CLIENT.key"]
        elif http and http.scheme == "basic":
            options += ["-u", "NAME:PASSWORD"]
        else:
            options += ["-H", "Authorization: Bearer TOKEN"]
    return options


def _sample(root: JsonObject, text: str) -> Any:
    """A value in which `text` stands for any string that has no format."""

    def make(schema: JsonObject, following: tuple[str, ...]) -> Any:
        if reference := schema.get("$ref"):
            if reference in following:  # a recursive type ends here
                return None
            return make(root["$defs"][reference.rpartition("/")[2]], (*following, reference))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return make(choices[0], following)
        match schema.get("type"):
            case "object":
                fields, required = schema.get("properties", {}), schema.get("required", [])
                return {name: make(fields.get(name, {}), following) for name in required}
            case "array" if "prefixItems" in schema:
                return [make(each, following) for each in schema["prefixItems"]]
            case "array":
                item = make(schema.get("items") or {}, following)
                return [] if item is None else [item] * (schema.get("minItems") or 1)
        return _scalar(schema, text)

    return make(root, ())


def _scalar(schema: JsonObject, text: str) -> Any:
    if "const" in schema:
        return schema["const"]
    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    match schema.get("type"):
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "null":
            return None
    if "contentEncoding" in schema:
        return "aGVsbG8="
    sized = text.ljust(schema.get("minLength", 0), "o")[: schema.get("maxLength")]
    return _FORMATS.get(schema.get("format", ""), sized)


def _number(schema: JsonObject) -> float:
    step: float = schema.get("multipleOf", 1)
    least, most = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    over = schema.get("exclusiveMinimum", -math.inf)
    under = schema.get("exclusiveMaximum", math.inf)
    low, high = max(least, over), min(most, under)
    near = math.floor(min(max(1, low), high) / step)
    tries = (near * step, (near + 1) * step, (near - 1) * step)
    return next((n for n in tries if least <= n <= most and over < n < under), (low + high) / 2)
