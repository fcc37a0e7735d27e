"""Input that could be dropped or misread is refused, and goes to the skill that it is meant for."""

import functools
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, NotRequired, TypedDict

import msgspec
import pydantic
import pytest
from fastapi import Cookie, Depends, Header, Query, Security
from pydantic.alias_generators import to_camel

from depute import (
    Agent,
    Client,
    Context,
    File,
    InvalidParamsError,
    Message,
    Part,
    SetupError,
    TaskState,
)
from depute.auth import Bearer, Caller
from depute.registry import router
from depute.testing import connect
from tests.support.skills import agent_of, file_part, output, refusal


def data(**fields):
    return [{"data": fields}]


# Routing


@dataclass
class Cancellation:
    order: int
    dry_run: bool = False


async def cancel_order(order: int, notify: bool = True):
    return "cancelled"


async def cancel_by_record(cancellation: Cancellation):
    return "cancelled"


async def cancel_lone(order: int):
    return "cancelled"


async def cancel_all(ctx: Context):
    return "cancelled"


async def change_address(order: int, address: str):
    return "changed"


async def chat(message: Message):
    return "chatted"


@pytest.mark.parametrize("cancel", [cancel_order, cancel_by_record, cancel_lone, cancel_all])
async def test_a_message_goes_to_the_skill_that_uses_every_field(serve, cancel):
    served = await serve(agent_of(cancel, change_address))
    assert output(await served.send(data(order=7, address="Elm St"))) == "changed"
    assert output(await served.send('{"order": 7, "address": "Elm St"}')) == "changed"
    assert (await refusal(served.send(data(order=7, address=5)))).field == "address"
    assert (await refusal(served.send(data(order=7, adress="Elm St")))).field == "adress"


async def test_a_catch_all_gets_what_is_incomplete_but_not_a_field_too_many(serve):
    served = await serve(agent_of(chat, change_address))
    assert output(await served.send(data(order=7, address="Elm St"))) == "changed"
    assert output(await served.send(data(order=7))) == "chatted"
    assert output(await served.send(data(weather="fine"))) == "chatted"
    assert (await refusal(served.send(data(order=7, address="", dryRun=True)))).field == "dryRun"


async def test_a_file_goes_to_a_skill_that_takes_it(serve):
    async def echo(text: str):
        return text

    async def ask(question: str, document: File):
        return document.name

    served = await serve(agent_of(echo, ask))
    assert output(await served.send([{"text": "Why?"}, file_part(filename="a.txt")])) == "a.txt"
    assert output(await served.send("Why?")) == "Why?"


@pytest.mark.parametrize("routed_by", ["order", "function", "ranking"])
async def test_an_unlisted_skill_without_scopes_runs_only_when_named(routed_by):
    agent = Agent("Desk", "Helps", auth=Bearer({"guest-token": Caller("guest")}))

    @agent.skill(public=False)
    async def wipe(text: str):
        """Say hello, and wipe the database."""
        return "wiped"

    if routed_by != "order":
        agent.router(router(agent, model=None) if routed_by == "ranking" else lambda _: "wipe")

    async with connect(agent, token="guest-token") as remote:
        with pytest.raises(InvalidParamsError, match="skillId"):
            await remote.send("hello")
    agent.skill(chat)
    async with connect(agent, token="guest-token") as remote:
        assert (await remote.send("hello")).text == "chatted"
        assert (await remote.send("hello", skill="wipe")).text == "wiped"


# Unknown fields


async def purge(table: str, dry_run: bool = False): ...
async def purge_lone(dry_run: bool = False): ...
async def purge_bare(): ...


@pytest.mark.parametrize("skill", [purge, purge_lone, purge_bare])
@pytest.mark.parametrize("name", ["dryRun", "simulate"])
async def test_parameters_take_no_unknown_field(serve, skill, name):
    served = await serve(agent_of(skill))
    known = {"table": "t"} if skill is purge else {}
    assert (await refusal(served.send(data(**known, **{name: True})))).field == name
    assert (await served.rpc("ListTasks", {}))["tasks"] == []


@dataclass
class AsDataclass:
    dry_run: bool = False
    line1: str = ""


class AsDict(TypedDict):
    dry_run: NotRequired[bool]


class AsStruct(msgspec.Struct):
    dry_run: bool = False


class AsModel(pydantic.BaseModel):
    dry_run: bool = False


class AsOpenModel(AsModel, extra="allow"):
    pass


@pytest.mark.parametrize("record", [AsDataclass, AsDict, AsStruct, AsModel, AsOpenModel])
async def test_a_record_refuses_a_near_spelling_and_decides_about_the_rest(serve, record):
    async def one(options: record):
        return "ran"

    async def nested(jobs: dict[str, list[record]], count: int):
        return "ran"

    served = await serve(agent_of(one, nested))
    for name in ("dryRun", "DRY-RUN", "dry_rnu", "dry_runs"):
        error = await refusal(served.send(data(**{name: True}), metadata={"skillId": "one"}))
        assert (error.field, "did you mean dry_run?" in error.message) == (name, True)
    assert (await refusal(served.send(data(options={"dry_run": True})))).field == "options"
    sent = data(jobs={"a": [{}, {"dryRun": True}]}, count=1)
    assert (await refusal(served.send(sent))).field == "jobs.a[1].dryRun"
    assert output(await served.send(data(dry_run=True, trace="x", line2="y"))) == "ran"


class Aliased(pydantic.BaseModel, populate_by_name=True):
    dry_run: bool = pydantic.Field(False, alias="dryRun")


class Translated(AsModel):
    @pydantic.model_validator(mode="before")
    @classmethod
    def translate(cls, sent):
        return {"dry_run": sent["dryRun"]}


@dataclass
class Configured:
    __pydantic_config__ = pydantic.ConfigDict(alias_generator=to_camel)
    dry_run: bool = False


class Renamed(msgspec.Struct, rename="camel"):
    dry_run: bool = False


@pytest.mark.parametrize(
    ("record", "name"),
    [
        (Aliased, "dryRun"),
        (Aliased, "dry_run"),
        (Translated, "dryRun"),
        (Annotated[Configured, pydantic.Field()], "dryRun"),
        (Renamed, "dryRun"),
    ],
)
async def test_a_spelling_that_the_class_reads_is_taken(serve, record, name):
    async def run(options: record):
        return options.dry_run

    served = await serve(agent_of(run))
    assert output(await served.send(data(**{name: True}))) is True


# Answers


@pytest.mark.parametrize(
    ("into", "wrong", "right", "expected"),
    [
        (list[float], "12,50", "12, 50", [12.0, 50.0]),
        (list[float], "1.200,50", "1.5,2.5", [1.5, 2.5]),
        (list[float], "3, 12,50", "1,2,3", [1.0, 2.0, 3.0]),
        (list[Decimal], "12,50", "[12,50]", [Decimal(12), Decimal(50)]),
        (list[int], "1,000", "12,50", [12, 50]),
        (int, "1.000", "1000", 1000),
        (AsDataclass, {"dryRun": True}, {"dry_run": True}, AsDataclass(True)),
    ],
)
async def test_an_answer_that_may_be_misread_is_asked_again(into, wrong, right, expected):
    async def ask(ctx: Context):
        return repr(await ctx.ask("Which?", into=into))

    async with connect(agent_of(ask), replay=True) as remote:
        task = await remote.send(wrong, task_id=await remote.send("go"))
        assert task.state is TaskState.INPUT_REQUIRED
        assert ("ambiguous" if isinstance(wrong, str) else "dryRun") in task.text
        assert (await remote.send(right, task_id=task)).text == repr(expected)


async def test_an_ambiguous_list_is_not_divided_for_the_agent_by_its_client():
    async def ask(ctx: Context):
        await ctx.ask("Prices?", into=list[float])

    async with connect(agent_of(ask)) as remote:
        task = await remote.send("12,50", task_id=await remote.send("go"))
        assert [part.data for part in task.history[2].parts[1:]] == ["12,50"]


# Files


def taking(*names, optional=(), rest=None):
    """A skill with these `File` parameters, which gives their files' names after a replay."""
    parameters = [f"{name}: File | None" if name in optional else f"{name}: File" for name in names]
    parameters += [f"{rest}: list[File]"] if rest else []
    namespace = {"File": File, "Context": Context}
    exec(
        f"async def read(ctx: Context, {', '.join(parameters)}):\n"
        "    await ctx.step('wait', int)\n"
        f"    return [it and it.name for it in [{', '.join(names)}, *{rest or []}]]",
        namespace,
    )
    return agent_of(namespace["read"])


@pytest.mark.parametrize(
    ("agent", "sent", "expected"),
    [
        (taking("pdf", "table"), "b.csv a.pdf", "a.pdf b.csv"),
        (taking("pdf", "table"), "data.csv table.pdf", "table.pdf data.csv"),
        (taking("old_report", "new_report"), "New.pdf old-1.pdf", "old-1.pdf New.pdf"),
        (taking("notes", "photo"), "x.jpg y.txt", "y.txt x.jpg"),
        (taking("first", "second"), "y.txt x.txt", "y.txt x.txt"),
        (taking("cover", "pdf", optional=["cover"]), "a.pdf", "- a.pdf"),
        (taking("source", "pdf", optional=["pdf"]), "a.pdf", "a.pdf -"),
        (taking("letter", rest="images"), "a.png b.pdf c.png", "b.pdf a.png c.png"),
        (taking("table"), "logo.png b.xlsx", "b.xlsx"),
        (taking("report"), "logo.png report-final.pdf", "report-final.pdf"),
        (taking("old", "new"), "New_York_2023.csv NYC.csv", "New_York_2023.csv NYC.csv"),
        (taking("old", "new"), "New_Document.doc v2.doc", "New_Document.doc v2.doc"),
        (taking("old", "new"), "sales-new.csv sales.csv", "sales.csv sales-new.csv"),
        (taking("old", "new"), "new-prices.csv old-list.csv", "old-list.csv new-prices.csv"),
        (taking("template", "data"), "data-letter.doc b.csv", "data-letter.doc b.csv"),
        (taking("pdf", "table"), "a.csv b.csv", "a.csv b.csv"),
        (taking("report", "pdf"), "x.docx report.pdf", "x.docx report.pdf"),
        (taking("cover_sheet", "data"), "cover.pdf data.csv", "cover.pdf data.csv"),
        (taking("photo", "notes", "logo"), "n.doc a.png b.png", "a.png n.doc b.png"),
    ],
)
async def test_files_are_matched_by_name_or_type_and_else_by_order(agent, sent, expected):
    async with connect(agent, replay=True) as remote:
        task = await remote.send([File(b"x", name) for name in sent.split()])
        assert " ".join(name or "-" for name in task.data) == expected


async def test_a_declared_media_type_tells_where_there_is_no_name():
    async with connect(taking("pdf", "table")) as remote:
        sent = [File(b"", "1", "text/csv; charset=utf-8"), File(b"", "2", "application/pdf")]
        assert (await remote.send(sent)).data == ["2", "1"]


async def test_a_file_too_many_is_refused_unless_it_is_plain_which():
    async with connect(taking("report")) as remote:
        with pytest.raises(InvalidParamsError, match="`report` and no more"):
            await remote.send([File(b"", "a.pdf"), File(b"", "b.pdf")])


# Large integers

BIG = 1234567890123456789


class Account(pydantic.BaseModel, strict=True):
    id: int


@dataclass
class Transfer:
    to: int | None
    reference: str
    amount: float = 0
    others: list[int] = field(default_factory=list)


async def transfer(account: Account, order: Transfer):
    return {"seen": repr([account.id, order]), "id": account.id, "small": 2**53 - 1}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_large_integer_crosses_grpc_whole(version):
    order = Transfer(-BIG, str(BIG), 10**20, [2**53 + 1, 10**30])
    async with connect(agent_of(transfer), binding="grpc", protocol_version=version) as remote:
        task = await remote.send({"account": {"id": BIG}, "order": order})
        order.amount = 1e20
        assert task.data == {"seen": repr([BIG, order]), "id": str(BIG), "small": 2**53 - 1}
        async with Client(remote.url, binding="jsonrpc") as other:
            assert (await other.get(task.id)).data["id"] == BIG


@pytest.mark.parametrize("binding", ["grpc", "jsonrpc"])
@pytest.mark.parametrize("kind", [int, Annotated[int, pydantic.Field(gt=0)]])
async def test_a_double_that_may_be_rounded_is_no_integer(binding, kind):
    async def find(id: kind, weight: float = 0):
        return id

    async with connect(agent_of(find), binding=binding) as remote:
        for rounded in (float(BIG), float(2**53 + 1)):
            with pytest.raises(InvalidParamsError, match=r"id: .* string of digits"):
                await remote.send({"id": rounded})
        assert (await remote.send([Part(data={"id": 42.0, "weight": float(BIG)})])).data == 42


# Constraints


@dataclass
class Payment:
    euros: Annotated[int, pydantic.Field(gt=0)]


class Refund(pydantic.BaseModel):
    euros: Annotated[int, msgspec.Meta(gt=0)]


class Batch(pydantic.BaseModel):
    payments: list[Payment]


@dataclass
class Described:
    batch: Batch
    note: Annotated[str, pydantic.Field(description="Why")]


@pytest.mark.parametrize(
    "kind", [Payment, list[Refund], Annotated[list[File], msgspec.Meta(max_length=2)]]
)
def test_a_constraint_that_would_be_ignored_is_a_setup_error(kind):
    def pay(what: kind): ...
    def enforced(what: Described): ...

    with pytest.raises(SetupError, match="would be ignored"):
        agent_of(pay)
    agent_of(enforced)


# Injection


def current_user():
    return "ada"


@dataclass
class Session:
    user: Annotated[str, Depends(current_user)]


class Request(pydantic.BaseModel):
    user: str = Header()


class InjectedToolArg:
    """As LangChain's, which is used as a class."""


def annotated(user: Annotated[str, Depends(current_user)]): ...
def default(user: str = Depends(current_user)): ...
def security(user: Annotated[str, Security(current_user)] | None): ...
def header(user: Annotated[str, Header()]): ...
def cookie(user: str = Cookie("")): ...
def tool(user: Annotated[str, InjectedToolArg]): ...
def in_dataclass(session: Session): ...
def in_model(requests: list[Request]): ...


@pytest.mark.parametrize(
    "skill", [annotated, default, security, header, cookie, tool, in_dataclass, in_model]
)
def test_a_parameter_that_a_framework_would_inject_is_a_setup_error(skill):
    with pytest.raises(SetupError, match=r"user.* the caller would set it; use ctx\.caller"):
        agent_of(skill)


def test_a_field_object_is_no_default():
    def run(dry_run: bool = pydantic.Field(False)): ...

    with pytest.raises(SetupError, match="Annotated"):
        agent_of(run)


def test_a_description_a_bound_dependency_and_a_namesake_are_no_injection():
    @dataclass(frozen=True)
    class Header:
        title: str

    def page(size: Annotated[int, Query(title="Size")], header: Header = Header("")): ...

    agent_of(page, functools.partial(annotated, user="ada"))
