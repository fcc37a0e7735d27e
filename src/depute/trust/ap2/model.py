"""What mandates speak of, under the names of AP2's schemas. Money is a whole number."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self, TypeVar

import msgspec
from msgspec import Meta, Struct

from depute.protocol.durations import Duration, seconds
from depute.protocol.errors import SetupError, quoted
from depute.trust.ap2.errors import unsound

T = TypeVar("T")

# As far as every JSON reader is exact.
LARGEST = 2**53 - 1
MAX_ITEMS = 200
Minor = Annotated[int, Meta(ge=0, le=LARGEST)]
Count = Annotated[int, Meta(ge=1, le=LARGEST)]
Currency = Annotated[str, Meta(pattern=r"^[A-Z]{3}\Z")]
Name = Annotated[str, Meta(min_length=1)]


class Record(Struct, frozen=True, omit_defaults=True):
    """Leaves out what is not set, since AP2's schemas admit no null."""


class Amount(Record, frozen=True):
    """In the currency's minor unit: `Amount(1999, "EUR")` is 19.99 euros."""

    amount: Minor
    currency: Currency

    def __str__(self) -> str:
        return f"{self.amount} minor units of {self.currency}"


class Merchant(Record, frozen=True):
    """A seller, or the payee of a payment."""

    id: Name
    name: str
    website: str | None = None


class Instrument(Record, frozen=True):
    """Names a card or an account. It is not the secret that draws on it."""

    id: Name
    type: str
    description: str | None = None


class Pisp(Record, frozen=True):
    """A payment initiation service provider."""

    legal_name: str
    brand_name: str
    domain_name: str


class Item(Record, frozen=True):
    """A product. In a checkout it has a `price` for one, in minor units."""

    id: Name
    title: str
    price: Minor | None = None


class Total(Record, frozen=True):
    type: str
    amount: int


class Line(Record, frozen=True):
    id: str
    item: Item
    quantity: Count
    totals: tuple[Total, ...]


class Checkout(Record, frozen=True):
    """The fields of a UCP checkout that mandates depend on."""

    id: Name
    merchant: Merchant
    line_items: Annotated[tuple[Line, ...], Meta(min_length=1, max_length=MAX_ITEMS)]
    currency: Currency
    totals: tuple[Total, ...]
    status: str
    links: tuple[dict[str, Any], ...]
    expires_at: datetime | None = None

    def __post_init__(self) -> None:
        totals = [each.amount for each in self.totals if each.type == "total"]
        if len(totals) != 1 or not 0 <= totals[0] <= LARGEST:
            raise ValueError("a checkout has exactly one `total`, which is not negative")

    @classmethod
    def of(
        cls,
        id: str,
        merchant: Merchant,
        items: Mapping[Item, int],
        currency: str,
        *,
        extras: Mapping[str, int] | None = None,
        expires_in: Duration = 3600,
    ) -> Self:
        """Adds up items by quantity, and `extras` such as `tax` or a negative `discount`."""
        lines = []
        for number, (item, quantity) in enumerate(items.items(), 1):
            if item.price is None:
                raise SetupError(f"The item {quoted(item.id)} needs a price, in minor units.")
            lines.append(Line(str(number), item, quantity, _totals(item.price * quantity, {})))
        totals = _totals(sum(line.totals[0].amount for line in lines), extras or {})
        lifetime = timedelta(seconds=seconds(expires_in, "`expires_in`"))
        ends = datetime.now(UTC).replace(microsecond=0) + lifetime
        try:
            made = cls(id, merchant, tuple(lines), currency, totals, "ready_for_complete", (), ends)
        except ValueError as error:
            raise SetupError(f"This checkout cannot be made: {error}.") from None
        written(made)
        return made

    @property
    def total(self) -> Amount:
        return Amount(next(t.amount for t in self.totals if t.type == "total"), self.currency)


class Payment(Record, frozen=True):
    """What a closed payment mandate says. With an `execution_date`, it is not due before that."""

    transaction_id: Name
    payee: Merchant
    payment_amount: Amount
    payment_instrument: Instrument
    pisp: Pisp | None = None
    execution_date: str | None = None
    risk_data: dict[str, Any] | None = None


class Bill(Record, frozen=True):
    """What a merchant tells its processor of an order. It names no item."""

    transaction_id: Name
    payee: Merchant
    amount: Amount
    # The hashes by which a payment mandate may name the order's open checkout mandates.
    open_checkouts: tuple[str, ...] = ()
    # The hash of the checkout's id, which all offers for one cart share.
    cart: str | None = None


class Order(Record, frozen=True):
    """A checkout that a mandate approves."""

    checkout: Checkout
    bill: Bill


class Mandates(Record, frozen=True):
    """A checkout mandate and its payment mandate, as tokens."""

    checkout: str
    payment: str


def is_same(allowed: Merchant, merchant: Merchant) -> bool:
    websites = {allowed.website, merchant.website} - {None}
    return allowed.id == merchant.id and len(websites) < 2


def read(value: Any, kind: type[T], what: str) -> T:
    """Part of a token, as a record."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise unsound(f"The {what} is malformed: {quoted(error, 200)}.") from None


def written(record: Struct) -> dict[str, Any]:
    """A record as JSON. Its constructor checks no type, so this is where a float is stopped."""
    try:
        fields: dict[str, Any] = msgspec.to_builtins(record)
        msgspec.convert(fields, type(record))
    except (msgspec.ValidationError, TypeError) as error:
        hint = " Money is a whole number of minor units." if "`int" in str(error) else ""
        raise SetupError(f"This {type(record).__name__} is not valid: {error}.{hint}") from None
    return fields


def _totals(subtotal: int, extras: Mapping[str, int]) -> tuple[Total, ...]:
    total = subtotal + sum(extras.values())
    return tuple(
        Total(*each) for each in [("subtotal", subtotal), *extras.items(), ("total", total)]
    )
