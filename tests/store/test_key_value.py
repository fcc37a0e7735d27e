"""What the `KeyValueStore` interface promises, on each of the four stores."""

import asyncio
import time

import pytest

from depute.store.key_value import Item
from tests.support.holders import opened

shared = pytest.mark.parametrize("any_store", ["sqlite", "postgres", "mysql"], indirect=True)


@pytest.fixture
async def key_values(any_store):
    async with opened(any_store) as store:
        yield store.key_values


async def test_an_item_is_replaced_only_by_one_who_has_read_it(key_values):
    [first] = await key_values.put(Item("a/1", b"\0\xff"))
    assert await key_values.get("a/1") == first
    assert await key_values.put(Item("a/1", b"blind")) is None
    [second] = await key_values.put(first._replace(value=b"two"))
    assert await key_values.put(Item("a/2", b""), first._replace(value=b"stale")) is None
    assert await key_values.scan("a/") == [second]
    await key_values.delete("a/1", "missing")
    assert await key_values.get("a/1") is None


async def test_a_scan_keeps_to_its_prefix_and_pages(key_values):
    names = ["a/", "a/1", "a/A", "a/a", "a/é", "a/😀"]
    await key_values.put(*(Item(name, b"") for name in [*names, "a", "a0", "A/1", "b/1"]))
    assert [each.name for each in await key_values.scan("a/")] == names
    assert [each.name for each in await key_values.scan("a/", "a/1", 2)] == names[2:4]


@shared
async def test_of_two_replicas_one_wins_each_name_and_each_version(any_store):
    async with opened(any_store) as one, opened(any_store) as other:
        shelves, later = (one.key_values, other.key_values), time.time() + 60
        won = await asyncio.gather(
            *(each.put_if_absent(f"nonce/{n // 2}", later) for each in shelves for n in range(40))
        )
        assert sum(won) == len(await one.key_values.scan("nonce/")) == 20

        async def add_one(key_values):
            while True:
                item = await key_values.get("count")
                if await key_values.put(item._replace(value=item.value + b".")):
                    return

        await one.key_values.put(Item("count", b""))
        await asyncio.gather(*(add_one(each) for each in shelves for _ in range(5)))
        assert (await other.key_values.get("count")).value == b"." * 10


@shared
async def test_only_what_has_expired_is_swept(any_store):
    now = time.time()
    async with opened(any_store) as store:
        await store.key_values.put(
            Item("old", b"", expires=now - 1), Item("new", b"", expires=now + 60), Item("kept", b"")
        )
    async with opened(any_store) as store:
        assert await store.key_values.put_if_absent("old", now + 60)
        assert [each.name for each in await store.key_values.scan("")] == ["kept", "new", "old"]
