"""An entry as ARD shows it, and the filters on its fields (ARD 4.2 and 7.1)."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from msgspec import Raw

from depute.protocol import ard
from depute.protocol.errors import InvalidParamsError, quoted
from depute.registry.entry import Entry
from depute.registry.facets import FACETS
from depute.registry.registrar import Registrar

_Field = Callable[[Registrar, Entry], Any]

_METADATA: dict[str, _Field] = {
    "health": lambda _, entry: entry.health,
    "trusted": lambda registrar, entry: registrar.examiner.trusts(entry),
    "copies": lambda registrar, entry: registrar.roll.names.copied_by(entry),
    "isCopy": lambda registrar, entry: bool(registrar.roll.names.copied_by(entry)),
}
_FIELDS = {f"metadata.{name}": field for name, field in _METADATA.items()}
_FACTS = ("metadata.level", "metadata.grade", "metadata.organization", "metadata.domain")
# These are looked up, or are the same for every entry.
INDEXED = ("type", "tags", "mediaTypes", *FACETS)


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
    return entry.verdict.identity if registrar.examiner.trusts(entry) else {}


def _fact(name: str) -> _Field:
    return lambda registrar, entry: str(_identity(registrar, entry).get(name, ""))


def condition(registrar: Registrar, path: str, values: list[str]) -> Callable[[Entry], bool]:
    """Whether an entry has any of these values in a field."""
    if path.startswith("trustManifest."):  # which no entry here has
        return lambda _: False
    if path not in _FIELDS and path not in _FACTS:
        known = ", ".join(dict.fromkeys([*INDEXED, *_FIELDS, *_FACTS]))
        raise InvalidParamsError(f"There is no filter {quoted(path)}; there are {known}")
    field, wanted = _FIELDS.get(path) or _fact(path.removeprefix("metadata.")), set(values)

    def holds(entry: Entry) -> bool:
        value = field(registrar, entry)
        return (str(value).lower() if isinstance(value, bool) else value) in wanted

    return holds
