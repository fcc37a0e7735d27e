"""What another party publishes or answers: cards, catalogs, replies and webhook bodies."""

import asyncio
import contextlib
from types import SimpleNamespace

from yarl import URL

from depute.client import interfaces, requirements
from depute.client.origins import OriginPolicy
from depute.client.transports.http import HttpTransport
from depute.net.guard import OutboundError
from depute.protocol import ard, protobuf, protojson
from depute.protocol.card_reader import read_card
from depute.protocol.errors import DeputeError
from depute.protocol.model import StreamResponse
from depute.protocol.v03.card import to_json
from depute.protocol.webhooks import read_webhook, write_old_webhook
from depute.protocol.wires import wires
from depute.registry.catalogs import read_catalog
from depute.trust.cards.canonical import forms_to_sign, plain
from tests.fuzz.cases import case
from tests.fuzz.samples import RESPONSES
from tests.support.internals import read_reply
from tests.support.signing import full_card

HOME = URL("https://agent.invalid/.well-known/agent-card.json")
REACH = OriginPolicy((), (), True, 2**20)


@contextlib.contextmanager
def opened():
    def check(case):
        if case.reader == "card":
            check_card(case.body)
        elif case.reader == "catalog":
            runner.run(check_catalog(case.body))
        else:
            check_reply(case)

    with asyncio.Runner() as runner:
        replies = list(_replies())
        yield _cards() * (len(replies) // len(_cards())) + _catalogs() + replies, check


def _cards():
    new, card = full_card(str(HOME.origin())), read_card(full_card(str(HOME.origin())))[0]
    card.supported_interfaces[0].protocol_version = "0.3"
    both = to_json(card)
    old = {
        k: v for k, v in both.items() if k not in ("supportedInterfaces", "securityRequirements")
    }
    old["securitySchemes"] = {
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "oauth": {"type": "oauth2", "flows": both["securitySchemes"]["oauth"]["flows"]},
        "tls": {"type": "http", "scheme": "bearer"},
        "id": {"type": "openIdConnect", "openIdConnectUrl": "https://id.invalid"},
    }
    old["additionalInterfaces"] = [{"url": "0.0.0.0:443", "transport": "grpc"}, {"url": "/a2a"}]
    first = {
        "name": "A",
        "url": "agent.invalid",
        "authentication": {"schemes": ["Bearer", "apiKey"]},
    }
    new["signatures"] = [{"protected": "e30", "signature": "AA", "header": {"a": 1}}]
    return [case("card", each) for each in (new, both, old, first)]


def _catalogs():
    card = read_card(full_card())[0]
    entry = ard.described(card) | {"identifier": ard.identifier(str(HOME), "a"), "url": "/a.json"}
    inner = {"type": ard.CATALOG, "data": ard.catalog("a", [entry])}
    return [
        case("catalog", ard.catalog("a", [entry, inner, {"type": ard.CATALOG, "url": "b"}]))
    ] * 3


def _replies():
    for response in RESPONSES:
        for version in ("1.0", "0.3"):
            for binding in ("JSONRPC", "HTTP+JSON"):
                every = wires(binding, version).values()
                for wire in [w for w in every if w.operation.response is type(response)][:1]:
                    body = wire.write_response(response)
                    body = b'{"id":1,"result":%b}' % body if binding == "JSONRPC" else body
                    yield case(f"200 {binding} {version} {wire.operation.name}", body)
        if isinstance(response, StreamResponse):
            yield case("webhook", protojson.encode(response))
    yield case("webhook", write_old_webhook(RESPONSES[0]))
    details = [
        {"reason": "TASK_NOT_FOUND", "metadata": {"a": "b"}},
        {"fieldViolations": [{"field": "a"}]},
    ]
    error = {"error": {"code": -32001, "message": "TaskNotFoundError: No", "data": details}}
    yield case("200 JSONRPC 1.0 GetTask", error)
    for wait in ("1.5", "Sun, 06 Nov 1994 08:49:37 GMT"):
        yield case("503 HTTP+JSON 1.0 GetTask", {"error": {"message": "a"}}, {"Retry-After": wait})
    yield case("404 HTTP+JSON 0.3 GetTask", b"<title>No</title>")


def check_card(document):
    try:
        card, findings = read_card(document)
    except DeputeError:
        return
    protojson.encode([str(each) for each in findings])
    # What was read can be written in every form, and read again.
    assert read_card(protojson.encode(card))[0].name == card.name
    protojson.encode([to_json(card), ard.described(card), requirements.in_words(card)])
    protobuf.encode(card)
    with contextlib.suppress(DeputeError):
        forms_to_sign(plain(document))
    with contextlib.suppress(DeputeError):
        for interface in interfaces.usable(SimpleNamespace(card=card), (), None):
            with contextlib.suppress(ValueError):
                interfaces.address(interface, HOME)


async def check_catalog(document):
    async def fetch(url):
        if url != str(HOME):
            raise OutboundError("There is no such catalog")
        return document

    agents, failures = await read_catalog(SimpleNamespace(fetch=fetch), str(HOME), 10)
    assert len(agents) <= 10
    protojson.encode(failures)


def check_reply(case):
    with contextlib.suppress(DeputeError):
        if case.reader == "webhook":
            read = read_webhook(case.body)
        else:
            status, binding, version, name = case.reader.split()
            transport = HttpTransport(REACH, HOME, binding, version)
            response = SimpleNamespace(status=int(status), headers=case.texts)
            read = read_reply(transport, name, response, case.body)
        protojson.encode(read)
        protobuf.encode(read)
