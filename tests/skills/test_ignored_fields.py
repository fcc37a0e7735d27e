"""A field that nothing would read does not pass in silence where it may decide what is done."""

from dataclasses import dataclass

import pytest

from depute import InvalidParamsError
from depute.skills.unknown_fields import refuse_undescribed
from depute.testing import connect
from tests.support.skills import agent_of


@dataclass
class Cancellation:
    order: int
    reason: str = ""


async def cancel(cancellation: Cancellation):
    return "cancelled"


async def change_address(order: int, address: str):
    return "changed"


@pytest.mark.parametrize("skills", [(cancel, change_address), (change_address, cancel)])
async def test_a_record_is_not_chosen_because_it_ignores_a_field(skills):
    sent = {"order": 7, "new_address": "Elm St"}
    async with connect(agent_of(*skills)) as remote:
        with pytest.raises(InvalidParamsError):
            await remote.send(sent)
        assert (await remote.send(sent, skill="cancel")).text == "cancelled"
        assert (await remote.send({"order": 7, "reason": "late", "trace": 1})).text == "cancelled"


@dataclass
class Shipment:
    price: float = 0


async def test_a_field_is_no_misspelling_of_one_that_is_given_or_that_it_cannot_fill():
    async def ship(shipment: Shipment):
        return shipment.price

    async def quote(price: float, count: int = 1): ...

    async with connect(agent_of(ship, quote)) as remote:
        assert (await remote.send({"price": 2, "prime": 1}, skill="ship")).data == 2
        assert (await remote.send({"prime": True}, skill="ship")).data == 0
        with pytest.raises(InvalidParamsError, match="did you mean price"):
            await remote.send({"prise": 2}, skill="ship")
        with pytest.raises(InvalidParamsError, match="the fields are price, count"):
            await remote.send({"price": 2, "prime": True}, skill="quote")


LINE = {"type": "object", "properties": {"sku": {}}}
ORDER = {
    "type": "object",
    "properties": {"lines": {"items": {"$ref": "#/$defs/Line"}}, "labels": {"type": "object"}},
    "patternProperties": {"^x-": {}},
    "$defs": {"Line": LINE},
}


def test_a_schema_must_expressly_allow_a_field_that_it_does_not_list():
    refuse_undescribed({"lines": [{"sku": "a"}], "labels": {"any": 1}, "x-trace": 1}, ORDER)
    refuse_undescribed({"more": 1}, LINE | {"additionalProperties": True})
    with pytest.raises(InvalidParamsError, match=r"lines\[1\]\.gift"):
        refuse_undescribed({"lines": [{}, {"gift": True}]}, ORDER)
    with pytest.raises(InvalidParamsError, match="takes none"):
        refuse_undescribed({"simulate": True}, {"type": "object"})
