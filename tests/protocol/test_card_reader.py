import copy
import csv
import json
import random
from types import MappingProxyType

import pytest

from depute import Agent
from depute.protocol import protojson
from depute.protocol.card import AgentCard
from depute.protocol.card_reader import binding_named, read_card
from depute.protocol.errors import InvalidCardError
from tests.support.paths import ROOT

URL = "https://tides.test/a2a"
SKILL = {"id": "tide", "name": "Tide", "description": "The next high tide", "tags": ["sea"]}
COMMON = {
    "name": "Marées",
    "description": "Tide tables",
    "version": "2.1",
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["application/json; charset=utf-8"],
    "skills": [SKILL],
}
INTERFACE = {"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
FLOW = {"tokenUrl": "https://id.test/token", "scopes": {"read": "Read tables"}}
NEW = COMMON | {
    "supportedInterfaces": [INTERFACE],
    "capabilities": {"streaming": True, "extendedAgentCard": True},
    "securitySchemes": {
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
        "jwt": {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}},
        "oauth": {"oauth2SecurityScheme": {"flows": {"clientCredentials": FLOW}}},
        "oidc": {"openIdConnectSecurityScheme": {"openIdConnectUrl": "https://id.test/"}},
        "tls": {"mtlsSecurityScheme": {}},
    },
    "securityRequirements": [
        {"schemes": {"oauth": {"list": ["read"]}}},
        {"schemes": {"key": {}, "tls": {}}},
    ],
    "skills": [SKILL | {"securityRequirements": [{"schemes": {"jwt": {}}}]}],
}
OLD = COMMON | {
    "url": URL,
    "protocolVersion": "0.3.0",
    "preferredTransport": "JSONRPC",
    "additionalInterfaces": [{"url": URL, "transport": "JSONRPC"}],
    "supportsAuthenticatedExtendedCard": True,
    "securitySchemes": {
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "jwt": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
        "oauth": {"type": "oauth2", "flows": {"clientCredentials": FLOW}},
        "oidc": {"type": "openIdConnect", "openIdConnectUrl": "https://id.test/"},
        "tls": {"type": "mutualTLS"},
    },
    "security": [{"oauth": ["read"]}, {"key": [], "tls": []}],
    "skills": [SKILL | {"security": [{"jwt": []}]}],
}
AS_0_3 = INTERFACE | {"protocolVersion": "0.3"}
BOTH = (OLD | NEW) | {
    "supportedInterfaces": [INTERFACE, AS_0_3],
    "securitySchemes": {
        name: scheme | OLD["securitySchemes"][name]
        for name, scheme in NEW["securitySchemes"].items()
    },
    "skills": [OLD["skills"][0] | NEW["skills"][0]],
}


def written(document):
    card, findings = read_card(document)
    return json.loads(protojson.encode(card)), findings


def interfaces(document):
    found = read_card(document)[0].supported_interfaces
    return [(each.url, each.protocol_binding, each.protocol_version) for each in found]


@pytest.mark.parametrize(
    ("document", "listed"), [(NEW, [INTERFACE]), (OLD, [AS_0_3]), (BOTH, [INTERFACE, AS_0_3])]
)
def test_each_generation_gives_the_same_card_without_findings(document, listed):
    assert written(document) == (NEW | {"supportedInterfaces": listed}, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_card_as_an_editor_saves_it_reads_the_same(encoding):
    text = json.dumps(NEW, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    assert written(text.encode(encoding)) == (NEW, [])


def test_any_mapping_will_do_and_is_left_as_it_was():
    document = copy.deepcopy(OLD)
    assert read_card(MappingProxyType(document)) == read_card(OLD)
    assert document == OLD


async def test_our_own_card_has_no_findings(serve):
    agent = Agent("Sums", "Adds up")

    @agent.skill
    async def add(a: int, b: int) -> int:
        return a + b

    served = await serve(agent, grpc_port=0)
    async with served.http.get(f"{served.url}/.well-known/agent-card.json") as response:
        document = await response.read()
    card, findings = written(document)
    assert findings == []
    assert card["supportedInterfaces"] == json.loads(document)["supportedInterfaces"]


def test_the_authentication_of_0_1_becomes_schemes_and_requirements():
    key = {"type": "apiKey", "in": "query", "name": "k"}
    block = {"schemes": ["Bearer", key, "none"], "credentials": "hunter2"}
    card, findings = written(COMMON | {"url": URL, "authentication": block})
    assert card["securitySchemes"] == {
        "Bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}},
        "apiKey": {"apiKeySecurityScheme": {"location": "query", "name": "k"}},
    }
    assert card["securityRequirements"] == [
        {"schemes": {"Bearer": {}}},
        {"schemes": {"apiKey": {}}},
        {},
    ]
    assert [each.field for each in findings] == ["protocolVersion", "authentication"]
    assert "hunter2" not in str((card, findings))


def test_snake_case_and_nulls_are_read_but_names_of_the_authors_own_are_kept():
    document = {name: value for name, value in OLD.items() if name != "preferredTransport"} | {
        "preferred_transport": "GRPC",
        "icon_url": None,
        "capabilities": {
            "push_notifications": True,
            "extensions": [{"uri": "u:x", "params": {"icon_url": None}}],
        },
        "my_rating": 5,
    }
    card, findings = read_card(document)
    assert card.supported_interfaces[0].protocol_binding == "GRPC"
    assert card.capabilities.push_notifications is True
    assert card.capabilities.extensions[0].params == {"icon_url": None}
    assert [each.field for each in findings] == ["", "capabilities", "my_rating"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"url": f" {URL}\n", "preferredTransport": "rest"}, [(URL, "HTTP+JSON", "0.3")]),
        ({"url": URL, "protocolVersion": "0.2.5"}, [(URL, "JSONRPC", "0.2")]),
        (
            {"url": URL, "protocolVersion": "1.0.0"},
            [(URL, "JSONRPC", "0.3"), (URL, "JSONRPC", "1.0")],
        ),
        ({"url": URL, "supportedInterfaces": [INTERFACE]}, [(URL, "JSONRPC", "1.0")]),
        (
            {"url": URL, "protocolVersion": "0.3.0", "supportedInterfaces": [INTERFACE]},
            [(URL, "JSONRPC", "1.0"), (URL, "JSONRPC", "0.3")],
        ),
        ({"supportedInterfaces": [{}, 7, URL]}, [(URL, "JSONRPC", "1.0")]),
        (
            {"supportedInterfaces": {"url": "h:1", "transport": "grpc", "protocolVersion": 1}},
            [("h:1", "GRPC", "1.0")],
        ),
    ],
)
def test_interfaces_come_in_order_with_canonical_bindings_and_versions(fields, expected):
    assert interfaces(COMMON | fields) == expected


def test_bindings_go_by_their_usual_spellings():
    spellings = ["jsonrpc", "JSON-RPC 2.0", "rest", "http_json", "gRPC", "soap"]
    canonical = ["JSONRPC", "JSONRPC", "HTTP+JSON", "HTTP+JSON", "GRPC", None]
    assert [binding_named(each) for each in spellings] == canonical


TWO_FLOWS = {"type": "oauth2", "flows": {"password": FLOW, "clientCredentials": FLOW}}


def with_scheme(scheme):
    return {"securitySchemes": OLD["securitySchemes"] | {"key": scheme}}


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"version": None}, "version", "required, but is missing"),
        ({"version": 2}, "version", "Put it in quotes"),
        ({"iconURL": "x"}, "iconURL", "Is iconUrl meant?"),
        ({"\x1b[2J": 1}, r"['\x1b[2J']", "no such field"),
        ({"url": "TODO"}, "url", "not a full address"),
        ({"url": "http://0.0.0.0:8000"}, "url", "to listen on"),
        ({"url": "https://me:hunter2@tides.test"}, "url", "user name or password"),
        ({"url": "me:hunter2@tides.test"}, "url", "user name or password"),
        ({"preferredTransport": "SOAP"}, "preferredTransport", "by a URI"),
        ({"protocolVersion": "latest"}, "protocolVersion", "not a version"),
        ({"capabilities": {"streaming": "false"}}, "capabilities.streaming", "read as false"),
        ({"defaultInputModes": "text/plain"}, "defaultInputModes", "list of one"),
        ({"defaultInputModes": ["json"]}, "defaultInputModes", "such as application/json"),
        ({"skills": [SKILL, SKILL]}, "skills[1].id", "An earlier skill"),
        ({"skills": [SKILL | {"examples": [{}]}]}, "skills[0].examples[0]", "Must be text"),
        ({"security": [{"kye": []}]}, "security[0].kye", "No scheme of this name"),
        ({"securityRequirements": [{"schemes": {"key": {}}}]}, "security", "Differs"),
        (with_scheme({"type": "bearer"}), "securitySchemes.key.type", '"scheme": "bearer"'),
        (with_scheme({"name": "X-Key"}), "securitySchemes.key.type", "one of apiKey"),
        (with_scheme(TWO_FLOWS), "securitySchemes.key.flows", "only client credentials"),
    ],
)
def test_a_lapse_is_one_finding_with_its_place(change, field, words):
    (finding,) = read_card(OLD | change)[1]
    assert finding.field == field
    assert words in finding.message
    assert "hunter2" not in finding.message


def test_white_space_around_an_identifier_is_dropped_with_a_finding():
    card, (finding,) = read_card(NEW | {"skills": [SKILL | {"id": " tide "}]})
    assert (card.skills[0].id, finding.field) == ("tide", "skills[0].id")


def test_a_field_given_twice_is_a_finding():
    card, (finding,) = read_card(json.dumps(NEW).encode()[:-1] + b', "version": "3"}')
    assert (card.version, "'version' is given twice" in finding.message) == ("3", True)


def test_findings_are_bounded():
    _, findings = read_card(NEW | {f"extra{n}": n for n in range(5000)})
    assert len(findings) == 201
    assert "Only the first 200" in findings[-1].message


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (b" ", "it is empty"),
        (b"<!doctype html>", "HTML"),
        (b'{"name": "A",\n // why\n}', r"no comments \(line 2, column 2\)"),
        (b'{"name": "A", }', "no comma before a closing bracket"),
        (b"{'name': 'A'}", "straight double quotes"),
        (b'{"name": "A', "cut short"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b"{} {}", "more follows"),
        ('{"name": "Marées"}'.encode("cp1252"), "not UTF-8"),
        (rb'{"name": "\ud800"}', "JSON cannot"),
        (b"[]", "must be a JSON object, but this is a list"),
        pytest.param(b"[" * 100_000, "nests more than", id="very-deep"),
        pytest.param(b'{"a":' * 101 + b"1" + b"}" * 101, "nests more than", id="deep"),
        ({"agentCard": NEW}, "inside, at 'agentCard'"),
        (NEW | {"name": " "}, "no name"),
        (NEW | {"iconUrl": object()}, "JSON cannot"),
        (COMMON | {"supportedInterfaces": [{"protocolBinding": "GRPC"}]}, "no address"),
        (NEW | {"skills": [SKILL, "surf"]}, r"skills\[1\] must be an object"),
        (NEW | {"skills": "surf"}, "must be a list"),
    ],
)
def test_what_is_no_card_is_refused_with_the_reason(document, reason):
    with pytest.raises(InvalidCardError, match=reason):
        read_card(document)


def slots(value):
    """Every container within a value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def test_a_mutated_card_gives_a_sound_card_or_a_refusal():
    chance = random.Random(1)
    odd = [None, "", " ", 0, 1.5, True, [], {}, [None], [[]], "\x1b\n", "http://[", "h:99999", "²"]
    oldest = OLD | {"authentication": {"schemes": ["basic", {"type": "apiKey"}]}}
    read = 0
    for _ in range(2000):
        document = copy.deepcopy(chance.choice([NEW, oldest, BOTH]))
        for _ in range(chance.randint(1, 5)):
            (holder, key), (other, other_key) = chance.sample(list(slots(document)), 2)
            value = copy.deepcopy(chance.choice([other[other_key], chance.choice(odd)]))
            if chance.random() < 0.2:
                del holder[key]
            else:
                moves = isinstance(holder, dict) and chance.random() < 0.3
                holder[str(other_key) if moves else key] = value
        text = bytearray(json.dumps(document).encode())
        if chance.random() < 0.1:
            text[chance.randrange(len(text))] = chance.randrange(256)
        try:
            card, findings = read_card(bytes(text))
        except InvalidCardError:
            continue
        read += 1
        assert protojson.decode(protojson.encode(card), AgentCard) == card
        assert all(str(each).isprintable() for each in findings)
    assert read > 1000


def test_public_cards_give_what_their_index_says():
    folder = ROOT.parent / "shared" / "cards"
    if not folder.exists():
        pytest.skip("needs the sample cards in ../shared/cards")
    with (folder / "index.tsv").open(encoding="utf-8") as index:
        rows = list(csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert {row["file"] for row in rows} == {each.name for each in folder.glob("*.json")}
    for row in rows:
        document = (folder / row["file"]).read_bytes()
        if row["shape"] == "not-a-card":
            with pytest.raises(InvalidCardError):
                read_card(document)
            continue
        card, _ = read_card(document)
        found = (card.name, card.supported_interfaces[0].url, len(card.skills))
        assert found == (row["name"], row["first endpoint"], int(row["skills"]))
