"""Finds what the tolerant reader forgave, by comparing a reply's JSON with its proper form."""

import re
from collections.abc import Iterator
from typing import Any

from depute.protocol import protojson
from depute.protocol.card import AgentCard
from depute.protocol.errors import quoted
from depute.protocol.model import Model
from depute.protocol.requests import Empty
from depute.protocol.v03 import tagged
from depute.protocol.wires import Wire, wires

# The agent's own JSON, and values that have more than one proper form.
_FREE = ("metadata", "data", "raw", "bytes", "fileWithBytes", "final", "name")
_UTC = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z")
_IDS = ("id", "messageId", "artifactId", "taskId", "parts")


def lapses(wire: Wire, document: Any, value: Model) -> Iterator[tuple[str, str]]:
    """Each lapse, after the id of the rule that it breaks."""
    if isinstance(value, AgentCard | Empty):
        return
    # 0.3 describes HTTP+JSON's bodies both by its proto and by JSON-RPC's objects.
    if wire.version == "0.3" and tagged.is_tagged(document):
        wire = wires("JSONRPC", "0.3")[wire.operation.name]
    proper = protojson.parse(wire.write_response(value))
    is_tagged = wire is wires("JSONRPC", "0.3").get(wire.operation.name)
    for rule, text in _compare(document, proper, "", is_tagged):
        yield rule, f"In the reply to {wire.method}, {text}."


def _compare(sent: Any, proper: Any, path: str, is_tagged: bool) -> Iterator[tuple[str, str]]:
    if isinstance(proper, dict) and isinstance(sent, dict):
        if proper.get("role") in ("ROLE_USER", "user") and proper.get("parts") == []:
            return  # the echo of errors.no-parts, which has its own finding
        if is_tagged and proper.get("kind") == "task" and "contextId" not in sent:
            yield "wire.json", "a task has no contextId"
        for name, value in proper.items():
            yield from _member(sent, name, value, f"{path}.{name}".lstrip("."), is_tagged)
    elif isinstance(proper, list) and isinstance(sent, list):
        for index, pair in enumerate(zip(sent, proper, strict=False)):
            yield from _compare(*pair, f"{path}[{index}]", is_tagged)
    elif sent != proper and sent != str(proper):  # ProtoJSON lets a number stand in quotes
        yield "wire.json", f"{path or 'the result'} is {quoted(sent)}, not {quoted(proper)}"


def _member(
    sent: dict[str, Any], name: str, proper: Any, path: str, is_tagged: bool
) -> Iterator[tuple[str, str]]:
    snake = re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)
    if name not in sent and snake in sent:
        yield "wire.json", f"{path} is spelled {snake}"
    elif name not in sent:
        # A flag may be left out when false, but for `final` in 0.3's JSON-RPC.
        if is_tagged if name == "final" else name not in _FREE and proper is not False:
            yield "wire.json", f"{path} is missing"
    elif name == "timestamp":
        if not _UTC.fullmatch(str(sent[name])):
            yield "wire.timestamps", f"{path} is {quoted(sent[name])}"
    elif name in _IDS and not sent[name]:
        yield "wire.json", f"{path} is empty"
    elif name not in _FREE:
        yield from _compare(sent[name], proper, path, is_tagged)
