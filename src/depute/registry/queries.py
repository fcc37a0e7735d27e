"""Answers `POST /search` and `GET /agents`: filters, order and pages (ARD 7 and appendix A)."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Raw, Struct, field

from depute.protocol import ard
from depute.protocol.errors import InvalidParamsError, quoted
from depute.registry.entry import Entry
from depute.registry.facets import FACETS
from depute.registry.ranking import Hit
from depute.registry.ranking.index import SHORTLIST
from depute.registry.registrar import Registrar

_MAX_PAGE_SIZE = 100

_Field = Callable[[Registrar, Entry], Any]

_METADATA: dict[str, _Field] = {
    "health": lambda _, entry: entry.health,
    "trusted": lambda registrar, entry: registrar.loader.trusts(entry),
    "copies": lambda registrar, entry: registrar.entry_store.names.copied_by(entry),
    "isCopy": lambda registrar, entry: bool(registrar.entry_store.names.copied_by(entry)),
}
_FIELDS = {f"metadata.{name}": field for name, field in _METADATA.items()}
_FACTS = ("metadata.level", "metadata.grade", "metadata.organization", "metadata.domain")
# These are looked up, or are the same for every entry.
_INDEXED = ("type", "tags", "mediaTypes", *FACETS)


_MAX_RESULTS = 1000
_Values = Annotated[list[str | bool], Meta(max_length=20)]


_LIST_FILTERS = ("displayName", "type", "publisherId", "createdAfter", "updatedAfter")
_TERM = re.compile(
    r"""\s*(\w+)\s*([=>:])\s*(?:'([^']*)'|"([^"]*)"|([^\s'"]+))(?:\s+(?i:AND)\s|\s*$)"""
)
_MAX_LENGTH = 2000
_ORDERS: dict[str, Callable[[Entry], Any]] = {
    "identifier": lambda entry: entry.identifier,
    **dict.fromkeys(("name", "displayname"), lambda entry: entry.card.name.casefold()),
    "createdat": lambda entry: entry.created,
    "updatedat": lambda entry: entry.updated,
}


class ResultPage(NamedTuple):
    start: int
    end: int
    # Ties a token to the query that it was given for.
    mark: str

    @classmethod
    def parse(cls, size: int, token: str, query: object) -> "ResultPage":
        if size < 1:
            raise InvalidParamsError(f"pageSize is a whole number from 1 to {_MAX_PAGE_SIZE}")
        mark = hashlib.sha256(ascii(query).encode()).hexdigest()[:12]
        if token and not re.fullmatch(rf"{mark}[0-9]{{1,9}}", token):
            raise InvalidParamsError("This pageToken was not given for this query")
        start = int(token.removeprefix(mark) or 0)
        return cls(start, start + min(size, _MAX_PAGE_SIZE), mark)

    def next_token(self, count: int) -> dict[str, str]:
        """The reply's token, if more than this page's end were found."""
        return {"pageToken": f"{self.mark}{self.end}"} if count > self.end else {}


def view(registrar: Registrar, entry: Entry) -> dict[str, Any]:
    card = entry.card
    modes = [card.default_input_modes, card.default_output_modes]
    modes += [skill.input_modes + skill.output_modes for skill in card.skills]
    data = card if entry.verdict.has_unsigned else Raw(entry.document)
    return {
        "identifier": entry.identifier,
        **ard.described(card),
        **({"url": entry.url} if entry.url else {"data": data}),
        "mediaTypes": list(dict.fromkeys(mode for each in modes for mode in each)),
        "updatedAt": datetime.fromtimestamp(entry.updated, UTC),
        "metadata": {name: field(registrar, entry) for name, field in _METADATA.items()}
        | _identity(registrar, entry),
    }


def _identity(registrar: Registrar, entry: Entry) -> dict[str, str | int]:
    return entry.verdict.identity if registrar.loader.trusts(entry) else {}


def _fact(name: str) -> _Field:
    return lambda registrar, entry: str(_identity(registrar, entry).get(name, ""))


def _search_condition(
    registrar: Registrar, path: str, values: list[str]
) -> Callable[[Entry], bool]:
    """Whether an entry has any of these values in a field."""
    if path.startswith("trustManifest."):  # which no entry here has
        return lambda _: False
    if path not in _FIELDS and path not in _FACTS:
        known = ", ".join(dict.fromkeys([*_INDEXED, *_FIELDS, *_FACTS]))
        raise InvalidParamsError(f"There is no filter {quoted(path)}; there are {known}")
    field, wanted = _FIELDS.get(path) or _fact(path.removeprefix("metadata.")), set(values)

    def holds(entry: Entry) -> bool:
        value = field(registrar, entry)
        return (str(value).lower() if isinstance(value, bool) else value) in wanted

    return holds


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
    page = ResultPage.parse(asked.page_size, asked.page_token or "", asked.query)
    filters = {path: _texts(given) for path, given in asked.query.filter.items() if given != []}
    hits = _hits(registrar, asked.query.text, filters, min(page.end + 1, _MAX_RESULTS))
    results = []
    for hit in hits[page.start : page.end]:
        if entry := registrar.entry_store.entries.get(hit.key):
            shown = view(registrar, entry)
            shown.update(score=round(100 * hit.score), source=source)
            shown["metadata"] |= {"skillId": hit.skill_id, "rankedBy": ranked_by(registrar)}
            results.append(shown)
    return {"results": results, **page.next_token(len(hits))}


def ranked_by(registrar: Registrar) -> str:
    return registrar.entry_store.ranker.name or ard.WORDS


def _hits(registrar: Registrar, text: str, filters: dict[str, list[str]], limit: int) -> list[Hit]:
    entry_store = registrar.entry_store
    conditions = [
        _search_condition(registrar, *each) for each in filters.items() if each[0] not in _INDEXED
    ]
    if "metadata.health" not in filters:
        conditions.append(lambda entry: entry.health != "down")
    conditions.append(registrar.is_visible)
    among = entry_store.facets.having(filters)
    if among == set() or ard.CARD not in filters.get("type", [ard.CARD]):
        return []

    def admits(identifier: str) -> bool:
        entry = entry_store.entries.get(identifier)
        return entry is not None and all(holds(entry) for holds in conditions)

    # The index wants every tag that it is given, and ARD any one.
    best: dict[str, Hit] = {}
    # Whole shortlists, so that ties fall the same way on each page of one.
    depth = math.ceil(limit / SHORTLIST) * SHORTLIST
    modes = filters.get("mediaTypes", [])
    for tags in [[tag] for tag in filters.get("tags", ())] or [[]]:
        hits = entry_store.index.search(
            text, depth, tags=tags, media_types=modes, among=among, admits=admits
        )
        for hit in hits:
            if hit.score >= best.get(hit.key, hit).score:
                best[hit.key] = hit

    def rank(hit: Hit) -> tuple[float, bool, str]:
        """A copy that says the same as its original comes after it."""
        entry = entry_store.entries.get(hit.key)
        return -round(hit.score, 5), bool(entry and entry_store.names.copied_by(entry)), hit.key

    return sorted(best.values(), key=rank)[:limit]


def _texts(given: str | bool | list[str | bool]) -> list[str]:
    values = given if isinstance(given, list) else [given]
    return [each if isinstance(each, str) else str(each).lower() for each in values]


def listing(registrar: Registrar, entries: list[Entry], asked: Mapping[str, str]) -> dict[str, Any]:
    """The reply. This looks at every entry, and so belongs in a thread."""
    expression, order = asked.get("filter", ""), asked.get("orderBy", "")
    if len(expression) + len(order) > _MAX_LENGTH:
        raise InvalidParamsError(f"filter and orderBy have more than {_MAX_LENGTH} characters")
    terms = _terms(expression) + [(name, asked[name]) for name in _LIST_FILTERS if name in asked]
    size = asked.get("pageSize", "20")
    number = int(size) if re.fullmatch(r"[0-9]{1,9}", size) else 0
    page = ResultPage.parse(number, asked.get("pageToken", ""), (terms, order))
    conditions = [registrar.is_visible, *(_list_condition(*term) for term in terms)]
    found = [entry for entry in entries if all(holds(entry) for holds in conditions)]
    # Oldest first where all else is equal, so that an agent which is added moves no page.
    found.sort(key=lambda entry: (entry.created, entry.identifier))
    for key, descends in reversed(_order(order)):
        found.sort(key=key, reverse=descends)
    items = [view(registrar, entry) for entry in found[page.start : page.end]]
    return {"items": items, "total": len(found), **page.next_token(len(found))}


def _terms(expression: str) -> list[tuple[str, str]]:
    terms, rest = [], expression.strip()
    while rest:
        term = _TERM.match(rest)
        if not term or term[1] not in _LIST_FILTERS or (term[2] == ">" and "After" not in term[1]):
            raise InvalidParamsError(
                f"The filter is not understood at {quoted(rest)}. It joins terms such as "
                f"displayName = 'Flights' with AND, on {', '.join(_LIST_FILTERS)}"
            )
        terms.append((term[1], term[3] or term[4] or term[5] or ""))
        rest = rest[term.end() :]
    return terms


def _list_condition(name: str, text: str) -> Callable[[Entry], bool]:
    values = {each.strip().casefold() for each in text.split(",")}
    if name == "displayName":
        return lambda entry: text.casefold() in entry.card.name.casefold()
    if name == "type":
        # A plus that was not escaped arrives as a space.
        is_wanted = ard.CARD in {each.replace(" ", "+") for each in values}
        return lambda _: is_wanted
    if name == "publisherId":
        return lambda entry: entry.publisher in values
    try:
        moment = datetime.fromisoformat(text)
        after = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise InvalidParamsError(f"{name} is an ISO 8601 time, not {quoted(text)}") from None
    return lambda entry: (entry.created if name == "createdAfter" else entry.updated) > after


def _order(text: str) -> list[tuple[Callable[[Entry], Any], bool]]:
    order: dict[Callable[[Entry], Any], bool] = {}
    for part in filter(str.strip, text.split(",")):
        name, *way = part.lower().replace("_", "").split() or [""]
        if name not in _ORDERS or way not in ([], ["asc"], ["desc"]):
            raise InvalidParamsError(
                "orderBy takes displayName, identifier, createdAt or updatedAt, each with ASC or "
                f"DESC if you like, not {quoted(part)}"
            )
        order.setdefault(_ORDERS[name], way == ["desc"])
    return list(order.items())
