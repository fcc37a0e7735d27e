"""The start-up message: where an agent listens, where its tasks are, and a request to try."""

import contextlib
import ipaddress
import json
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from depute.cli.credential_options import credential_options, needs_signature
from depute.cli.sample import FORMATS, sample
from depute.net.outbound import Outbound
from depute.protocol.errors import A2AError
from depute.protocol.model import Message, Part, Role
from depute.skills.skill import Skill
from depute.store import is_memory, shown

if TYPE_CHECKING:
    from depute import Agent
    from depute.server.app import App


def greeting(agent: "Agent", app: "App", bound: str, port: int, path: str, workers: int) -> str:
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
    if needs_signature(app._admission.auth):
        words = ["depute", "send", "-a", app.settings.url or url, "--signer-key", "KEY", "Hello"]
        lines += ["Try it:", f"  {shlex.join(words)}"]
    elif skill := next(iter(agent.skills.values()), None):
        required = [each.uri for each in agent._extensions if each.required]
        outbound = Outbound(app.settings.allow_outbound, app.settings.max_file)
        message = _message(skill, outbound, is_alone=len(agent.skills) == 1 and skill.is_routed)
        credentials = credential_options(app._admission.auth)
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
        # Not a UUID, so that pasting the line again makes a new task (rule 7).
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
        made_up = [{"data": sample(schema, text)} for text in ("hello", FORMATS["date-time"])]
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
