"""What an `aps.txt` may say. Readers pass over the rest, so a mistake must not get signed."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from depute.protocol.errors import quoted

_PERMISSION = ("permitted", "prohibited", "compensation_required", "attribution_required")
_USES = ("inference", "training", "redistribution", "derivative", "caching")
# A shape is `str`, a tuple of the values allowed, a list of one shape, or a dict of them by key.
# Its key `str` stands for any key.
_TERMS = {
    **dict.fromkeys(_USES, _PERMISSION),
    "custom": {str: _PERMISSION},
    "license_url": str,
    "version": str,
}
_ON_REVOCATION = {
    "cached_copy": ("delete", "retain_with_notice", "no_obligation"),
    "rag_chunk": ("delete", "quarantine", "no_obligation"),
    "embedding": ("quarantine", "flag_for_review", "no_obligation"),
    "fine_tune": ("no_future_use", "retraining_required", "no_obligation"),
    "synthetic": ("compensation_only", "delete", "no_obligation"),
}
_DECLARATION = {
    **dict.fromkeys(("@context", "publisher_did", "generated_at", "signature"), str),
    **dict.fromkeys(("domain", "publisher_name", "revocation_endpoint", "mcp_endpoint"), str),
    "@type": ("ApsTxt",),
    "default_terms": _TERMS,
    "default_revocation_policy": _ON_REVOCATION,
    "path_overrides": [
        {"pattern": str, "terms": _TERMS, "revocation_policy": _ON_REVOCATION, "user_agent": str}
    ],
}
_REQUIRED = ("domain", "publisher_name", "default_terms", "pattern", "terms")
_HOST = re.compile(r"([\w-]+(\.[\w-]+)*|\[?[0-9a-fA-F:]+\]?)(:\d+)?")


def check_declaration(document: Mapping[str, Any]) -> None:
    """Raises `ValueError` with a clause that names the place."""
    _check(document, _DECLARATION, "")
    if not _HOST.fullmatch(domain := document["domain"]):
        raise ValueError(f"`domain` is a host such as acme.example, not {quoted(domain)}")
    for number, override in enumerate(document.get("path_overrides", ())):
        first, *rest = (pattern := override["pattern"]).split("/")
        has_partial_star = any("*" in each and each not in ("*", "**") for each in rest)
        if first not in ("", "*", "**") or has_partial_star or re.search(r"^$|^\s|\s$", pattern):
            raise ValueError(
                f"`path_overrides[{number}].pattern`, {quoted(pattern)}, would fit no path: begin "
                "it with /, and let * or ** stand for whole segments"
            )


def _check(value: Any, shape: Any, place: str) -> None:
    if isinstance(shape, dict):
        _check_object(value, shape, place)
    elif isinstance(shape, list):
        if not isinstance(value, list | tuple):
            raise ValueError(f"`{place}` must be a list")
        for number, each in enumerate(value):
            _check(each, shape[0], f"{place}[{number}]")
    elif not isinstance(value, str):
        raise ValueError(f"`{place}` must be a text, in quotes")
    elif shape is not str and value not in shape:
        raise ValueError(f"`{place}` is {quoted(value)}. The values are {', '.join(shape)}")


def _check_object(value: Any, shape: dict[Any, Any], place: str) -> None:
    where = f"`{place}`" if place else "it"
    if not isinstance(value, Mapping):
        raise ValueError(f"{where} must be an object")
    for name, each in value.items():
        if str not in shape and name not in shape:
            shown = quoted(name)[1:-1]
            raise ValueError(f"{where} has the unknown field `{shown}`; {_hint(str(name), shape)}")
        _check(each, shape.get(name) or shape[str], f"{place}.{name}".lstrip("."))
    if missing := [name for name in _REQUIRED if name in shape and name not in value]:
        raise ValueError(f"{where} lacks `{missing[0]}`")


def _hint(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"the nearest is `{close[0]}`"
    return f"the fields are {', '.join(known)}"
