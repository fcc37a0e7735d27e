"""A replay gets a task's input as it was first parsed, or a reason why it cannot."""

import sys
import types
import uuid
from datetime import date
from typing import Annotated, Any

import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from depute import File
from depute.engine.values.encoding import Dumped, UnreadableError
from depute.engine.values.input import record_input, restore_input
from depute.net.outbound import Outbound
from depute.protocol.model import Message, Part, Role
from depute.skills.skill import Skill

OUTBOUND = Outbound([], 100)


def message_of(content, *parts):
    first = Part(text=content) if isinstance(content, str) else Part(data=content)
    return Message(message_id="m", role=Role.USER, parts=[first, *parts])


def first_run(fn, message):
    skill = Skill(fn)
    arguments = skill.arguments(message, OUTBOUND)
    recorded = record_input(skill, arguments)
    return arguments, recorded and Dumped(*msgspec.json.decode(msgspec.json.encode(recorded)))


@pytest.fixture
def redeployed(monkeypatch):
    """The arguments that a task gets when the code changes between its runs."""

    def deploy(source):
        module = types.ModuleType("deployed")
        monkeypatch.setitem(sys.modules, "deployed", module)
        exec(f"from pydantic import *\nfrom typing import *\n{source}: ...", vars(module))
        return module.pay

    def redeployed(before, after, content, **options):
        message = message_of(content)
        _, recorded = first_run(deploy(before), message)
        return restore_input(Skill(deploy(after)), recorded, message, OUTBOUND, **options)

    return redeployed


def test_text_files_and_the_message_need_no_record():
    def echo(text: str, message: Message): ...
    def scan(file: File): ...

    message = message_of("hi", Part(raw=b"x"))
    assert first_run(echo, message)[1] is None
    assert first_run(scan, message)[1] is None
    assert restore_input(Skill(echo), None, message, OUTBOUND) == {"text": "hi", "message": message}


def test_no_default_factory_or_validator_runs_again():
    today = [date(2026, 1, 1)]

    def in_the_future(day):
        assert day > today[0]
        return day

    class Booking(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        day: Annotated[date, AfterValidator(in_the_future)]
        later: pydantic.FutureDate = date(9999, 1, 1)
        guests: Annotated[str, AfterValidator(str.split)]
        card: SecretStr
        note: str = None

    def book(booking: Booking, pin: SecretStr, scan: File): ...

    booking = {"day": "2026-01-02", "guests": "a b", "card": "hunter2"}
    message = message_of({"booking": booking, "pin": "hunter3"}, Part(url="http://127.0.0.1/a"))
    arguments, recorded = first_run(book, message)
    today[0] = date(2027, 1, 1)
    restored = restore_input(Skill(book), recorded, message, OUTBOUND)
    assert restored.pop("scan").is_guarded
    assert restored == {"booking": arguments["booking"], "pin": SecretStr("hunter3")}
    assert "hunter" not in str(recorded.json)


def test_only_a_parameter_that_cannot_be_dumped_is_read_again():
    class Handle:
        pass

    def open_it(
        handle: Annotated[Any, AfterValidator(lambda name: Handle())],
        id: Annotated[str, AfterValidator(lambda text: text + uuid.uuid4().hex)],
    ): ...

    message = message_of({"handle": "h", "id": "i"})
    arguments, recorded = first_run(open_it, message)
    restored = restore_input(Skill(open_it), recorded, message, OUTBOUND)
    assert (type(restored["handle"]), restored["id"]) == (Handle, arguments["id"])


def order(fields, name="Order"):
    return f"class {name}(BaseModel): {fields}\ndef pay(order: {name})"


ORDER = order("amount: int")
TWO = "def pay(amount: int, to: str = 'me')"
SENT = {"amount": 777}


@pytest.mark.parametrize(
    ("before", "after", "content", "expected"),
    [
        ("def pay(text: str)", "def pay(note: str)", "hi", "{'note': 'hi'}"),
        ("def pay(text: str)", "def pay(text: str, n: int = 1)", "hi", "{'text': 'hi'}"),
        ("def pay(n: int)", "def pay(count: int)", "5", "{'count': 5}"),
        (ORDER, ORDER.replace("order:", "it:"), SENT, "{'it': Order(amount=777)}"),
        (ORDER, order("amount: float; n: int = 1"), SENT, "{'order': Order(amount=777, n=1)}"),
        (TWO, "def pay(amount: int)", SENT, "{'amount': 777}"),
        (TWO, TWO.replace("me", "you"), SENT, "{'amount': 777, 'to': 'me'}"),
        (TWO, TWO[:-1] + ", *, n: int | None)", SENT, "{'amount': 777, 'to': 'me', 'n': None}"),
    ],
)
def test_a_harmless_deploy_keeps_the_input(redeployed, before, after, content, expected):
    assert repr(redeployed(before, after, content)) == expected


@pytest.mark.parametrize(
    ("before", "after", "content", "named"),
    [
        (ORDER, order("cents: int = 0"), SENT, "`amount`.*`cents`"),
        (ORDER, order("amount: int; to: str"), SENT, "requires the field `to`"),
        (ORDER, order("amount: str"), SENT, "type of `order.amount`"),
        (TWO, "def pay(cents: int = 0, to: str = '')", SENT, "`amount`.*`cents`"),
        (TWO, "def pay(amount: int, to: str, why: str)", SENT, "requires the parameter `why`"),
        (TWO, "def pay(amount: list[int], to: str)", SENT, "type of `amount`"),
        ("def pay(amount: int)", "def pay(cents: int = 0)", SENT, "`amount`.*`cents`"),
        ("def pay(text: str)", "def pay(size: Literal['s', 'm'])", "777", "`size`"),
        ("def pay(text: str)", order("n: dict[str, int]"), '{"n": {"777": "x"}}', "`n`"),
    ],
)
def test_a_deploy_that_changes_the_input_is_named_without_its_values(
    redeployed, before, after, content, named
):
    with pytest.raises(UnreadableError, match=named) as raised:
        redeployed(before, after, content)
    assert "777" not in str(raised.value)


def test_accepting_keeps_what_still_has_a_place(redeployed):
    before, sent = order("amount: int; to: str"), {"amount": 777, "to": "me"}
    kept = redeployed(before, order("cents: int = 0; to: str"), sent, accept=True)
    assert repr(kept) == "{'order': Order(cents=0, to='me')}"
    kept = redeployed(TWO, "def pay(cents: int = 0, to: str = '')", SENT, accept=True)
    assert kept == {"to": "me"}
    with pytest.raises(UnreadableError, match="requires the field `cents`"):
        redeployed(before, order("cents: int; to: str"), sent, accept=True)
