"""`GET /agents`, with its filter expressions and its order (ARD 7.4 and appendix A)."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from depute.protocol import ard
from depute.protocol.errors import InvalidParamsError, quoted
from depute.registry.entry import Entry
from depute.registry.paging import Page
from depute.registry.registrar import Registrar
from depute.registry.views import view

_FILTERS = ("displayName", "type", "publisherId", "createdAfter", "updatedAfter")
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


def listing(registrar: Registrar, entries: list[Entry], asked: Mapping[str, str]) -> dict[str, Any]:
    """The reply. This looks at every entry, and so belongs in a thread."""
    expression, order = asked.get("filter", ""), asked.get("orderBy", "")
    if len(expression) + len(order) > _MAX_LENGTH:
        raise InvalidParamsError(f"filter and orderBy have more than {_MAX_LENGTH} characters")
    terms = _terms(expression) + [(name, asked[name]) for name in _FILTERS if name in asked]
    size = asked.get("pageSize", "20")
    number = int(size) if re.fullmatch(r"[0-9]{1,9}", size) else 0
    page = Page.asked(number, asked.get("pageToken", ""), (terms, order))
    conditions = [registrar.shows, *(_condition(*term) for term in terms)]
    found = [entry for entry in entries if all(holds(entry) for holds in conditions)]
    # Oldest first where all else is equal, so that an agent which is added moves no page.
    found.sort(key=lambda entry: (entry.created, entry.identifier))
    for key, descends in reversed(_order(order)):
        found.sort(key=key, reverse=descends)
    items = [view(registrar, entry) for entry in found[page.start : page.end]]
    return {"items": items, "total": len(found), **page.onward(len(found))}


def _terms(expression: str) -> list[tuple[str, str]]:
    terms, rest = [], expression.strip()
    while rest:
        term = _TERM.match(rest)
        if not term or term[1] not in _FILTERS or (term[2] == ">" and "After" not in term[1]):
            raise InvalidParamsError(
                f"The filter is not understood at {quoted(rest)}. It joins terms such as "
                f"displayName = 'Flights' with AND, on {', '.join(_FILTERS)}"
            )
        terms.append((term[1], term[3] or term[4] or term[5] or ""))
        rest = rest[term.end() :]
    return terms


def _condition(name: str, text: str) -> Callable[[Entry], bool]:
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
