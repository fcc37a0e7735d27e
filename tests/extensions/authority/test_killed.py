"""A task keeps its chain, and the link that it made, through killed processes."""

import json

import pytest

from depute import Client, TaskState, UnauthenticatedError
from depute.trust import grant
from tests.extensions.authority.test_passing import worker
from tests.support.processes import processes, until  # noqa: F401
from tests.support.signing import public, saved

MIDDLE = """
import os, pathlib, signal
from depute import Agent, Context
from depute.auth import Signed
from depute.trust import Principal, Trust

acme = Principal("acme", "acme.jwks", scopes="read write")
agent = Agent("b", "Acts", auth=Signed(Trust(keys="all.jwks", principals=acme)))

def die_once():
    if not (mark := pathlib.Path("died")).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)

@agent.skill(scopes=[])
async def forward(text: str, ctx: Context) -> str:
    first = await ctx.delegate("one", os.environ["NEXT"], "go", skill="who", scopes=["read"])
    await ctx.step("die", die_once)
    second = await ctx.delegate("two", os.environ["NEXT"], "go", skill="who", scopes=["read"])
    await ctx.ask(f"{first.text} {second.text}")
    return "done"
"""


async def test_a_killed_agent_goes_on_under_its_chain_and_remembers_its_revocation(
    partners,
    processes,  # noqa: F811
):
    p, seen = partners, []
    await p.serve(worker(p.agent("c"), seen))
    (p.folder / "all.jwks").write_text(json.dumps(public(*p.jwks.values())))
    saved(public(p.jwks["acme"]), p.folder / "acme.jwks")
    flags = [f"--port={p.urls['b'].rpartition(':')[2]}", f"--url={p.urls['b']}", "--lease=500ms"]
    flags += [f"--signing-key={saved(p.jwks['b'], p.folder / 'b')}", "--allow-outbound=127.0.0.1"]

    def start():
        return processes.start(processes.write("b.py", MIDDLE), *flags, env={"NEXT": p.urls["c"]})

    async def is_asking():
        return (now := await acme.get(task)).state is TaskState.INPUT_REQUIRED and now

    async def is_refused():
        try:
            await acme.get(task)
        except UnauthenticatedError as error:
            return "link 1 is revoked" in str(error)

    chain = grant(p.acme, to=p.b, scopes="read write", revocations=p.publish(p.acme))
    first = await start()
    async with Client(p.urls["b"], signer=p.acme, authority=chain) as acme:
        task = await acme.send("hi", wait=False)
        assert await first.exit_code() == -9
        second = await start()
        assert (await until(is_asking)).text == "acme acme"
        assert [(c.scopes, c.authority.links[0]) for c in seen] == [({"read"}, chain.last)] * 2

        p.publish(p.acme, chain.last.id)
        await until(is_refused)
        second.kill()
        p.publish(p.acme)
        await start()
        with pytest.raises(UnauthenticatedError, match="link 1 is revoked"):
            await acme.send("yes", task_id=task.id)
