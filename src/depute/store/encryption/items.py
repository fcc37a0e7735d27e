"""Secrets in the key-value table, each encrypted for its name under the store's key."""

from collections.abc import AsyncIterator, Callable

from depute.store.encryption.keys import Keyring
from depute.store.encryption.task_secrets import keys_must_fit, opens
from depute.store.key_value import Item, KeyValueStore

# Whatever is named so moves to the next key with `depute key rotate`.
PREFIX = "secret/"


def encrypt(keys: Keyring, item: Item, plain: bytes) -> Item:
    return item._replace(value=keys.encrypt(plain, item.name).encode())


def decrypt(keys: Keyring, item: Item) -> bytes:
    return keys.decrypt(item.value.decode(), item.name)


async def get_or_create(
    keys: Keyring, key_values: KeyValueStore, name: str, make: Callable[[], bytes]
) -> bytes:
    """A secret that is made once, by whichever replica comes first."""
    while (item := await key_values.get(PREFIX + name)) is None:
        await key_values.put(encrypt(keys, Item(PREFIX + name, b""), make()))
    with keys_must_fit():
        return decrypt(keys, item)


async def unreadable(keys: Keyring, key_values: KeyValueStore) -> list[Item]:
    """The secrets that none of the keys opens."""
    return [item async for item in _all(key_values) if not opens(keys, decrypt, item)]


async def reencrypt(keys: Keyring, key_values: KeyValueStore) -> None:
    async for item in _all(key_values):
        # If this is refused, a server has just written the item, under the newest key.
        await key_values.put(encrypt(keys, item, decrypt(keys, item)))


async def _all(key_values: KeyValueStore) -> AsyncIterator[Item]:
    after = ""
    while page := await key_values.scan(PREFIX, after):
        for item in page:
            yield item
        after = page[-1].name
