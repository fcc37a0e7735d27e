"""Which skills each agent's code has, as its servers tell the store.

The command line has no code to ask, and a replica knows only its own. An agent has one item on the
key-value table, with each set of skills that is being served. While there is one set, it holds for
good and nothing is written. While there are several, as in a rolling deploy, each has to be
renewed.
"""

import asyncio
import hashlib
from collections.abc import Collection

import msgspec

from depute.store.key_value import Item, KeyValueStore

PREFIX = "skills/"
ANNOUNCE_SECONDS = 0.5
_RENEWED_SECONDS = 10.0
_FOR_GOOD, _LONG_AGO = 0.0, 1.0

_Sets = dict[frozenset[str], float]


class _Stored(msgspec.Struct):
    agent: str
    # Each set of skills, and until when it counts.
    sets: list[tuple[list[str], float]]


async def read_served(key_values: KeyValueStore, now: float) -> dict[str, frozenset[str]]:
    """The skills of each agent that is being served, or was served last."""
    served, after = {}, ""
    while items := await key_values.scan(PREFIX, after):
        for item in items:
            agent, sets = _decode(item)
            latest = min(now, max(sets.values()))
            served[agent] = frozenset[str]().union(*(s for s in sets if sets[s] >= latest))
        after = items[-1].name
    return served


async def announce(
    key_values: KeyValueStore, agent: str, skills: Collection[str], now: float, *, is_starting: bool
) -> frozenset[str] | None:
    """Say that these skills are served, and give all that are; `None` if another wrote first."""
    name = PREFIX + hashlib.sha256(agent.encode()).hexdigest()
    item = await key_values.get(name)
    before = _decode(item)[1] if item else {}
    after = _with_own(before, frozenset(skills), now, is_starting)
    if after != before:
        stored = _Stored(agent, [(sorted(each), until) for each, until in after.items()])
        if not await key_values.put(
            Item(name, msgspec.json.encode(stored), item.version if item else "")
        ):
            return None
    return frozenset[str]().union(*after)


async def is_served(key_values: KeyValueStore) -> bool:
    """Whether any server is running, even an idle one, which renews a set that has run out."""
    versions = {}
    for item in await key_values.scan(PREFIX):
        agent, sets = _decode(item)
        latest = [(sorted(each), _LONG_AGO) for each in sets if sets[each] == max(sets.values())]
        stored = await key_values.put(
            item._replace(value=msgspec.json.encode(_Stored(agent, latest)))
        )
        if not stored:
            return True
        versions[item.name] = stored[0].version
    if versions:
        await asyncio.sleep(3 * ANNOUNCE_SECONDS)
    return versions != {item.name: item.version for item in await key_values.scan(PREFIX)}


def _with_own(sets: _Sets, own: frozenset[str], now: float, is_starting: bool) -> _Sets:
    renewed = now + _RENEWED_SECONDS
    others = {}
    for skills, until in sets.items():
        # A server that starts takes the one set for that of a server that has stopped. If that
        # is still running, it finds its set replaced, and knows that there are two.
        if until == _FOR_GOOD and not is_starting:
            until = renewed
        if skills != own and until > now:
            others[skills] = until
    if not others:
        return {own: _FOR_GOOD}
    is_fresh = sets.get(own, 0.0) > now + _RENEWED_SECONDS / 2
    return others | {own: sets[own] if is_fresh else renewed}


def _decode(item: Item) -> tuple[str, _Sets]:
    stored = msgspec.json.decode(item.value, type=_Stored)
    return stored.agent, {frozenset(skills): until for skills, until in stored.sets}
