"""`POST /search` (ARD 7.2)."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from depute.protocol import ard
from depute.protocol.errors import InvalidParamsError
from depute.registry.paging import Page
from depute.registry.ranking import Hit
from depute.registry.ranking.index import SHORTLIST
from depute.registry.registrar import Registrar
from depute.registry.views import INDEXED, condition, view

_MAX_RESULTS = 1000
_Values = Annotated[list[str | bool], Meta(max_length=20)]


class Query(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(max_length=10_000)]
    filter: Annotated[dict[str, str | bool | _Values], Meta(max_length=20)] = field(
        default_factory=dict
    )


class Search(Struct, forbid_unknown_fields=True, rename="camel"):
    query: Query
    # All three search this registry alone: it imports catalogs, and has none upstream.
    federation: Literal["auto", "referrals", "none"] = "auto"
    page_size: int = 10
    page_token: str | None = None


def search(registrar: Registrar, asked: Search, source: str) -> dict[str, Any]:
    """The reply. This runs the model, and so belongs in a thread."""
    if not asked.query.text.strip():
        raise InvalidParamsError("query.text is empty; say what the agent is needed for")
    page = Page.asked(asked.page_size, asked.page_token or "", asked.query)
    filters = {path: _texts(given) for path, given in asked.query.filter.items() if given != []}
    hits = _hits(registrar, asked.query.text, filters, min(page.end + 1, _MAX_RESULTS))
    results = []
    for hit in hits[page.start : page.end]:
        if entry := registrar.roll.entries.get(hit.key):
            shown = view(registrar, entry)
            shown.update(score=round(100 * hit.score), source=source)
            shown["metadata"] |= {"skillId": hit.skill_id, "rankedBy": ranked_by(registrar)}
            results.append(shown)
    return {"results": results, **page.onward(len(hits))}


def ranked_by(registrar: Registrar) -> str:
    return registrar.roll.ranker.name or ard.WORDS


def _hits(registrar: Registrar, text: str, filters: dict[str, list[str]], limit: int) -> list[Hit]:
    roll = registrar.roll
    conditions = [condition(registrar, *each) for each in filters.items() if each[0] not in INDEXED]
    if "metadata.health" not in filters:
        conditions.append(lambda entry: entry.health != "down")
    conditions.append(registrar.shows)
    among = roll.facets.having(filters)
    if among == set() or ard.CARD not in filters.get("type", [ard.CARD]):
        return []

    def admits(identifier: str) -> bool:
        entry = roll.entries.get(identifier)
        return entry is not None and all(holds(entry) for holds in conditions)

    # The index wants every tag that it is given, and ARD any one.
    best: dict[str, Hit] = {}
    # Whole shortlists, so that ties fall the same way on each page of one.
    depth = math.ceil(limit / SHORTLIST) * SHORTLIST
    modes = filters.get("mediaTypes", [])
    for tags in [[tag] for tag in filters.get("tags", ())] or [[]]:
        hits = roll.index.search(
            text, depth, tags=tags, media_types=modes, among=among, admits=admits
        )
        for hit in hits:
            if hit.score >= best.get(hit.key, hit).score:
                best[hit.key] = hit

    def rank(hit: Hit) -> tuple[float, bool, str]:
        """A copy that says the same as its original comes after it."""
        entry = roll.entries.get(hit.key)
        return -round(hit.score, 5), bool(entry and roll.names.copied_by(entry)), hit.key

    return sorted(best.values(), key=rank)[:limit]


def _texts(given: str | bool | list[str | bool]) -> list[str]:
    values = given if isinstance(given, list) else [given]
    return [each if isinstance(each, str) else str(each).lower() for each in values]
