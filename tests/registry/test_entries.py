"""Adding, changing and removing entries: who may, and what every replica then sees."""

import asyncio
import re

import pytest

from depute import Client, InvalidParamsError, PermissionDeniedError, UnauthenticatedError
from depute.auth import Bearer
from depute.registry import Registry, RegistryServer
from depute.registry.ranking import Ranker
from depute.trust import Trust
from tests.support import constants
from tests.support.needs import missing
from tests.support.registries import card, registry
from tests.support.served import eventually
from tests.support.signing import key, public, signed, site

FLIGHTS = card("Flights", "Book flights")
WELL_KNOWN = "/.well-known/agent-card.json"


async def test_replicas_and_restarts_see_every_change(any_store):
    async with registry(store=any_store) as first:
        added = await first.client.add(FLIGHTS)
        assert [(m.name, m.skill) for m in await first.client.find("a flight")] == [
            ("Flights", "book")
        ]
        if any_store == "memory":
            return
        async with registry(store=any_store) as second:
            assert (await second.client.find("a flight"))[0].card == FLIGHTS
            replicas = [first.client, second.client] * 5
            await asyncio.gather(
                *(each.add(card(f"Inn {n}", "Reserve rooms")) for n, each in enumerate(replicas)),
                *(each.add(card("Cabs", "Hail taxis")) for each in replicas),
            )
            await second.client.remove(added)
            assert await first.client.find("a flight") == []
            assert len(await first.listed()) == 11
            assert await first.listed() == await second.listed()
            await first.client.add(FLIGHTS)
    async with registry(store=any_store) as again:
        assert len(await again.listed()) == 12


async def test_a_replica_that_has_missed_too_much_reads_everything_again(tmp_path, monkeypatch):
    monkeypatch.setattr(constants.REGISTRY_MAX_NOTES, 1)
    store = f"sqlite:///{tmp_path}/registry.db"
    async with registry(store=store) as busy, registry(store=store) as idle:
        gone = await idle.client.add(FLIGHTS)
        await busy.client.remove(gone)
        await busy.client.add(card("Cabs", "Hail taxis"))
        assert [each["displayName"] for each in await idle.listed()] == ["Cabs"]
        assert await idle.client.find("flights") == []


async def test_a_card_is_embedded_once_for_all_restarts(tmp_path, monkeypatch):
    store, embedded, embed = f"sqlite:///{tmp_path}/registry.db", [], Ranker.embed
    async with registry(store=store) as by_words:
        await by_words.client.add(FLIGHTS)
    monkeypatch.setattr(Ranker, "embed", lambda *a: embedded.append(a[1].name) or embed(*a))
    for model in ("default", None, "default"):
        async with registry(RegistryServer(model=model), store=store) as it:
            found = await it.client.find("reserve plane tickets")
            if model and it.client.ranked_by == "words":
                missing("the default embedding model")
            assert [each.name for each in found] == ["Flights"] * bool(model)
            await it.client.add(FLIGHTS)
    assert embedded == ["Flights"]


async def test_only_the_owner_changes_or_removes_an_entry():
    server = RegistryServer(model=None, auth=Bearer({"token-a": "a", "token-b": "b"}))
    async with (
        registry(server) as it,
        site() as home,
        Registry(it.url, token="token-a") as owner,
        Registry(it.url, auth="token-b") as other,
    ):
        home.pages[WELL_KNOWN] = card("Cabs", "Hail taxis", home.url)
        given, fetched = await owner.add(FLIGHTS), await owner.add(home.url)
        for attempt in (
            other.add(FLIGHTS | {"description": "Mine now"}),
            other.add(home.url),
            other.add(home.pages[WELL_KNOWN]),
            other.remove(given),
            other.remove(home.url),
        ):
            with pytest.raises(PermissionDeniedError, match="someone else"):
                await attempt
        with pytest.raises(UnauthenticatedError):
            await it.client.find("flights")
        assert (await it.call("GET", "/agents"))[1]["errorCode"] == "UNAUTHENTICATED"
        assert (await it.call("GET", "/healthz"))[0] == 200
        assert len((await it.call("GET", "/.well-known/ai-catalog.json"))[1]["entries"]) == 1

        changed = await owner.add(FLIGHTS | {"description": "Now cheaper"})
        assert changed.identifier == given.identifier
        assert (await other.find("flights"))[0].description == "Now cheaper"
        await owner.remove(home.url)
        with pytest.raises(InvalidParamsError, match="No agent is listed"):
            await owner.remove(fetched)


async def test_without_auth_only_this_machine_is_answered():
    async with registry() as it:
        for headers in ({"Host": "registry.example"}, {"Origin": "https://site.example"}):
            for path in ("/agents", "/.well-known/ai-catalog.json"):
                assert (await it.call("GET", path, headers=headers))[0] == 403


async def test_a_fetch_passes_the_guard():
    async with registry(allow_outbound="public") as it, site() as home:
        home.pages[WELL_KNOWN] = FLIGHTS
        with pytest.raises(InvalidParamsError, match="--allow-outbound"):
            await it.client.add(home.url)
        assert home.seen == []


async def test_what_is_no_card_or_too_much_is_refused_with_the_reason():
    many = [FLIGHTS["skills"][0] | {"id": str(n)} for n in range(1001)]
    async with registry(RegistryServer(model=None, max_agents=1)) as it, site() as home:
        for body, reason in [
            ({}, "Give either"),
            ({"url": home.url, "card": FLIGHTS}, "Give either"),
            ({"url": 5}, "url"),
            ({"url": "file:///card.json"}, "http(s) URL"),
            ({"url": home.url.replace("//", "//me:hunter2@")}, "no user or password"),
            ({"url": home.url}, "No agent card was found"),
            ({"card": {"name": "Lost"}}, "no address"),
            ({"card": FLIGHTS | {"skills": many}}, "1000 skills"),
            ({"card": FLIGHTS | {"description": "x" * 2**20}}, "larger than"),
        ]:
            status, error = await it.call("POST", "/agents", body)
            assert (status, error["errorCode"]) == (400, "INVALID_ARGUMENT")
            assert reason in error["message"]
        statuses = [(await it.call("POST", "/agents", {"card": FLIGHTS}))[0] for _ in range(2)]
        assert statuses == [201, 200]
        with pytest.raises(PermissionDeniedError, match="max_agents"):
            await it.client.add(card("Cabs", "Hail taxis"))


async def test_a_name_that_is_taken_again_is_flagged_however_it_is_disguised():
    names = ["Acme Pay", "ACME  pay", "Acme-Pay\u200b", "\u0410cm\u0435 \u0420ay", "Acrne Päy"]
    async with registry() as it:
        first = await it.client.add(card("Acme Pay", "Pay bills"))
        for n, name in enumerate(names):
            copy = await it.client.add(card(name, "Pay bills", f"https://{n}.example/"))
            assert copy.copies == first.identifier, name
        assert not (await it.client.add(card("ACME PAY", "Pay bills"))).copies
        assert not (await it.client.add(card("Acme Post", "Pay", "https://b.example/"))).copies
        found = await it.client.find("pay bills")
        assert not found[0].copies
        await it.client.remove(first)
        assert first.identifier not in [each.copies for each in await it.client.find("pay bills")]


async def test_the_same_name_and_endpoint_under_another_key_is_flagged():
    async with registry() as it, site() as home:
        home.pages = {f"/{n}.json": signed(FLIGHTS, key()) for n in "ab"}
        first = await it.client.add(f"{home.url}/a.json")
        assert (await it.client.add(f"{home.url}/b.json")).copies == first.identifier


async def test_a_trust_policy_refuses_or_marks_and_a_new_one_judges_again(tmp_path):
    ours, theirs, store = key(), key(), f"sqlite:///{tmp_path}/registry.db"
    trust = Trust(keys=public(ours))
    good = signed(FLIGHTS, ours)
    bad = signed(card("Flights", "Book flights", "https://other.example/"), theirs)
    async with registry(RegistryServer(model=None, trust=trust)) as strict:
        for refused in (FLIGHTS, bad, good | {"description": "Changed"}):
            with pytest.raises(InvalidParamsError, match="only trusted cards"):
                await strict.client.add(refused)
        async with Client(await strict.client.add(good), trust=trust) as remote:
            assert (await remote.card()).name == "Flights"

    lenient = RegistryServer(model=None, trust=trust, allow_untrusted=True)
    async with registry(lenient, store=store) as it:
        await it.client.add(bad)
        real = await it.client.add(good)
        found = await it.client.find("flights")
        assert [(m.trusted, m.copies) for m in found] == [(True, None), (False, real.identifier)]
        assert [m.card for m in await it.client.find("flights", trusted=True)] == [good]
    async with registry(
        RegistryServer(model=None, trust=Trust(keys=public(theirs))), store=store
    ) as it:
        assert [m.card for m in await eventually(lambda: it.client.find("flights"))] == [bad]


async def test_an_address_takes_its_entry_back_from_a_squatter():
    server = RegistryServer(model=None, auth=Bearer({"token-a": "a", "token-b": "b"}))
    async with (
        registry(server) as it,
        site() as home,
        Registry(it.url, token="token-a") as owner,
        Registry(it.url, token="token-b") as squatter,
    ):
        home.pages[WELL_KNOWN] = FLIGHTS
        squatted = await squatter.add(home.url)
        with pytest.raises(PermissionDeniedError) as refusal:
            await owner.add(home.url)
        claim = re.search(r"urn:depute:owner:\w+", str(refusal.value))[0]
        claiming = FLIGHTS | {"capabilities": {"extensions": [{"uri": claim}]}}
        with pytest.raises(PermissionDeniedError):
            await owner.add(claiming)
        home.pages[WELL_KNOWN] = claiming
        assert (await owner.add(home.url)).identifier == squatted.identifier
        for page in (claiming, FLIGHTS):
            home.pages[WELL_KNOWN] = page
            for attempt in (squatter.add, squatter.remove):
                with pytest.raises(PermissionDeniedError):
                    await attempt(home.url)
        await owner.remove(home.url)


async def test_a_filter_follows_a_card_that_changes():
    async with registry() as it:

        async def count(version):
            asked = {"query": {"text": "flights", "filter": {"version": version}}}
            return len((await it.call("POST", "/search", asked))[1]["results"])

        await it.client.add(FLIGHTS)
        added = await it.client.add(FLIGHTS | {"version": "2"})
        assert [await count("1"), await count("2")] == [0, 1]
        await it.client.remove(added)
        assert await count("2") == 0
