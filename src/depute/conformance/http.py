"""Makes requests over JSON-RPC and HTTP+JSON, and notes each violation in the replies."""

import re
import uuid
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any

import aiohttp
from yarl import URL

from depute.client.error_replies import MAX_DEPTH
from depute.client.origins import OriginPolicy
from depute.client.transports import sse
from depute.client.transports.transport import Envelope, read_response
from depute.conformance.reply import Fault, Reply, reason_in
from depute.conformance.report import Violation
from depute.protocol import protojson
from depute.protocol.card import AgentCard
from depute.protocol.errors import ParseError, quoted
from depute.protocol.model import Model
from depute.protocol.requests import Empty
from depute.protocol.v03 import tagged
from depute.protocol.wires import Wire, wires

# Takes a rule that was put to the test, and the violation if there was one.
Note = Callable[[str, Violation | None], None]

_JSON, _A2A_JSON, _SSE = "application/json", "application/a2a+json", "text/event-stream"

# The agent's own JSON, and values that have more than one proper form.
_FREE = ("metadata", "data", "raw", "bytes", "fileWithBytes", "final", "name")
_UTC = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z")
_IDS = ("id", "messageId", "artifactId", "taskId", "parts")


class HttpProbeTransport:
    def __init__(
        self, reach: OriginPolicy, url: URL, binding: str, version: str, note: Note
    ) -> None:
        self.is_trusted = reach.trusts(url)
        self._reach, self._url, self._binding, self._version = reach, url, binding, version
        self._note = note
        self._is_rpc = binding == "JSONRPC"
        self._type = _JSON if self._is_rpc or version == "0.3" else _A2A_JSON

    async def exchange(
        self, wire: Wire, request: Model | bytes, envelope: Envelope, reply: Reply
    ) -> AsyncGenerator[None, None]:
        """Fills in `reply`, and pauses after each event. Bytes are sent as the whole body."""
        id = None if isinstance(request, bytes) else uuid.uuid4().hex
        verb, url, body = self._request(wire, request, id)
        headers = {"accept": _SSE if wire.operation.streams else self._type, **envelope.headers}
        if verb == "POST":
            headers["content-type"] = self._type
        async with self._reach.request(verb, url, headers, envelope.secrets, body) as response:
            reply.has_challenge = "WWW-Authenticate" in response.headers
            if response.content_type != _SSE or response.status >= 300:
                self._take(wire, await self._reach.read(response), response, id, reply)
                self._check_type(wire, response, reply)
                return
            parser, size = sse.Parser(), 0
            while piece := await response.content.readany():
                if (size := size + len(piece)) > self._reach.max_reply:
                    raise self._reach.too_large()
                for frame in parser.feed(piece):
                    self._take(wire, frame.data, response, id, reply)
                    yield

    async def close(self) -> None:
        """The connections belong to `OriginPolicy`."""

    def _request(
        self, wire: Wire, request: Model | bytes, id: str | None
    ) -> tuple[str, URL, bytes | None]:
        if isinstance(request, bytes):
            return "POST", self._url, request
        if self._is_rpc:
            params = protojson.parse(wire.write_request(request))
            call = {"jsonrpc": "2.0", "id": id, "method": wire.method, "params": params}
            return "POST", self._url, protojson.encode(call)
        verb, path, body = wire.http_request(request)
        root = str(self._url.with_query(None).with_fragment(None)).rstrip("/")
        return verb, URL(root + path, encoded=True).extend_query(self._url.query), body

    def _take(
        self, wire: Wire, body: bytes, response: aiohttp.ClientResponse, id: object, reply: Reply
    ) -> None:
        document = {} if response.status == 204 else _object_in(body)
        is_rpc = document is not None and bool({"result", "error", "jsonrpc"} & document.keys())
        if document is None or (self._is_rpc and not is_rpc):
            text = body[:200].decode(errors="replace")
            if response.status < 300:
                raise Violation(f"The reply is not {self._binding}: {quoted(text)}.")
            reply.fault = Fault(self._binding, response.status, text, "", response.status, False)
        elif document.get("error") is not None or response.status >= 300:
            reply.fault = self._fault(document, response.status)
            # A gateway turns a caller away before anything reads the request.
            if self._is_rpc and not (reply.fault.is_auth_error or reply.fault.is_throttled):
                self._check_envelope(wire, document, id)
        else:
            if self._is_rpc:
                self._check_envelope(wire, document, id)
            result = document.get("result") if self._is_rpc else document
            value = read_response(wire, protojson.encode(result))
            reply.values.append(value)
            reply.documents.append(result)
            self._note("wire.json", None)
            if b'"timestamp"' in body:
                self._note("wire.timestamps", None)
            for rule, text in _json_violations(wire, result, value):
                self._note(rule, Violation(text))

    def _fault(self, document: dict[str, Any], status: int) -> Fault:
        error = document.get("error")
        fields = error if isinstance(error, dict) else document
        reason = reason_in(fields.get("data" if self._is_rpc else "details"))
        code = fields.get("code") if self._is_rpc or status < 300 else status
        is_formed = type(code) is int and isinstance(fields.get("message"), str)
        text = str(fields.get("message", document))
        return Fault(
            self._binding, code if type(code) is int else status, text, reason, status, is_formed
        )

    def _check_envelope(self, wire: Wire, document: dict[str, Any], id: object) -> None:
        error, violation = document.get("error"), ""
        if document.get("jsonrpc") != "2.0":
            violation = 'lacks "jsonrpc": "2.0"'
        elif id and document.get("id") != id:
            violation = "does not repeat the request's id"
        elif ("result" in document) == ("error" in document):
            violation = "must have exactly one of result and error"
        elif "error" in document and not self._fault(document, 200).is_formed:
            violation = "has an error without a whole number as its code, or without a message"
        elif (
            self._version == "1.0" and isinstance(error, dict) and not _is_typed(error.get("data"))
        ):
            violation = "has error.data that is not a list of objects, each with a @type"
        to = wire.method if id else "a malformed request"
        self._note(
            "wire.envelope", Violation(f"The reply to {to} {violation}.") if violation else None
        )

    def _check_type(self, wire: Wire, response: aiohttp.ClientResponse, reply: Reply) -> None:
        if reply.fault or response.status == 204:
            return
        due, sent = _SSE if wire.operation.streams else self._type, response.content_type
        text = f"The reply to {wire.method} is {quoted(sent)}, not {due}."
        violation = Violation(text, should=(due, sent) == (_A2A_JSON, _JSON))
        self._note("wire.content-type", None if sent == due else violation)


def _object_in(body: bytes) -> dict[str, Any] | None:
    try:
        value = None if protojson.nests_deeper(body, MAX_DEPTH) else protojson.parse(body)
    except ParseError:
        return None
    return value if isinstance(value, dict) else None


def _is_typed(details: object) -> bool:
    if not isinstance(details, list):
        return details is None
    return all(isinstance(each, dict) and "@type" in each for each in details)


def _json_violations(wire: Wire, document: Any, value: Model) -> Iterator[tuple[str, str]]:
    """Each violation, after the id of the rule that it breaks."""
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
