"""`depute serve`, run as a user runs it."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
from importlib.metadata import version

import aiohttp
import pytest

from tests.support.needs import tool
from tests.support.notes import MORTAL, runs
from tests.support.processes import DEPUTE, HELLO, Refused, message, state_of, text_of, until

PRELUDE = """\
import contextlib, dataclasses, datetime, enum, typing, uuid
import msgspec
from depute import Agent, AgentExtension, File, Message
"""
AGENT = "agent = Agent('A', 'An agent')\n"


def agent_saying(text, name="agent"):
    return (
        f"{name} = Agent('A', 'An agent')\n"
        f"@{name}.skill\nasync def say(text: str) -> str:\n    return {text}\n"
    )


def paste(server):
    tool("curl")
    (line,) = re.findall(r"^ *(curl .*)$", server.output, re.M)
    return json.loads(subprocess.check_output(line, shell=True, timeout=30))


def test_help_is_shown_without_importing_the_server():
    command = [sys.executable, "-X", "importtime", "-m", "depute", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "serve" in done.stdout
    assert not re.findall(r"\| +(depute\.server|uvicorn|starlette|aiohttp|grpc)\b", done.stderr)


def test_the_version_is_that_of_the_package():
    assert subprocess.check_output([*DEPUTE, "--version"], text=True).split() == [
        "depute",
        version("depute"),
    ]


async def test_the_start_up_message_gives_addresses_store_and_a_line_to_paste(processes, tmp_path):
    server = await processes.start(HELLO, "--grpc-port", 0)

    assert str(tmp_path / "depute.db") in server.output
    assert f"{server.url}/.well-known/agent-card.json" in server.output
    socket.create_connection(("127.0.0.1", re.search(r"gRPC .*:(\d+)", server.output)[1])).close()
    first, second = paste(server)["task"], paste(server)["task"]
    assert (state_of(first), text_of(first)) == ("COMPLETED", "hello")
    assert first["id"] != second["id"]


FIRST_SKILLS = {
    "several parameters": "@agent.skill\nasync def f(a: int, b: float, c: bool = True): ...",
    "an example with a quote": """
@agent.skill(examples=["What's $HOME?\\n`x` !é"])
async def f(text: str):
    assert text == "What's $HOME?\\n`x` !é"
""",
    "a record with prose for an example": """
class Colour(enum.Enum):
    RED = "red"
@dataclasses.dataclass
class Line:
    id: uuid.UUID
    count: typing.Annotated[int, msgspec.Meta(gt=5, multiple_of=4)]
    code: typing.Annotated[str, msgspec.Meta(min_length=8)]
@dataclasses.dataclass
class Order:
    lines: list[Line]
    colour: Colour
    due: datetime.datetime
    day: datetime.date
    size: typing.Literal["S", "M"]
    pair: tuple[int, str]
    note: str | None
@agent.skill(examples=["Order two"])
async def f(order: Order): ...
""",
    "a record with JSON for an example": """
@agent.skill(examples=['{"a": 7, "b": 8}'])
async def f(a: int, b: int):
    assert (a, b) == (7, 8)
""",
    "a pydantic model": """
import pydantic
class Tree(pydantic.BaseModel):
    height: float = pydantic.Field(gt=0, lt=1)
    children: list["Tree"]
@agent.skill
async def f(tree: Tree): ...
""",
    "a dict": "@agent.skill\nasync def f(value: dict): ...",
    "a file": "@agent.skill(input_modes=['image/*'])\nasync def f(file: File): await file.read()",
    "a file and a record": "@agent.skill\nasync def f(file: File, pages: int): await file.read()",
    "a required extension": """
agent = Agent("A", "An agent", extensions=[AgentExtension(uri="urn:x", required=True)])
@agent.skill
async def f(message: Message): ...
""",
}


@pytest.mark.parametrize("kind", FIRST_SKILLS)
async def test_the_line_to_paste_fits_the_first_skill(processes, kind):
    server = await processes.start(processes.write("a.py", PRELUDE + AGENT + FIRST_SKILLS[kind]))
    reply = paste(server)
    assert "task" in reply, reply
    assert state_of(reply["task"]) == "COMPLETED"


@pytest.mark.parametrize("target", ["my agents/email.py:second", "package.agents:second"])
async def test_a_named_agent_is_found_and_can_import_its_neighbours(processes, target):
    source = "from neighbour import WORD\n" + agent_saying("''") + agent_saying("WORD", "second")
    processes.write("my agents/email.py", PRELUDE + source)
    processes.write("package/agents.py", PRELUDE + source)
    processes.write("my agents/neighbour.py" if "/" in target else "neighbour.py", "WORD = 'next'")
    assert text_of(await (await processes.start(target)).send("hi")) == "next"


@pytest.mark.parametrize(
    ("source", "arguments", "said"),
    [
        ("", ["a.py"], "no agent in a.py"),
        ("", ["b.py"], "no file b.py"),
        ("", ["no.such:agent"], "no module no.such"),
        (AGENT, ["a.py:other"], "no agent `other` in a.py, only agent"),
        (AGENT + "b = Agent('B', 'b')", ["a.py"], "several agents in a.py (agent, b)"),
        (agent_saying("''") + "agent.skill(say)", ["a.py"], "say"),
        (AGENT + "@agent.skill\nasync def f(task: typing.Callable): ...", ["a.py"], "Callable"),
        ("", [HELLO, "--max-body", "lots"], "--max-body must be a size"),
        ("", [HELLO, "--log-level", "loud"], "--log-level must be"),
        ("", [HELLO, "--host", "0.0.0.0"], "--allow-anonymous"),
        ("", [HELLO, "--store", "oracle://me:hunter2@db/tasks"], "sqlite:///"),
        ("", [HELLO, "--store", "sqlite:///a.py"], "a.py"),
    ],
)
async def test_a_mistake_of_the_user_is_one_sentence(processes, source, arguments, said):
    processes.write("a.py", PRELUDE + source)
    server = processes.spawn(*arguments)
    assert await server.exit_code() == 1
    assert re.fullmatch("Error: .*\n", server.output)
    assert said in server.output
    assert "hunter2" not in server.output


@pytest.mark.parametrize("flag", ["--port", "--grpc-port"])
async def test_a_port_in_use_is_one_sentence(processes, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server = processes.spawn(HELLO, flag, port)
        assert await server.exit_code() == 1
    assert re.fullmatch(f"Error: .*{port}.*\n", server.output)


@pytest.mark.parametrize(
    "source",
    [
        "import absent_module",
        "@contextlib.asynccontextmanager\nasync def life():\n    import absent_module\n    yield\n"
        + agent_saying("''").replace("'An agent'", "'An agent', lifespan=life"),
    ],
    ids=["file", "lifespan"],
)
async def test_an_exception_in_the_users_code_shows_its_traceback(processes, source):
    processes.write("a.py", PRELUDE + source)
    server = processes.spawn("a")
    assert await server.exit_code() == 1
    assert re.search(r'a\.py", line \d+.*ModuleNotFoundError', server.output, re.S)


async def test_flags_win_over_variables_and_both_reach_the_server(processes, tmp_path):
    env = {"DEPUTE_MAX_BODY": '"1KiB"\r', "DEPUTE_STORE": "sqlite:///b.db", "DEPUTE_NO_DEDUPE": "y"}
    server = await processes.start(HELLO, "--store", "memory", env=env)

    with pytest.raises(Refused):
        await server.send("x" * 1024)
    sent = message("twice")
    assert len({(await server.rpc("SendMessage", sent))["task"]["id"] for _ in range(2)}) == 2
    assert list(tmp_path.iterdir()) == []


async def test_a_forwarding_header_does_not_change_the_peer(processes):
    server = await processes.start(HELLO, "--allow-anonymous", "--rate-limit", "1/h")
    for address, status in (("203.0.113.9", 404), ("203.0.113.10", 429)):
        headers = {"X-Forwarded-For": address, "A2A-Version": "1.0"}
        async with aiohttp.request("GET", f"{server.url}/tasks/1", headers=headers) as response:
            assert response.status == status
    assert "/tasks" not in server.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_an_idle_server_stops_without_waiting_out_the_grace_period(processes, number):
    server = await processes.start(MORTAL, "--grace", "1h")
    task = await server.send({"key": "a", "moves": ["ask"], "pause": 0}, "plan")
    stream = server.replies("SubscribeToTask", {"id": task["id"]})
    await anext(stream)

    server.signal(number)

    assert await server.exit_code() == 0
    assert "Traceback" not in server.output
    await stream.aclose()


@pytest.mark.parametrize(
    ("skill", "text", "note"),
    [("stuck", "a", ("a", "thread")), ("hog", "3600", ("hog", "block"))],
    ids=["thread", "loop"],
)
async def test_stuck_code_does_not_keep_the_process(processes, tmp_path, skill, text, note):
    server = await processes.start(MORTAL, "--grace", "100ms")
    async with aiohttp.ClientSession(headers={"A2A-Version": "1.0"}) as session:
        sending = asyncio.create_task(
            session.post(f"{server.url}/message:stream", json=message(text, skill))
        )
        await until(lambda: runs(tmp_path, *note))
        server.signal(signal.SIGTERM)
        assert await server.exit_code() == 0
        await asyncio.gather(sending, return_exceptions=True)


async def test_a_second_signal_exits_at_once(processes, tmp_path):
    server = await processes.start(MORTAL, "--grace", "1h")
    await server.send("a", "gated", wait=False)
    await until(lambda: runs(tmp_path, "a", "gate"))

    server.signal(signal.SIGINT)
    await until(lambda: "Stopping" in server.output)
    # Pressed until it counts, because one that comes on the heels of the first is its echo.
    await until(lambda: server.signal(signal.SIGINT) or server.popen.poll() is not None)

    assert await server.exit_code() == 128 + signal.SIGINT


async def test_reload_follows_edits_on_one_port_and_outlives_a_broken_one(processes):
    server = await processes.start(
        processes.write("a.py", PRELUDE + agent_saying("'1'")), "--reload"
    )
    before = await server.send("hi")

    processes.write("a.py", "def broken(:")
    await until(lambda: "SyntaxError" in server.output)
    processes.write("a.py", PRELUDE + agent_saying("'two'"))

    assert (text_of(before), text_of(await server.send("hi"))) == ("1", "two")
    assert await server.reaches(before, "COMPLETED") == before
    server.signal(signal.SIGTERM)
    assert await server.exit_code() == 0


async def test_the_flag_sets_a_rate_limit(processes):
    server = await processes.start(HELLO, "--rate-limit", "1/h")
    statuses = []
    for _ in range(2):
        headers = {"A2A-Version": "1.0"}
        async with aiohttp.request("GET", f"{server.url}/tasks/none", headers=headers) as reply:
            statuses.append(reply.status)
    assert statuses == [404, 429]
