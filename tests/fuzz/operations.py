"""Every operation on both JSON bindings, for either version of A2A."""

import contextlib
import dataclasses
import itertools
import json
import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal
from urllib.parse import parse_qsl

from depute import Context, File, Part
from depute.auth import ApiKey, Caller
from depute.protocol.wires import wires
from tests.agents.sampler import sampler
from tests.fuzz.cases import case
from tests.fuzz.samples import PARTS, REQUESTS, send
from tests.fuzz.served import SETTINGS, serving
from tests.support.internals import remove_skill

KEY = "a-key-that-is-long-enough-to-be-taken"


@dataclasses.dataclass
class Order:
    due: datetime
    span: timedelta
    price: Decimal
    size: Literal["s", "m"]
    weights: dict[int, float]


def _agent():
    agent = sampler(
        auth=ApiKey({KEY: Caller("ann", tenants="*")}), tenants=["acme"], extensions=["urn:e"]
    )
    remove_skill(agent, "wait")  # It never ends, which would look like a hang.

    @agent.skill(public=False)
    async def order(order: Order, ctx: Context) -> int:
        """Read typed JSON, and then typed text."""
        return len(await ctx.ask("How many of each?", into=list[int]))

    @agent.skill(input_modes=["image/*", "text/plain"])
    async def names(files: list[File]) -> list[str]:
        """Name the files."""
        return [each.name for each in files]

    return agent


_ORDER = {"due": "2026-01-01T00:00:00Z", "span": "PT1S", "price": "1.5", "size": "s"}
_FOR_SKILLS = [
    send("order", [Part(data=_ORDER | {"weights": {"1": 0.5}})]),
    send("add", [Part(text='```json\n{"a": 1, "b": 2}```')]),
    send("names", PARTS[1:3]),
    send("extensions"),
    send("spell"),
    send("decline"),
    send("", [Part(text="1, 2")], task_id="ORDERING"),
]


def rpc(wire, request):
    params = json.loads(wire.write_request(request))
    return {"jsonrpc": "2.0", "id": 1, "method": wire.method, "params": params}


def _seeds(version):
    headers = {"x-api-key": KEY, "a2a-version": version}
    more = {"content-type": "application/a2a+json; charset=utf-8", "a2a-extensions": "urn:e, b"}
    more |= {"last-event-id": "1", "content-length": "9", "host": "localhost:8000"}
    for request in REQUESTS + _FOR_SKILLS:
        for name, wire in wires("HTTP+JSON", version).items():
            if wire.operation.request is type(request):
                verb, target, body = wire.http_request(request)
                path, _, query = target.partition("?")
                texts = {":verb": verb, ":path": path} | {f"?{k}": v for k, v in parse_qsl(query)}
                yield case("http", body or b"", headers | texts)
                if wire := wires("JSONRPC", version).get(name):
                    yield case("http", rpc(wire, request), headers)
    first = rpc(wires("JSONRPC", version)["SendStreamingMessage"], REQUESTS[0])
    yield case("http", first, headers | more | {":path": "/acme", "?A2A-Version": version})
    yield case("http", first, headers | {"origin": "http://localhost:8000", "cookie": "a=b"})
    card = {":verb": "GET", ":path": "/.well-known/agent-card.json", "if-none-match": 'W/"a"'}
    yield case("http", b"", headers | more | card | {"x-forwarded-proto": "https"})


@contextlib.contextmanager
def asking():
    """Gives `ask`, which first puts real ids in place of the names that `samples` uses."""
    serial, ids = itertools.count(), {}
    starts = {"DONE": send("spell"), "WAITING": send("greet"), "ORDERING": _FOR_SKILLS[0]}

    def real(name):
        if name == "FRESH":
            return f"m{next(serial)}"
        if name not in ids:
            body = json.dumps(rpc(wires("JSONRPC", "1.0")["SendMessage"], starts[name]))
            reply = served({"x-api-key": KEY, "a2a-version": "1.0"}, filled(body).encode())
            ids[name] = json.loads(reply)["result"]["task"]["id"]
        return ids[name]

    def filled(text):
        return re.sub("FRESH|DONE|WAITING|ORDERING", lambda name: real(name[0]), text)

    def ask(texts, body=b""):
        asked = f"{texts}{body}"
        texts = {name: filled(text) for name, text in texts.items()}
        reply = served(texts, filled(body.decode("latin-1")).encode("latin-1"))
        if re.search(rb"(?i)completed|cancell?ed|at most 10", reply):
            for name in ("WAITING", "ORDERING"):
                if name in asked:
                    ids.pop(name, None)
        return reply

    with serving(_agent().app(**SETTINGS)) as served:
        yield ask


@contextlib.contextmanager
def opened_for(version):
    def check(case):
        reply = ask(case.texts, case.body)
        # What one version lets in, the other must be able to give out.
        if made := b"messageId" in case.body and re.search(rb'"id":"([0-9a-f-]{36})"', reply):
            prefix, other = ("/v1", "0.3") if version == "1.0" else ("", "1.0")
            path = f"{prefix}/tasks/{made[1].decode()}"
            ask({":verb": "GET", ":path": path, "x-api-key": KEY, "a2a-version": other})

    with asking() as ask:
        yield list(_seeds(version)), check
