"""ARD's routes: their filters, pages and errors."""

import pytest

from depute import Agent
from depute.auth import Bearer
from depute.registry import RegistryServer
from tests.support.registries import card, registry, serving
from tests.support.served import eventually

CARD = "application/a2a-agent-card+json"


@pytest.fixture
async def fleet():
    async with registry() as it:
        for each in (
            card("Wings", "Book flights", "https://a.example/", ["air"]),
            card("Rails", "Book trains", "https://b.example/", ["land"], ["image/png"]),
            card("Ships", "Book ferries", "https://b.example/sea", ["sea"]),
        ):
            await it.client.add(each)
        yield it


def names(entries):
    return [each["displayName"] for each in entries]


async def test_filters_are_or_within_a_key_and_and_across_keys(fleet):
    for wanted, expected in [
        ({"type": CARD}, "Rails Ships Wings"),
        ({"type": ["application/mcp-server-card+json"]}, ""),
        ({"tags": ["air", "sea"]}, "Ships Wings"),
        ({"tags": ["air", "sea"], "publisher": "b.example"}, "Ships"),
        ({"mediaTypes": ["image/png"]}, "Rails"),
        ({"capabilities": "book", "displayName": "Wings"}, "Wings"),
        ({"metadata.trusted": True}, ""),
        ({"trustManifest.attestations.type": "SOC2-Type2"}, ""),
    ]:
        _, found = await fleet.call(
            "POST", "/search", {"query": {"text": "book", "filter": wanted}}
        )
        assert sorted(names(found["results"])) == expected.split(), wanted
    assert [m.name for m in await fleet.client.find("book", media_types="image/png")] == ["Rails"]
    assert await fleet.client.find("compose a sonnet") == []
    assert fleet.client.ranked_by == "words"


async def test_searches_and_lists_come_in_pages(fleet):
    asked = {"query": {"text": "book"}, "pageSize": 2}
    _, first = await fleet.call("POST", "/search", asked)
    asked["pageToken"] = first["pageToken"]
    _, last = await fleet.call("POST", "/search", asked)
    assert sorted(names(first["results"] + last["results"])) == ["Rails", "Ships", "Wings"]
    assert last.keys() == {"results"}
    assert (await fleet.call("POST", "/search", asked | {"query": {"text": "trains"}}))[0] == 400

    _, page = await fleet.call("GET", "/agents?pageSize=2")
    assert (names(page["items"]), page["total"]) == (["Wings", "Rails"], 3)
    assert names(await fleet.listed(pageToken=page["pageToken"])) == ["Ships"]
    assert await fleet.call("GET", f"/agents/{page['items'][0]['identifier']}") == (
        200,
        page["items"][0],
    )


async def test_a_list_takes_filter_expressions_and_an_order(fleet):
    for query, expected in [
        ({"orderBy": "name, created_at DESC"}, "Rails Ships Wings"),
        ({"orderBy": "createdAt desc"}, "Ships Rails Wings"),
        ({"filter": "displayName = 'wings'"}, "Wings"),
        ({"filter": f"type = '{CARD}' AND publisherId = 'b.example,c.example'"}, "Rails Ships"),
        ({"filter": "createdAfter > '2020-01-01' and updatedAfter > '2999-01-01T00:00Z'"}, ""),
        ({"publisherId": "a.example"}, "Wings"),
    ]:
        assert names(await fleet.listed(**query)) == expected.split(), query


async def test_a_bad_request_gets_ards_error(fleet):
    for verb, path, body, status, said in [
        ("POST", "/search", {"query": "book"}, 400, "query"),
        ("POST", "/search", {"query": {}}, 400, "query.text"),
        ("POST", "/search", {"query": {"text": " "}}, 400, "empty"),
        ("POST", "/search", {"query": {"text": "a", "filter": {"x": "y"}}}, 400, "no filter 'x'"),
        ("POST", "/search", {"query": {"text": "a"}, "pageSize": -1}, 400, "pageSize"),
        ("POST", "/search", {"query": {"text": "a"}, "federation": "all"}, 400, "federation"),
        ("GET", "/agents?filter=colour=red", None, 400, "not understood"),
        ("GET", "/agents?filter=createdAfter>soon", None, 400, "ISO 8601"),
        ("GET", "/agents?orderBy=score", None, 400, "orderBy"),
        ("GET", "/agents?pageToken=x", None, 400, "pageToken"),
        ("GET", "/agents/urn:air:a.example:none", None, 404, "No agent"),
        ("GET", "/search", None, 405, "POST /search"),
        ("POST", "/explore", {}, 501, "explore"),
    ]:
        got, error = await fleet.call(verb, path, body)
        assert (got, error.keys()) == (status, {"errorCode", "message"}), (path, body)
        assert said in error["message"]


async def test_a_registry_imports_the_catalog_that_an_agent_serves():
    agent = Agent("Café Orders", "Takes orders", auth=Bearer({"token": "a"}))

    def echo(text: str) -> str:
        return text

    agent.skill(echo, id="order", description="Order", examples=["Tea", "Milk"])
    agent.skill(echo, id="audit", description="Audit", public=False)
    async with (
        serving(agent.app(store="memory")) as url,
        registry(RegistryServer(model=None, catalogs=[url])) as it,
    ):
        (entry,) = await eventually(it.listed)
        assert entry["identifier"] == "urn:air:agent.localhost:agent:cafe-orders"
        assert entry["url"] == f"{url}/.well-known/agent-card.json"
        assert (entry["displayName"], entry["capabilities"]) == ("Café Orders", ["order"])
        assert entry["representativeQueries"] == ["Tea", "Milk"]
        _, own = await it.call("GET", "/.well-known/ai-catalog.json")
        assert [each["type"] for each in own["entries"]] == ["application/ai-registry+json", CARD]
