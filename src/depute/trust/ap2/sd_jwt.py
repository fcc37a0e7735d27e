"""Selective disclosure (RFC 9901), noting whatever a holder has withheld.

The `sd-jwt` package drops a withheld value without a trace, and that may be a constraint.
"""

import re
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

from depute.trust.ap2.errors import unsound
from depute.trust.ap2.jwts import HASHES, decoded, digest, encoded, read_jwt
from depute.trust.jws import CompactJws

_MAX_DEPTH = 32
_DISCLOSURE = re.compile(r"[\w-]+", re.ASCII)
# The names of the objects that lead to a place. A withheld property's path ends in `_sd`.
Path = tuple[str, ...]


class SdJwt(NamedTuple):
    jwt: CompactJws
    disclosures: tuple[str, ...]
    algorithm: str
    # With the disclosures put in their places.
    claims: dict[str, Any]
    withheld: frozenset[Path]

    @classmethod
    def read(cls, text: str, what: str) -> "SdJwt":
        first, *disclosures = text.removesuffix("~").split("~")
        jwt = read_jwt(first, what)
        algorithm = jwt.claims.get("_sd_alg", "sha-256")
        if not (isinstance(algorithm, str) and algorithm in HASHES):
            raise unsound(f"The {what} has an `_sd_alg` that is not one of {', '.join(HASHES)}.")
        try:
            reader = _Reader(disclosures, algorithm)
            claims = reader.value(jwt.claims, (), 0)
            if reader.unused:
                raise ValueError("one was changed or added")
        except ValueError as error:
            raise unsound(f"The {what}'s disclosures are not valid: {error}.") from None
        return cls(jwt, tuple(disclosures), algorithm, claims, frozenset(reader.withheld))

    @property
    def text(self) -> str:
        return "~".join([self.jwt.text, *self.disclosures, ""])

    def without(self, is_needless: Callable[[Any], bool]) -> "SdJwt":
        """The same token, less the array elements that are needless."""
        pairs = [(each, decoded(each)) for each in self.disclosures]
        kept = [each for each, parts in pairs if not (len(parts) == 2 and is_needless(parts[1]))]
        return SdJwt.read("~".join([self.jwt.text, *kept, ""]), "mandate")


def conceal(disclosures: list[str], *name_and_value: Any) -> str:
    """Add the disclosure of a property or an element, and give the digest that stands for it."""
    disclosures.append(encoded([secrets.token_urlsafe(16), *name_and_value]))
    return digest(disclosures[-1])


class _Reader:
    """RFC 9901, 7.1, steps 3 to 5. Raises `ValueError`."""

    def __init__(self, disclosures: list[str], algorithm: str) -> None:
        self.unused = {digest(each, algorithm): each for each in disclosures}
        self.withheld: set[Path] = set()
        self._seen: set[str] = set()
        if len(self.unused) < len(disclosures) or not all(map(_DISCLOSURE.fullmatch, disclosures)):
            raise ValueError("one is repeated, or is not base64url")

    def value(self, value: Any, path: Path, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("the claims are nested too deeply")
        if isinstance(value, list):
            shown = [element for each in value for element in self._element(each, path)]
            return [self.value(each, path, depth + 1) for each in shown]
        if isinstance(value, dict):
            fields = self._properties(value, path)
            return {k: self.value(v, (*path, k), depth + 1) for k, v in fields.items()}
        return value

    def _element(self, element: Any, path: Path) -> list[Any]:
        is_digest = isinstance(element, dict) and element.keys() == {"..."}
        return self._take(element["..."], 1, path) if is_digest else [element]

    def _properties(self, value: dict[str, Any], path: Path) -> dict[str, Any]:
        fields = dict(value)
        if not isinstance(digests := fields.pop("_sd", []), list):
            raise ValueError("`_sd` is not an array")
        for each in digests:
            if found := self._take(each, 2, (*path, "_sd")):
                name, disclosed = found
                if not isinstance(name, str) or name in fields or name in ("_sd", "..."):
                    raise ValueError("one has a name that is taken")
                fields[name] = disclosed
        return fields

    def _take(self, named: Any, length: int, path: Path) -> list[Any]:
        if not isinstance(named, str) or named in self._seen:
            raise ValueError("a digest is repeated, or is no string")
        self._seen.add(named)
        if named not in self.unused:
            self.withheld.add(path)
            return []
        try:
            parts = decoded(self.unused.pop(named))
        except ValueError:
            parts = None
        if not (isinstance(parts, list) and len(parts) == length + 1):
            raise ValueError("one is not an array of the right length")
        return parts[1:]
