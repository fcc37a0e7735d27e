"""Every constraint of AP2 v0.2, with its form on the wire and its evaluation."""

import calendar
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_DOWN, Decimal
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta

from depute.protocol.errors import SetupError, needs_extra, quoted
from depute.trust.ap2.errors import forbidden, unresolved
from depute.trust.ap2.model import (
    LARGEST,
    MAX_ITEMS,
    Amount,
    Checkout,
    Count,
    Currency,
    Instrument,
    Item,
    Merchant,
    Minor,
    Payment,
    Pisp,
    Record,
    is_same,
    written,
)

with needs_extra("ap2", "depute.trust.ap2"):
    import iso4217
    import networkx

# As months and days.
_GAPS = {
    "ON_DEMAND": (0, 0),
    "DAILY": (0, 1),
    "WEEKLY": (0, 7),
    "BIWEEKLY": (0, 14),
    "MONTHLY": (1, 0),
    "QUARTERLY": (3, 0),
    "ANNUALLY": (12, 0),
}
_MAX_CONSTRAINTS = 32


class Spent(Record, frozen=True):
    """What has been paid under one open mandate."""

    count: int = 0
    total: int = 0
    last: float | None = None


class Attempt(NamedTuple):
    """A payment, and what else its constraints are checked against."""

    payment: Payment
    open_checkouts: Sequence[str]
    spent: Spent
    now: float


# A field that is not known may be a limit.
class Constraint(Record, frozen=True, tag_field="type", forbid_unknown_fields=True):
    """One condition of an open mandate."""


class AllowedMerchants(Constraint, frozen=True, tag="checkout.allowed_merchants"):
    """The checkout is of one of these merchants."""

    allowed: Sequence[Merchant]

    def _check(self, checkout: Checkout) -> None:
        if not any(is_same(each, checkout.merchant) for each in self.allowed):
            raise forbidden(f"The merchant {quoted(checkout.merchant.id)} is not allowed.")


class Choice(Record, frozen=True, forbid_unknown_fields=True):
    """Exactly `quantity` items, each of which is one of `acceptable_items`."""

    id: str
    acceptable_items: Sequence[Item]
    quantity: Count


class LineItems(Constraint, frozen=True, tag="checkout.line_items"):
    """The checkout holds all of these choices, and nothing else."""

    items: Annotated[Sequence[Choice], Meta(min_length=1, max_length=MAX_ITEMS)]

    def _check(self, checkout: Checkout) -> None:
        cart: Counter[str] = Counter()
        for line in checkout.line_items:
            cart[line.item.id] += line.quantity
        graph: Any = networkx.DiGraph()
        for number, choice in enumerate(self.items):
            graph.add_edge("source", ("choice", number), capacity=choice.quantity)
            for name in cart.keys() & {item.id for item in choice.acceptable_items}:
                graph.add_edge(("choice", number), ("item", name))
        for name, quantity in cart.items():
            if ("item", name) not in graph:
                raise forbidden(f"The item {quoted(name)} is not among those allowed.")
            graph.add_edge(("item", name), "sink", capacity=quantity)
        wanted = sum(choice.quantity for choice in self.items)
        if not networkx.maximum_flow_value(graph, "source", "sink") == wanted == cart.total():
            raise forbidden("The checkout does not have the quantities that the mandate asks for.")


class AllowedPayees(Constraint, frozen=True, tag="payment.allowed_payees"):
    """Each payment goes to one of these merchants."""

    allowed: Sequence[Merchant]

    def _check(self, attempt: Attempt) -> None:
        if not any(is_same(each, attempt.payment.payee) for each in self.allowed):
            raise forbidden(f"The payee {quoted(attempt.payment.payee.id)} is not allowed.")


class AllowedInstruments(Constraint, frozen=True, tag="payment.allowed_payment_instruments"):
    """Each payment draws on one of these cards or accounts."""

    allowed: Sequence[Instrument]

    def _check(self, attempt: Attempt) -> None:
        used = attempt.payment.payment_instrument
        if (used.id, used.type) not in [(each.id, each.type) for each in self.allowed]:
            raise forbidden(f"The instrument {quoted(used.id)} is not allowed.")


class AllowedPisps(Constraint, frozen=True, tag="payment.allowed_pisps"):
    """Each payment is initiated by one of these providers."""

    allowed: Sequence[Pisp]

    def _check(self, attempt: Attempt) -> None:
        if attempt.payment.pisp not in self.allowed:
            raise forbidden("The payment names no PISP that is allowed.")


class AmountRange(Constraint, frozen=True, tag="payment.amount_range"):
    """Bounds each payment, in minor units."""

    max: Minor
    currency: Currency
    min: Minor = 0

    def _check(self, attempt: Attempt) -> None:
        if not self.min <= _amount_in(self.currency, attempt) <= self.max:
            amount = attempt.payment.payment_amount
            raise forbidden(f"{amount} is outside the range from {self.min} to {self.max}.")


class Budget(Constraint, frozen=True, tag="payment.budget"):
    """Bounds all payments together, in minor units."""

    max: Minor
    currency: Currency

    def _check(self, attempt: Attempt) -> None:
        left = self.max - attempt.spent.total
        if (amount := _amount_in(self.currency, attempt)) > left:
            raise forbidden(
                f"The mandate would be overspent: {amount} is asked for, and {left} is left of "
                f"its budget of {Amount(self.max, self.currency)}."
            )


class Recurrence(Constraint, frozen=True, tag="payment.agent_recurrence"):
    """Lets an open mandate pay more than once."""

    frequency: Literal[
        "ON_DEMAND", "DAILY", "WEEKLY", "BIWEEKLY", "MONTHLY", "QUARTERLY", "ANNUALLY"
    ]
    max_occurrences: Count | None = None

    def _check(self, attempt: Attempt) -> None:
        spent = attempt.spent
        if self.max_occurrences is not None and spent.count >= self.max_occurrences:
            raise forbidden(f"The mandate has made all of its {self.max_occurrences} payments.")
        if spent.last is not None and self.frequency != "ON_DEMAND":
            due = _later(datetime.fromtimestamp(spent.last, UTC), *_GAPS[self.frequency])
            if attempt.now < due.timestamp():
                raise forbidden(
                    f"The mandate pays {self.frequency}, so not again before {due:%FT%TZ}."
                )


class ExecutionDate(Constraint, frozen=True, tag="payment.execution_date"):
    """ISO 8601 times or whole days, in UTC unless they say otherwise."""

    not_before: str | None = None
    not_after: str | None = None

    def __post_init__(self) -> None:
        for each in [each for each in (self.not_before, self.not_after) if each is not None]:
            try:
                span(each)
            except (ValueError, TypeError):
                raise SetupError(f"{quoted(each)} is no ISO 8601 text, as 2027-01-31 is.") from None

    def _check(self, attempt: Attempt) -> None:
        # A date in the past means now, or backdating would open a window that has closed.
        asked = attempt.payment.execution_date
        when = max(attempt.now, span(asked)[0]) if asked else attempt.now
        if self.not_before and when < span(self.not_before)[0]:
            raise forbidden(f"The payment may not be made before {quoted(self.not_before)}.")
        if self.not_after and when > span(self.not_after)[1]:
            raise forbidden(f"The payment may not be made after {quoted(self.not_after)}.")


class Reference(Constraint, frozen=True, tag="payment.reference"):
    conditional_transaction_id: str

    def _check(self, attempt: Attempt) -> None:
        if self.conditional_transaction_id not in attempt.open_checkouts:
            raise forbidden("The payment mandate belongs to another open checkout mandate.")


OnCheckout = AllowedMerchants | LineItems
OnPayment = (
    AllowedPayees
    | AllowedInstruments
    | AllowedPisps
    | AmountRange
    | Budget
    | Recurrence
    | ExecutionDate
    | Reference
)
# With the one that AP2's schema requires.
_KINDS = {"checkout": (OnCheckout, LineItems), "payment": (OnPayment, Reference)}


def constraints_in(content: dict[str, Any], kind: str) -> list[Any]:
    """Those of an open mandate. One that is not understood refuses it."""
    union, required = _KINDS[kind]
    known = {each.__struct_config__.tag: each for each in get_args(union)}
    listed = content.get("constraints")
    if not (isinstance(listed, list) and len(listed) <= _MAX_CONSTRAINTS):
        raise unresolved(f"An open mandate has a list of at most {_MAX_CONSTRAINTS} constraints.")
    found = []
    for each in listed:
        name = str(each.get("type") if isinstance(each, dict) else None)
        if name not in known:
            raise unresolved(f"The {kind} mandate has the unknown constraint {quoted(name)}.")
        try:
            found.append(
                msgspec.convert(_minor(each) if known[name] is Budget else each, known[name])
            )
        except (ValueError, SetupError) as error:
            raise unresolved(f"The constraint {name} is malformed: {quoted(error, 200)}.") from None
    if not any(isinstance(each, required) for each in found):
        raise unresolved(f"The open {kind} mandate has no {required.__struct_config__.tag}.")
    return found


def enforce(constraint: Any, subject: Checkout | Attempt) -> None:
    """Raise `MandateError` unless a checkout or a payment meets one of `constraints_in`."""
    constraint._check(subject)


def on_wire(constraint: Constraint) -> dict[str, Any]:
    fields = written(constraint)
    if isinstance(constraint, Budget):
        try:
            fields["max"] = Decimal(f"{constraint.max}e-{_exponent(constraint.currency)}")
        except ValueError as error:
            raise SetupError(f"This Budget is not valid: {error}.") from None
    return fields


def span(text: str) -> tuple[float, float]:
    """The first and the last moment that a time or a day stands for. Raises `ValueError`."""
    moment = datetime.fromisoformat(text)
    first = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        date.fromisoformat(text)
    except ValueError:
        return first, first
    return first, first + 86399.999


def _minor(budget: dict[str, Any]) -> dict[str, Any]:
    """Alone among AP2's amounts, a budget is written in major units."""
    major, places = budget.get("max"), _exponent(budget.get("currency"))
    if not (isinstance(major, int | Decimal) and major is not True and 0 <= major <= LARGEST):
        raise ValueError("its `max` is not an amount")
    rounded = Decimal(major).quantize(Decimal(1).scaleb(-places), ROUND_DOWN)
    return budget | {"max": int(rounded.scaleb(places))}


def _exponent(currency: Any) -> int:
    if (places := iso4217.Currency(str(currency)).exponent) is None:
        raise ValueError("ISO 4217 gives its currency no minor unit")
    return places


def _amount_in(currency: str, attempt: Attempt) -> int:
    amount = attempt.payment.payment_amount
    if amount.currency != currency:
        raise forbidden(f"The mandate allows {currency}, and not {amount.currency}.")
    return amount.amount


def _later(moment: datetime, months: int, days: int) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    day = min(moment.day, calendar.monthrange(year, month + 1)[1])
    return moment.replace(year=year, month=month + 1, day=day) + timedelta(days=days)
