"""Delivery goes on when its server is killed or stopped, and is shared by servers on one file."""

import asyncio
import signal

from depute import Client
from tests.support.notes import MORTAL

FLAGS = ("--allow-outbound", "127.0.0.1")


def numbers(count):
    return "".join(f"{number}," for number in range(count))


async def test_kills_in_mid_delivery_neither_lose_nor_double_content(processes, inbox):
    inbox.open.clear()
    server = await processes.start(MORTAL, *FLAGS, "--lease", "0.5")
    async with Client(server.url) as remote:
        await remote.send("100", skill="count", push=inbox.url)
    for _ in range(2):
        # Lets the delivery in hand through, and holds the next.
        held = len(inbox.posts)
        inbox.open.set()
        inbox.open.clear()
        await inbox.has(held + 1)
        server.kill()
        server = await processes.start(MORTAL, *FLAGS, "--lease", "0.5")
        await inbox.has(held + 2)
        assert inbox.posts[-1].id == inbox.posts[-2].id
    inbox.open.set()
    await inbox.reaches("COMPLETED")
    assert (inbox.states, inbox.text) == (["SUBMITTED", "WORKING", "COMPLETED"], numbers(100))


async def test_a_server_that_is_stopped_hands_over_without_waiting_for_its_lease(processes, inbox):
    inbox.open.clear()
    server = await processes.start(MORTAL, *FLAGS, "--lease", "1h")
    async with Client(server.url) as remote:
        await remote.send("3", skill="count", push=inbox.url)
    await inbox.has(1)
    server.signal(signal.SIGTERM)
    assert await server.exit_code() == 0
    assert "Traceback" not in server.output
    inbox.open.set()
    await processes.start(MORTAL, *FLAGS)
    await inbox.reaches("COMPLETED")


async def test_two_servers_send_each_delivery_once_however_slow_the_receiver(processes, inbox):
    inbox.open.clear()
    flags = (*FLAGS, "--lease", "2")
    one, two = await asyncio.gather(*(processes.start(MORTAL, *flags) for _ in range(2)))
    async with Client(one.url) as first, Client(two.url) as second:
        # The task outlasts a lease, and all the while the receiver holds the first delivery.
        task = await first.send("500", skill="count", push=inbox.url, wait=False)
        assert len(await second.list_push_configs(task)) == 1
        await second.wait(task)
    inbox.open.set()
    await inbox.reaches("COMPLETED")
    assert inbox.text == numbers(500)
    assert len(inbox.posts) == len(inbox.events)
