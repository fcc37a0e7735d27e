import json
import subprocess

import pytest

from depute import Client, SetupError, TaskState
from tests.support.ports import reserve_port
from tests.support.processes import DEPUTE, environment
from tests.support.proxy import CuttingProxy
from tests.support.sealing import OWNER, TRUST, found_in, vault
from tests.support.signing import public

pytestmark = pytest.mark.sqlite_file

AGENTS = """
    import os
    from depute import Agent, Context, File
    from depute.trust import Trust

    sealed = bool(os.environ["SEAL"]) and Trust(keys="public.json")
    parent = Agent("Parent", "Delegates", sealed=sealed)
    child = Agent("Child", "Asks", sealed=sealed)

    @parent.skill
    async def relay(file: File, ctx: Context) -> str:
        return (await ctx.delegate("child", os.environ["CHILD"], await file.read())).text

    @child.skill
    async def ask(file: File, ctx: Context) -> str:
        await ctx.progress("pondering-the-ledger")
        answer = await ctx.ask("which-vault-is-meant?")
        return f"{(await file.read()).decode()} lies-buried-under {answer}"
"""
# The first travels only as a file's bytes until the very end.
TEXTS = {
    "the-heron-flies-at-dawn",
    "which-vault-is-meant",
    "the-old-lighthouse",
    "lies-buried-under",
}


def run(folder, *arguments):
    command = [*DEPUTE, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("seal", ["yes", ""])
async def test_a_proxy_between_two_agents_holds_no_clear_text_through_restarts(
    processes, signing_key, key_file, seal
):
    processes.write("agents.py", AGENTS)
    processes.write("public.json", json.dumps(public(OWNER)))

    async def start(name, proxy):
        flags = ["--url", proxy.url, "--signing-key", signing_key, "--allow-outbound", "127.0.0.1"]
        flags += ["--store", f"sqlite:///{name}.db", "--lease", "2"]
        proxy.target_port = reserve_port()
        flags += ["--port", proxy.target_port]
        env = {"SEAL": seal, "CHILD": between.url}
        return await processes.start(f"agents.py:{name}", *flags, env=env)

    async with CuttingProxy(record=True) as before, CuttingProxy(record=True) as between:
        both = [await start("parent", before), await start("child", between)]
        options = {"trust": TRUST, "sealed": bool(seal) and key_file}
        async with Client(before.url, **options) as client:
            task = await client.send(b"the-heron-flies-at-dawn")
        assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "which-vault-is-meant?")
        assert bool(found_in(between.heard, ["the-heron-flies-at-dawn"])) != bool(seal)
        for each in both:
            each.kill()
        await start("parent", before), await start("child", between)
        async with Client(before.url, **options) as client:
            done = await client.send("the-old-lighthouse", task_id=task.id)
    assert done.text == "the-heron-flies-at-dawn lies-buried-under the-old-lighthouse"
    for proxy in (before, between):
        assert found_in(proxy.heard, TEXTS) == (set() if seal else TEXTS)


async def test_keys_and_sessions_outlast_a_rotation_and_a_copy(behind_proxy, proxy, tmp_path):
    first = await behind_proxy(vault())
    async with Client(proxy.url, trust=TRUST, sealed=True) as client:
        task = await client.send("x", skill="echo")
        await first.stop()
        store, key = "sqlite:///depute.db", tmp_path / "depute.db.key"
        old = key.read_text().splitlines()[-1]
        run(tmp_path, "key", "rotate", "--store", store)
        run(tmp_path, "key", "retire", "--store", store)
        run(tmp_path, "store", "copy", store, "sqlite:///copy.db")
        assert old not in key.read_text()
        await behind_proxy(vault(), store=f"sqlite:///{tmp_path}/copy.db", key_file=str(key))
        assert (await client.get(task)).text == "heard x"
    assert not found_in(proxy.heard, ["SEALED_KEY", "SEALED_SESSION"])


async def test_a_lost_key_is_reported_and_can_be_given_up(behind_proxy, tmp_path):
    await (await behind_proxy(vault())).stop()
    (tmp_path / "depute.db.key").unlink()
    with pytest.raises(SetupError, match="the store's secrets cannot be read"):
        await behind_proxy(vault())
    said = run(tmp_path, "key", "rotate", "--drop-unreadable", "--store", "sqlite:///depute.db")
    assert "Deleted 1 key(s) and session(s)" in said
    await behind_proxy(vault())
