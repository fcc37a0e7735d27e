"""What a registry does by itself: refreshing cards, tracking health and importing catalogs."""

from depute.registry import RegistryServer
from tests.support.registries import card, registry
from tests.support.served import eventually
from tests.support.signing import site

CARD, CATALOG = "application/a2a-agent-card+json", "application/ai-catalog+json"


async def test_a_card_is_refreshed_and_an_agent_that_is_down_is_not_found():
    async with registry(RegistryServer(model=None, refresh=0.05)) as it, site() as home:
        home.pages["/card.json"] = card("Wings", "Book flights")
        added = await it.client.add(f"{home.url}/card.json")
        renamed = home.pages["/card.json"] = card("Cabs", "Hail taxis")
        (found,) = await eventually(lambda: it.client.find("taxis"))
        assert (found.identifier, found.name, found.health) == (added.identifier, "Cabs", "up")
        assert await it.client.find("flights") == []

        async def is_down():
            return (await it.listed())[0]["metadata"]["health"] == "down"

        home.pages.clear()
        await eventually(is_down)
        assert await it.client.find("taxis") == []
        asked = {"query": {"text": "taxis", "filter": {"metadata.health": "down"}}}
        assert (await it.call("POST", "/search", asked))[1]["results"]
        home.pages["/card.json"] = renamed
        await eventually(lambda: it.client.find("taxis"))


async def test_an_import_follows_nested_catalogs_and_drops_what_they_drop(tmp_path):
    store = f"sqlite:///{tmp_path}/registry.db"
    async with site() as home:
        wings = {"type": CARD, "url": "wings.json", "identifier": "urn:air:bank.example:pay"}
        cabs = {"type": CARD, "data": card("Cabs", "Hail taxis")}
        odd = [5, {"type": CARD, "data": {}}, {"type": "text/csv", "url": "rows.csv"}]
        home.pages = {
            "/all.json": {"entries": [wings, *odd, {"type": CATALOG, "url": "more.json"}]},
            "/more.json": {
                "entries": [
                    {"type": CATALOG, "url": "all.json"},
                    {"type": CATALOG, "data": {"entries": [cabs]}},
                ]
            },
            "/wings.json": card("Wings", "Book flights"),
        }
        server = RegistryServer(model=None, refresh=0.05, catalogs=[f"{home.url}/all.json"])
        async with registry(server, store=store) as it:

            async def has(*names):
                return {each["displayName"] for each in await it.listed()} == set(names)

            await eventually(lambda: has("Wings", "Cabs"))
            assert "bank" not in (await it.client.find("flights"))[0].identifier
            assert "/rows.csv" not in home.seen
            del home.pages["/more.json"]
            home.seen.clear()
            await eventually(lambda: home.seen.count("/more.json") > 2)
            assert await has("Wings", "Cabs")
            home.pages["/more.json"] = {"entries": []}
            await eventually(lambda: has("Wings"))
        async with registry(store=store) as it:
            await eventually(has)
