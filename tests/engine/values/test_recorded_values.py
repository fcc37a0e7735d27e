"""A recorded value comes back equal and of the same type, in this process and in the next."""

import collections
import dataclasses
import enum
import functools
import ipaddress
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
import types
import uuid
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from datetime import time as clock
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion
from pydantic import BaseModel, Field, PrivateAttr, SecretBytes, SecretStr

from depute import File
from depute.engine.values.encoding import UnreadableError, convert, dump, load
from depute.net.guard import OutboundError
from depute.net.outbound import Outbound
from depute.protocol.errors import A2AError
from depute.protocol.model import Artifact, Message, Part, Role, Task, TaskStatus
from depute.protocol.states import TaskState

T = TypeVar("T")


def stored(value):
    dumped = dump(value)
    return msgspec.json.decode(msgspec.json.encode(dumped))


def replayed(value, *hints):
    return load(*stored(value), hints)


class Color(enum.Enum):
    RED = (1, 2)


class Level(enum.IntEnum):
    LOW = 1


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


class Name(str):
    def __new__(cls, first, last):
        return super().__new__(cls, f"{first} {last}")


class Rows(list):
    pass


class Dotted(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@dataclasses.dataclass(frozen=True, slots=True)
class Box(Generic[T]):
    content: T


@dataclasses.dataclass
class Cell(Generic[T]):
    content: T


@dataclasses.dataclass
class Cents:
    amount: int
    label: str = dataclasses.field(init=False)

    def __post_init__(self):
        self.amount *= 100
        self.label = f"{self.amount} cents"
        self.double = self.amount * 2


@attrs.frozen(cache_hash=True)
class Tagged:
    _amount: int = attrs.field(converter=lambda amount: amount * 100)


class Priced(msgspec.Struct, rename="camel", frozen=True, tag=True):
    unit_price: int
    note: str | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self):
        msgspec.structs.force_setattr(self, "unit_price", self.unit_price * 100)


class Payment(BaseModel, extra="allow"):
    amount: int = Field(alias="Amount")
    fee: int = Field(0, exclude=True)
    note: str = ""
    _seen: list = PrivateAttr(default_factory=list)

    @pydantic.field_validator("amount")
    @classmethod
    def in_cents(cls, amount):
        return amount * 100

    def model_post_init(self, context):
        self._seen.append(self.amount)

    @pydantic.computed_field
    @property
    def total(self) -> int:
        return self.amount + self.fee

    @functools.cached_property
    def reference(self):
        return uuid.uuid4()


class Page(BaseModel, Generic[T]):
    items: list[T]


class Contact(BaseModel):
    site: pydantic.HttpUrl
    database: pydantic.PostgresDsn
    size: pydantic.ByteSize
    at: datetime


@pydantic.dataclasses.dataclass
class Doubled:
    n: Annotated[int, pydantic.AfterValidator(lambda n: n * 2)]


COMPLETION = {
    "id": "1",
    "created": 1,
    "model": "m",
    "object": "chat.completion",
    "unknown": {"$": 1},
    "choices": [{"index": 0, "finish_reason": "new", "message": {"role": "assistant"}}],
}
MESSAGE = Message(message_id="m", role=Role.USER, parts=[Part(raw=b"\xff"), Part(data=None)])
VALUES = [
    *(2**64, float("inf"), float("nan"), (-0.0, 1.0), "a\ud800b", {"\udc00": 1}, 1 - 2j),
    *(b"text", b"\0\xff", bytearray(b"x"), (), {1, 2}, frozenset({(1, 2)}), range(1, 9, 2)),
    *({7: Decimal("12.50")}, {"b": (), "a": 1}, [{"$": "tuple", "v": []}, ()], {None: 1, (1,): 2}),
    *(collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1])),
    *(collections.Counter("aab"), collections.deque([1], 3), Fraction(1, 3), uuid.UUID(int=5)),
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    *(datetime(2026, 1, 1, tzinfo=UTC), date(1, 1, 1), timedelta(-1, 2, 3), time.gmtime(0)),
    clock(1, 2, 3, 4, timezone(timedelta(hours=2), "two")),
    *(Path("/a/b"), PureWindowsPath("c:/a"), ipaddress.ip_interface("10.0.0.1/8")),
    *(re.compile("a+", re.I), types.SimpleNamespace(a=(1,)), types.MappingProxyType({1: 2})),
    *(Color.RED, Level.LOW, Access.READ | Access.WRITE, Access(0), Access(9), TaskState.FAILED),
    *(
        Point(1, (2,)),
        Name("a", "b"),
        Rows([1]),
        Dotted(a=1),
        Box(1),
        Cell[int](1),
        Cents(5),
        Tagged(5),
    ),
    *(Priced(5), MESSAGE, Payment(Amount=5, fee=30, other=(1,)), Doubled(2)),
    Task(id="t", status=TaskStatus(state=TaskState.FAILED), history=[MESSAGE]),
    Artifact(artifact_id="a", parts=[Part(text="")]),
    Page[Payment](items=[Payment(Amount=1)]),
    Page[dict[str, Literal["a"] | None]](items=[{"k": "a"}]),
    Page[Annotated[int, Field(gt=0)]](items=[1]),
    pydantic.RootModel[list[int]]([1]),
    Contact(site="http://a.test", database="postgres://u@h/d", size="1kb", at="2026-01-01T00:00Z"),
    ChatCompletion.construct(**COMPLETION),
    *(SecretStr("s"), SecretBytes(b"\xff"), pydantic.Secret[date](date(2026, 1, 1))),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_equal_and_of_its_type(value):
    for back in (load(*dump(value), ()), replayed(value)):
        assert type(back) is type(value)
        assert repr(back) == repr(value)
        assert back == value or value != value


def test_plain_json_is_copied_as_it_is():
    value = {"$": [1, 1.0, None, True, "é"], "v": {}}
    dumped = dump(value)
    back = load(*dumped, ())
    assert dumped == (value, False, [])
    assert back == value
    assert len({id(each["$"]) for each in (value, dumped.json, back)}) == 3


def test_a_number_too_long_to_print_comes_back():
    assert replayed(-(10**9000)) == -(10**9000)


def test_numpy_scalars_keep_their_type():
    numpy = pytest.importorskip("numpy")
    values = [numpy.float64(1.5), numpy.float32(0.1), numpy.int64(3), numpy.bool_(True)]
    assert repr(replayed(values)) == repr(values)


def test_a_foreign_time_zone_comes_back_as_its_offset():
    class Foreign(tzinfo):
        def utcoffset(self, moment):
            return timedelta(hours=3)

        def tzname(self, moment):
            return "F"

    moment = datetime(2026, 1, 1, tzinfo=Foreign())
    assert replayed(moment).isoformat() == moment.isoformat()


HASHABLE = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.binary()),
    *(st.text(st.characters()), st.sampled_from(["$", "v", "\ud800"]), st.uuids(), st.dates()),
    *(st.decimals(allow_nan=False), st.fractions(), st.timedeltas(), st.sampled_from(Access)),
    st.datetimes(timezones=st.sampled_from([None, UTC, ZoneInfo("Asia/Tokyo")])),
)
NESTED = st.recursive(
    HASHABLE,
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner, inner), st.dictionaries(HASHABLE, inner)),
        *(st.builds(Box, inner), st.builds(Point, inner, inner), st.builds(Rows, st.lists(inner))),
        st.builds(lambda items: Page[Any](items=items), st.lists(inner)),
        st.frozensets(HASHABLE, max_size=1),
    ),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(NESTED)
def test_generated_values_come_back(value):
    back = replayed(value)
    assert back == value
    assert repr(back) == repr(value)


def test_a_model_keeps_what_its_output_form_would_lose():
    payment = Payment(Amount=5, fee=30, other=1)
    reference = payment.reference
    back = replayed(payment)
    assert (back.amount, back.fee, back.total, back.other) == (500, 30, 530, 1)
    assert (back.reference, back._seen) == (reference, [500])
    assert back.model_fields_set == {"amount", "fee", "other"}


def test_attributes_beside_the_fields_come_back():
    assert replayed(Cents(5)).double == 1000
    assert hash(replayed(Tagged(5))) == hash(Tagged(5))
    assert replayed(Dotted(a=1)).a == 1


def test_a_struct_is_rebuilt_without_its_subclass_hook():
    registered = []

    class Event(msgspec.Struct):
        def __init_subclass__(cls):
            registered.append(cls)

    class Paid(Event):
        amount: int

        def __post_init__(self):
            self.amount *= 100

    assert replayed(Paid(5), Paid).amount == 500
    assert registered == [Paid]


def test_secrets_stay_out_of_the_json():
    value = [SecretStr("hunter2"), SecretBytes(b"hunter3"), pydantic.Secret[list](["hunter4"])]
    json, typed, secrets = stored(value)
    assert "hunter" not in str(json)
    assert secrets[0] == "hunter2"
    with pytest.raises(UnreadableError, match="secret of a recorded SecretStr is missing"):
        load(json, typed, [], ())


def test_live_private_attributes_are_made_anew():
    class Pool:
        pass

    class Holder(BaseModel):
        amount: int
        _lock: Any = PrivateAttr()
        _pool: Any = PrivateAttr(default_factory=Pool)
        _client: Any = None

        def model_post_init(self, context):
            self.amount *= 100
            self._lock, self._client = threading.Lock(), Pool()

    back = replayed(Holder(amount=5), Holder)
    assert back.amount == 500
    assert back._lock.acquire(blocking=False)
    assert type(back._pool) is type(back._client) is Pool


def test_a_field_of_a_custom_type_comes_back_through_its_own_json_form():
    class Oid:
        def __init__(self, text):
            self.text = text

        def __eq__(self, other):
            return self.text == other.text

    class Document(BaseModel):
        id: Annotated[
            Oid, pydantic.PlainValidator(Oid), pydantic.PlainSerializer(lambda oid: oid.text)
        ]

    assert replayed(Document(id="a1"), Document) == Document(id="a1")


async def test_a_callers_url_never_comes_back_trusted():
    outbound = Outbound(["public"], 100)
    theirs = File.from_part(Part(url="http://127.0.0.1:9/a.txt"), outbound)
    for hints in ([outbound], []):
        back = replayed(theirs, *hints)
        assert back.is_guarded
        assert back.to_part() == theirs.to_part()
    with pytest.raises(OutboundError, match="allow-outbound"):
        await replayed(theirs, outbound).read()
    await outbound.close()
    assert not replayed(File.from_url("http://127.0.0.1:9/a.txt"), outbound).is_guarded
    assert await replayed(File(b"\xff", "a.bin")).read() == b"\xff"


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (object(), "The value is of type object"),
        (Page[Any](items=[1, 2, Box(threading.Lock())]), "`.items[2].content` is of type lock"),
        ({"a": {7: (print,)}}, "`['a'][7][0]` is of type builtin_function"),
        (collections.defaultdict(lambda: 1), "factory is not a built-in type"),
        (pydantic.Secret[dict]({"hunter2": object()}), "The value is a secret whose content"),
    ],
)
def test_what_cannot_come_back_is_an_error_that_names_the_field(value, problem):
    with pytest.raises(TypeError, match=re.escape(problem)):
        dump(value)


def test_cycles_and_endless_depth_are_errors():
    loop = []
    loop.append({"again": loop})
    with pytest.raises(TypeError, match=re.escape("`[0]['again']` contains itself")):
        dump(loop)
    for wrap, allowed in ((lambda inner: [inner], 250), (Box, 120)):
        assert replayed(functools.reduce(lambda inner, _: wrap(inner), range(allowed), 1))
        with pytest.raises(TypeError, match="too deep"):
            dump(functools.reduce(lambda inner, _: wrap(inner), range(5000), 1))


def test_a_record_cannot_name_a_class_to_call_or_a_module_to_import():
    for module, name in (("subprocess", "Popen"), ("this", "Anything")):
        for kind in ("record", "scalar", None):
            entry = {"module": module, "name": name, "kind": kind}
            with pytest.raises(UnreadableError, match="none is loaded"):
                load({"value": {"$": 0, "v": ["true"]}, "classes": [entry]}, True, [], ())
    assert "this" not in sys.modules


def run_of_a_skill():
    @dataclasses.dataclass
    class Local:
        n: int

    return Local, lambda: Local(1)


def test_the_first_load_gets_the_very_class_and_a_replay_its_own_runs():
    (first, step), (second, second_step), (newest, _) = (run_of_a_skill() for _ in range(3))
    assert type(load(*dump(step()), ())) is first
    assert type(replayed(step(), second_step)) is second
    assert type(replayed(step(), print, [second(2)])) is second
    assert type(replayed(step())) is newest


@pytest.fixture
def deploy(monkeypatch):
    def deploy(source, name="deployed"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        header = "import enum, attrs, msgspec, pydantic, dataclasses, typing\n"
        exec(header + source, vars(module))
        return module

    return deploy


@pytest.mark.parametrize(
    "head",
    [
        "@dataclasses.dataclass\nclass Order:",
        "@pydantic.dataclasses.dataclass\nclass Order:",
        "@attrs.define\nclass Order:",
        "class Order(msgspec.Struct):",
        "class Order(pydantic.BaseModel):",
        "class Order(typing.NamedTuple):",
    ],
)
def test_a_deploy_may_add_a_default_or_remove_a_field_but_not_rename_one(deploy, head):
    record = stored(deploy(f"{head} item: str; amount: int").Order(item="fig", amount=777))

    today = deploy(f"{head} item: str; amount: int; tip: int = 3")
    assert load(*record, ()) == today.Order(item="fig", amount=777, tip=3)
    today = deploy(f"{head} item: str")
    assert load(*record, ()) == today.Order(item="fig")
    deploy(f"{head} item: str; amount: int; tip: int")
    with pytest.raises(UnreadableError, match="Order now requires the field `tip`"):
        load(*record, ())
    today = deploy(f"{head} item: str; cents: int = 0")
    with pytest.raises(UnreadableError, match=r"Order .*`amount`.*`cents`") as raised:
        load(*record, ())
    assert "777" not in str(raised.value)
    assert load(*record, (), accept=True) == today.Order(item="fig", cents=0)


def test_an_enum_member_is_found_by_name(deploy):
    record = stored(deploy("Size = enum.Enum('Size', 'SMALL LARGE')").Size.LARGE)
    today = deploy("Size = enum.Enum('Size', 'SMALL MEDIUM LARGE')")
    assert load(*record, ()) is today.Size.LARGE
    deploy("Size = enum.Enum('Size', 'SMALL HUGE')")
    with pytest.raises(UnreadableError, match="Size no longer has the member `LARGE`"):
        load(*record, ())


@pytest.fixture
def python(tmp_path):
    """Runs a program in a process of its own, in which `save` and `restore` share one record."""
    (tmp_path / "kept.py").write_text(
        "import pathlib, msgspec\n"
        "from depute.engine.values.encoding import dump, load\n"
        "path = pathlib.Path('record.json')\n"
        "def save(value): path.write_bytes(msgspec.json.encode(dump(value)))\n"
        "def restore(*hints): return load(*msgspec.json.decode(path.read_bytes()), hints)\n"
    )

    def python(source, name="program"):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, f"{name}.py"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        return (done.stdout + done.stderr).strip()

    return python


def test_another_process_finds_local_generic_and_lazily_imported_classes(python, tmp_path):
    (tmp_path / "lazy.py").write_text("import enum\nclass Mode(enum.Enum): ON = 1")
    shop = """
        import collections, typing, pydantic, kept
        T = typing.TypeVar("T")
        class Item(pydantic.BaseModel):
            key: pydantic.SecretStr
        class Page(pydantic.BaseModel, typing.Generic[T]):
            items: list[T]
        def skill():
            class Local(pydantic.BaseModel):
                n: int
            def step():
                from lazy import Mode
                row = collections.namedtuple("Row", "a b")(1, 2)
                return Page[Item](items=[Item(key="k")]), Local(n=1), Mode.ON, row
            return step
        if __name__ == "__main__":
            kept.save(skill()())
    """
    assert python(shop, "shop") == ""
    replay = """
        import kept, shop
        step = shop.skill()
        back = kept.restore(step)
        print(back == step(), type(back[0]) is shop.Page[shop.Item], back[3])
    """
    assert python(replay) == "True True Row(a=1, b=2)"


def test_another_process_finds_a_moved_or_renamed_class_by_its_annotation(python, tmp_path):
    shape = "import dataclasses\n@dataclasses.dataclass\nclass {}: why: str\n".format
    (tmp_path / "old.py").write_text(shape("Refused"))
    (tmp_path / "new.py").write_text(shape("Refused") + shape("Declined") + shape("Paid"))
    assert python("import kept, old; kept.save([old.Refused('late')])") == ""
    replay = """
        import sys, kept, new
        def moved() -> "list[new.Paid | new.Refused]": ...
        def renamed() -> list[new.Declined]: ...
        print(kept.restore(moved), kept.restore(renamed), {"old", "pydantic"} & set(sys.modules))
        kept.restore(list[new.Paid | new.Declined])
    """
    output = python(replay)
    assert output.startswith("[Refused(why='late')] [Declined(why='late')] set()")
    assert "UnreadableError: The record needs the class Refused of the module old" in output


class Scaled(BaseModel):
    n: int

    @pydantic.model_validator(mode="after")
    def scale(self):
        self.n *= 100
        return self


class Receipt(BaseModel):
    payment: Payment
    scaled: Scaled
    on: date


@dataclasses.dataclass
class Slip:
    payment: Payment
    cents: Cents
    on: date


class Keyed(TypedDict):
    n: Annotated[int, msgspec.Meta(gt=0)]


def test_converting_leaves_alone_what_is_of_the_type():
    payments = [Payment(Amount=5), None]
    for into in (list[Payment | None], list, Any, Annotated[list[Any], Field(min_length=1)]):
        assert convert(payments, into) is payments


@pytest.mark.parametrize(
    ("value", "into", "expected"),
    [
        ({"Amount": 5}, Payment, Payment(Amount=5)),
        ((Payment(Amount=5), {"Amount": 6}), list[Payment], [Payment(Amount=n) for n in (5, 6)]),
        ({"7": "1.50"}, dict[int, Decimal], {7: Decimal("1.50")}),
        (1, float, 1.0),
        ([1, 2], tuple[int, int], (1, 2)),
        (Box(1), dict, {"content": 1}),
        ({"n": 1, "other": 2}, Keyed, {"n": 1}),
        ("A", Annotated[str, pydantic.StringConstraints(to_lower=True)], "a"),
    ],
)
def test_converting_twice_is_converting_once(value, into, expected):
    once = convert(value, into)
    assert repr(once) == repr(expected)
    assert convert(once, into) is once


def test_a_model_within_what_is_converted_is_not_validated_again():
    parts = {"payment": Payment(Amount=5), "scaled": Scaled(n=5), "cents": Cents(5)}
    receipt = convert(parts | {"on": "2026-01-02"}, Receipt)
    assert (receipt.payment.amount, receipt.scaled.n, receipt.on.day) == (500, 500, 2)
    slip = convert(parts | {"on": "2026-01-02"}, Slip)
    assert (slip.payment.amount, slip.cents.amount, slip.on.day) == (500, 500, 2)


def test_the_validators_of_a_bare_value_run_when_it_is_new():
    into = Annotated[int, pydantic.AfterValidator(lambda n: n * 100)]
    assert convert(convert(5, into, is_new=True), into) == 500


@pytest.mark.parametrize(
    ("value", "into"),
    [("x", int), (True, int), (-1, Annotated[int, msgspec.Meta(gt=0)]), ({"n": 0}, Keyed)],
)
def test_what_cannot_be_converted_is_an_error(value, into):
    with pytest.raises(A2AError):
        convert(value, into)
