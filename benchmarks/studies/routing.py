"""How often a registry finds the right skill for a request, and nothing where none is right."""

import json
import random
import string
from collections.abc import Sequence

from aiohttp import ClientSession

from benchmarks import registry
from benchmarks.measure import Scale, serving

MEASURES = (
    "Right skill first",
    "Right skill in the first five",
    "No result, although the skill is listed",
    "No result when the skill is absent",
    "No result for gibberish",
)


async def run(scale: Scale) -> list[tuple[str, ...]]:
    def read(name: str) -> str:
        return (scale.data / name).read_text("utf-8-sig")

    skills = {each["name"]: each["description"] for each in json.loads(read("skills.json"))}
    labelled = [tuple(line.split("\t")) for line in read("dev.tsv").splitlines()[1:]]
    # The weights were chosen on the first, third, fifth... request. These are the others.
    requests = labelled[1::2][: scale.tasks // 10]
    columns = {}
    async with ClientSession() as session:
        for name, flags in (("Default", ()), ("Words", ("--model", "none"))):
            async with serving(registry, "--store", "memory", *flags) as (url, _):
                columns[f"{name}, 3 agents"] = await _few(session, url, skills, requests)
                columns[f"{name}, {len(skills)} agents"] = await _all(
                    session, url, skills, requests
                )
    rows = zip(MEASURES, *columns.values(), strict=True)
    return [(f"% of {len(requests)} requests", *columns), *rows]


async def _all(session, url, skills, requests) -> list[str]:
    listed = {name: await _add(session, url, skills, name) for name in skills}
    found = [await _names(session, url, text) for text, _ in requests]
    absent = []
    for right in sorted({right for _, right in requests}):
        await _remove(session, url, listed[right])
        absent += [await _names(session, url, text) for text, each in requests if each == right]
        await _add(session, url, skills, right)
    nonsense = [await _names(session, url, text) for text in _gibberish(len(requests))]
    return _shares(requests, found, absent, nonsense)


async def _few(session, url, skills, requests) -> list[str]:
    """Each request meets three skills drawn from the others, and then two of them and its own."""
    draw = random.Random(0)
    found, absent, nonsense = [], [], []
    for (text, right), noise in zip(requests, _gibberish(len(requests)), strict=True):
        others = draw.sample([name for name in skills if name != right], 3)
        listed = [await _add(session, url, skills, name) for name in others]
        absent.append(await _names(session, url, text))
        nonsense.append(await _names(session, url, noise))
        await _remove(session, url, listed.pop())
        listed.append(await _add(session, url, skills, right))
        found.append(await _names(session, url, text))
        for identifier in listed:
            await _remove(session, url, identifier)
    return _shares(requests, found, absent, nonsense)


def _shares(requests: Sequence, found: list, absent: list, nonsense: list) -> list[str]:
    pairs = [(right, names) for (_, right), names in zip(requests, found, strict=True)]
    outcomes = (
        [right in names[:1] for right, names in pairs],
        [right in names for right, names in pairs],
        *([not names for names in each] for each in (found, absent, nonsense)),
    )
    return [f"{100 * sum(each) / len(each):.1f}" for each in outcomes]


def _gibberish(count: int) -> list[str]:
    draw = random.Random(0)

    def word() -> str:
        return "".join(draw.choices(string.ascii_lowercase, k=draw.randint(3, 9)))

    return [" ".join(word() for _ in range(draw.randint(1, 4))) for _ in range(count)]


async def _add(session: ClientSession, url: str, skills: dict[str, str], name: str) -> str:
    return await registry.add(session, url, name, skills[name], registry.skill(name, skills[name]))


async def _remove(session: ClientSession, url: str, identifier: str) -> None:
    async with session.delete(f"{url}agents/{identifier}", raise_for_status=True):
        pass


async def _names(session: ClientSession, url: str, text: str) -> list[str]:
    return [each["displayName"] for each in await registry.search(session, url, text)]
