"""`--workers`, with real processes."""

import asyncio
import contextlib
import os
import re
import signal
import socket

import psutil
import pytest

from depute import Client
from tests.support.notes import MORTAL
from tests.support.processes import HELLO, state_of, text_of, until
from tests.support.scraping import get, scrape

WHO = """
    import os
    from pathlib import Path
    from depute import Agent

    if Path("broken").exists():
        raise SystemExit(3)
    agent, other = Agent("Who", "Tells its process"), Agent("Other", "Does too")

    @other.skill
    @agent.skill
    async def who(text: str) -> str:
        return str(os.getpid())
"""


def workers(server):
    found = []
    for child in psutil.Process(server.popen.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] * ("spawn_main" in " ".join(child.cmdline()))
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def heard_from(count, ask):
    """Asks until that many processes have answered. Gives them, and the number of requests."""
    answers = []

    async def enough():
        answers.extend(await asyncio.gather(*(ask() for _ in range(4))))
        return len(set(answers)) >= count

    await until(enough)
    return set(map(int, answers)), len(answers)


async def test_workers_share_a_port_and_their_counts_and_a_dead_one_is_replaced(processes):
    server = await processes.start(processes.write("who.py", WHO) + ":agent", "--workers", 2)
    assert server.output.count("Serving Who") == 1
    assert "  Workers 2\n" in server.output

    async def ask():
        return text_of(await server.send("who?"))

    first, asked = await heard_from(2, ask)
    assert first == {each.pid for each in workers(server)}
    os.kill(victim := min(first), signal.SIGKILL)
    await until(lambda: f"Worker {victim} was killed by signal 9" in server.output)
    second, asked_again = await heard_from(2, ask)
    assert first - second == {victim}
    assert server.output.count("Serving Who") == 1

    # The dead worker's share is still counted, whichever worker is asked.
    for metrics in await asyncio.gather(*(scrape(server.url) for _ in range(4))):
        assert metrics("requests_total", outcome="OK") == asked + asked_again
        assert metrics("tasks_ended_total", state="COMPLETED") == asked + asked_again
        assert metrics("tasks", state="COMPLETED") == asked + asked_again


async def test_the_task_of_a_killed_worker_goes_on_and_counts_as_a_takeover(processes):
    server = await processes.start(MORTAL, "--workers", 2, "--lease", "1s")
    task = await server.send("open", "gated", wait=False)
    notes = processes.folder / "notes"
    await until(lambda: notes.exists() and "gate=" in notes.read_text())
    for each in workers(server):
        each.kill()
    (processes.folder / "open").touch()
    await until(lambda: server.output.count("was killed") == 2)
    await server.reaches(task, "COMPLETED")
    assert notes.read_text().count("first=") == 1
    assert (await scrape(server.url))("takeovers_total") == 1


async def test_every_worker_serves_grpc_and_tls_for_each_of_several_agents(processes, authority):
    cert, key = authority.server()
    source = processes.write("who.py", WHO)
    flags = ("--workers", 2, "--grpc-port", 0, "--tls-cert", cert, "--tls-key", key)
    server = await processes.start(f"{source}:agent", f"{source}:other", *flags)
    await until(lambda: server.output.count("curl ") == 2)
    assert len(set(re.findall(r"gRPC +(\S+)", server.output))) == 2
    asked = {}
    for name, binding in (("who", "GRPC"), ("other", "GRPC"), ("other", "JSONRPC")):

        async def ask(name=name, binding=binding):
            async with Client(
                f"{server.url}/{name}", binding=binding, verify=authority.ca
            ) as remote:
                return (await remote.send("who?")).text

        pids, asked[name, binding] = await heard_from(2, ask)
        assert pids == {each.pid for each in workers(server)}
    metrics = await scrape(server.url, ssl=authority.context())
    for (name, binding), count in asked.items():
        assert metrics("requests_total", agent=name.title(), binding=binding) == count


@pytest.mark.parametrize("to_all", [False, True], ids=["SIGTERM", "Ctrl-C"])
async def test_a_signal_drains_every_worker(processes, to_all):
    server = await processes.start(MORTAL, "--workers", 2, "--grace", "30s")
    children = workers(server)
    waiting = asyncio.ensure_future(server.send("open", "once"))
    await until((processes.folder / "notes").exists)
    if to_all:
        os.killpg(server.popen.pid, signal.SIGINT)
    else:
        server.signal(signal.SIGTERM)
    await until(lambda: sum(map(is_gone, children)) == 1)
    assert await get(f"{server.url}/readyz") == (503, '{"status":"draining"}')
    (processes.folder / "open").touch()
    assert state_of(await waiting) == "COMPLETED"
    assert await server.exit_code() == 0
    assert all(map(is_gone, children))
    assert not re.search("Traceback|WARNING", server.output)


@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGTERM] * 2], ids=["kill", "twice"])
async def test_no_worker_outlives_its_parent(processes, signals):
    server = await processes.start(MORTAL, "--workers", 2, "--grace", "1h")
    children = workers(server)
    await server.send("never", "once", wait=False)
    for number in signals:
        server.signal(number)
        await asyncio.sleep(0.3)  # sooner, a second signal counts as an echo of the first
    await until(lambda: all(map(is_gone, children)))
    socket.create_server(("127.0.0.1", int(server.url.rpartition(":")[2]))).close()


async def test_a_replacement_that_cannot_start_ends_the_server_only_if_none_serves(processes):
    server = await processes.start(processes.write("who.py", WHO) + ":agent", "--workers", 2)
    first, second = workers(server)
    (processes.folder / "broken").touch()
    first.kill()
    await until(lambda: "exited with status 3 as it started. Another" in server.output)
    assert text_of(await server.send("who?")) == str(second.pid)
    second.kill()
    assert await server.exit_code() == 1


@pytest.mark.parametrize(
    ("flags", "sentence"),
    [
        (["--store", "memory"], "cannot share a memory store"),
        (["--reload"], "cannot go with --workers"),
        (["--store", "sqlite:///missing/depute.db"], "cannot be opened"),
        (["--workers", "0"], "--workers must be a whole number from 1 up"),
    ],
)
async def test_a_start_that_fails_is_one_sentence(processes, flags, sentence):
    server = processes.spawn(HELLO, "--workers", 3, *flags)
    assert await server.exit_code() == 1
    assert re.fullmatch(f"Error: .*{sentence}.*\n", server.output)


async def test_a_fault_in_the_users_file_is_shown_once(processes):
    server = processes.spawn(processes.write("faulty.py", "1 / 0"), "--workers", 3)
    assert await server.exit_code() == 1
    assert server.output.count("ZeroDivisionError") == 1
    assert "faulty.py" in server.output


async def test_a_thread_of_the_users_does_not_hold_up_a_failed_start(processes):
    source = "import threading; threading.Thread(target=threading.Event().wait).start()"
    server = processes.spawn(processes.write("no_agent.py", source), "--workers", 2)
    assert await server.exit_code() == 1
    assert re.fullmatch("Error: There is no agent in .*\n", server.output)


async def test_workers_do_not_join_another_server_on_its_grpc_port(processes):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as theirs:
        server = processes.spawn(HELLO, "--workers", 2, "--grpc-port", theirs.getsockname()[1])
        assert await server.exit_code() == 1
    assert re.fullmatch("Error: Port .* is in use.*--grpc-port.\n", server.output)


async def test_a_task_that_kills_workers_as_they_start_does_not_end_the_server(processes):
    server = await processes.start(MORTAL)
    task = await server.send("poison", "poison", wait=False)
    (processes.folder / "poison").touch()
    await server.exit_code()

    server = await processes.start(MORTAL, "--workers", 2)

    await until(lambda: "It fails" in server.output)
    await server.reaches(task, "FAILED")
