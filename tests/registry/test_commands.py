"""`depute registry` and `depute serve --register`, as real processes."""

import asyncio
import json
import subprocess
import sys

from depute.registry import Registry
from tests.support.ports import reserve_port
from tests.support.processes import DEPUTE, HELLO, environment, until
from tests.support.registries import card

REGISTRY = (*DEPUTE, "registry")


async def run(*words, **variables):
    return await asyncio.to_thread(
        subprocess.run,
        [*REGISTRY, *words],
        env=environment(**variables),
        capture_output=True,
        text=True,
    )


async def test_an_agent_serves_while_its_registry_is_away_and_then_registers(processes):
    url = f"http://127.0.0.1:{(port := reserve_port())}"
    agent = await processes.start(HELLO, "--register", url, env={"DEPUTE_REGISTER_TOKEN": "t0ken"})
    assert await agent.send("hi")
    await until(lambda: "Not registered" in agent.output)
    flags = ("--port", port, "--owner", "me=t0ken", "--allow-outbound", "127.0.0.1")
    server = await processes.start("--model=none", *flags, command=REGISTRY)
    assert "by words alone" in server.output
    async with Registry(url, token="t0ken") as registry:
        (match,) = await until(lambda: registry.find("repeat the message"))
    assert match.url.startswith(agent.url)
    assert "t0ken" not in agent.output + server.output


async def test_a_declared_registry_is_added_to_searched_and_removed_from(processes):
    source = """
        from depute.auth import ApiKey
        from depute.registry import RegistryServer
        fleet = RegistryServer("Fleet", auth=ApiKey({"s3cret": "me"}), model=None)
    """
    server = await processes.start(processes.write("fleet.py", source), command=REGISTRY)
    given = {"DEPUTE_REGISTRY": server.url, "A2ACLI_API_KEY": "s3cret"}
    path = processes.folder / "card.json"
    text = json.dumps(card("Wings\x1b[2J", "Book flights"), indent=1).replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    added = json.loads((await run("add", str(path), "-o", "json", **given)).stdout)
    found = await run("search", "book", "a", "flight", **given)
    assert "Agent: Wings\\x1b[2J\nSkill: book\n" in found.stdout
    assert "by words alone" in found.stderr
    assert (await run("remove", added["identifier"], "-r", server.url)).returncode == 4
    assert (await run("remove", added["identifier"], **given)).returncode == 0
    server.signal(15)
    assert await server.exit_code() == 0


async def test_a_registry_without_auth_is_not_served_beyond_this_machine():
    ended = await run("serve", "--host", "0.0.0.0", "--store", "memory", "--model", "none")
    assert ended.returncode == 1
    assert "--allow-anonymous" in ended.stderr


def test_the_client_needs_nothing_of_the_extra():
    code = "from depute.registry import Match, Registry; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "depute.client.registry" in loaded
    assert not {"numpy", "confusable_homoglyphs", "depute.registry.ranking"} & set(loaded)
