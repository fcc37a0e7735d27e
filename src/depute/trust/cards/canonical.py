"""The canonical forms of a card that a signature may be over (specification 8.4.1).

The specification, the official SDKs and signers of 0.3 cards each make other bytes of one card.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import rfc8785

from depute.protocol import protojson
from depute.protocol.card import AgentCard
from depute.protocol.card_reader import read_card
from depute.protocol.errors import InvalidCardError, InvalidParamsError

SPECIFICATION, SDK, RAW = "specification", "SDK", "raw"


class Form(NamedTuple):
    name: str
    payload: bytes

    def card(self) -> AgentCard | None:
        """The card that these bytes alone make, if they make one."""
        try:
            return read_card(self.payload)[0]
        except InvalidCardError:
            return None


def plain(card: bytes | AgentCard | Mapping[str, Any]) -> dict[str, Any]:
    """A card's document as plain values. Raises `InvalidCardError` for what is no card."""
    if not isinstance(card, bytes):
        card = protojson.encode(card if isinstance(card, AgentCard) else dict(card))
    read_card(card)
    document: dict[str, Any] = json.loads(card)
    return document


def forms(document: Mapping[str, Any]) -> list[Form]:
    """Each distinct form, those that cover most first."""
    unsigned = {name: value for name, value in document.items() if name != "signatures"}
    strict, converted = _strictly(unsigned), None
    if "supportedInterfaces" not in unsigned:  # It may have been signed in the shape of 1.0.
        converted = msgspec.to_builtins(read_card(unsigned)[0])
    candidates = [
        (SPECIFICATION, strict),
        (RAW, unsigned),
        (SPECIFICATION, converted),
        (SDK, _without_empties(strict)),
        (SDK, _without_empties(converted)),
    ]
    distinct: dict[bytes, str] = {}
    for name, value in candidates:
        if value:
            distinct.setdefault(_canonical(value), name)
    return [Form(name, payload) for payload, name in distinct.items()]


def forms_to_sign(document: Mapping[str, Any]) -> list[Form]:
    """The form that covers all that is read of a card, then the SDKs' if that is another."""
    every = forms(document)
    whole = next((each for each in every if each.name == RAW), every[0])
    if every[0].card() == whole.card():
        whole = every[0]
    for_sdks = _without_empties(json.loads(every[0].payload))
    if "supportedInterfaces" not in for_sdks or _canonical(for_sdks) == whole.payload:
        return [whole]
    return [whole, Form(SDK, _canonical(for_sdks))]


def uncovered(value: Any, covered: Any, path: str = "") -> Iterator[str]:
    """The places in a document that a form of it leaves out."""
    if isinstance(value, dict) and isinstance(covered, dict):
        for name, item in value.items():
            place = f"{path}.{name}" if path else name
            if name in covered:
                yield from uncovered(item, covered[name], place)
            elif item and place != "signatures":
                yield place
    elif isinstance(value, list) and isinstance(covered, list):
        if len(value) != len(covered):
            yield path
            return
        for index, pair in enumerate(zip(value, covered, strict=True)):
            yield from uncovered(*pair, f"{path}[{index}]")


def _strictly(document: dict[str, Any]) -> Any:
    """The fields of 1.0 alone. The model writes them by the rules of presence in 8.4.1."""
    try:
        return msgspec.to_builtins(protojson.convert({"capabilities": {}} | document, AgentCard))
    except InvalidParamsError:
        return None


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        pairs = ((name, _without_empties(item)) for name, item in value.items())
        return {name: item for name, item in pairs if item is not None} or None
    if isinstance(value, list):
        return [item for item in map(_without_empties, value) if item is not None] or None
    return None if value == "" else value


def _canonical(value: Any) -> bytes:
    try:
        # RFC 8785 knows only doubles, and so does a protobuf Struct.
        return rfc8785.dumps(json.loads(protojson.encode(value), parse_int=float))
    except rfc8785.CanonicalizationError:
        raise InvalidCardError("The card holds a number that is too large to sign.") from None
