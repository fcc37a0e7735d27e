"""The example, as it is and with each of its three agents killed at every delicate point."""

import asyncio
import contextlib
import json
import sqlite3
import subprocess
import sys

from depute import Client, TaskState
from tests.support.paths import ROOT
from tests.support.ports import reserve_port
from tests.support.processes import Process, environment, until
from tests.support.signing import key, public

EXAMPLE = ROOT / "examples/shop"
# Serves an agent of the example, which dies the first time that it comes to each of `POINTS`.
MORTAL = """
import importlib, os, pathlib, signal
from depute import Context

NAME = os.environ["NAME"]
agent = importlib.import_module(NAME).agent
step, delegate, authorize = Context.step, Context.delegate, Context.authorize

def reach(point):
    mark = pathlib.Path(f"died {NAME} {point}")
    if point in os.environ["POINTS"].split(",") and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)

async def mortal_step(ctx, name, fn, *args, **options):
    short = " ".join(name.split()[:2])
    async def done_and_unrecorded():
        value = fn(*args)
        value = await value if hasattr(value, "__await__") else value
        reach(f"in {short}")
        return value
    value = await step(ctx, name, done_and_unrecorded, **options)
    reach(f"after {short}")
    return value

async def mortal_delegate(ctx, name, *args, **options):
    value = await delegate(ctx, name, *args, **options)
    reach(f"after {name}")
    return value

async def mortal_authorize(ctx, *args, **options):
    value = await authorize(ctx, *args, **options)
    reach("after approval")
    return value

Context.step, Context.delegate, Context.authorize = mortal_step, mortal_delegate, mortal_authorize
"""
# Each life is a fork, which spares it the imports.
REVIVING = """
import os, runpy, signal
import depute.cli.serve, depute.client.client, depute.server.app, depute.trust.ap2

while child := os.fork():
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
runpy.run_module("depute", run_name="__main__")
"""
POINTS = {
    "shopper": ["after offer", "after approval", "after order"],
    "merchant": ["in sign", "in ap2 order", "after pay"],
    "processor": ["in ap2 payment", "after ap2 payment", "in charge"],
}
APPROVE = """
import asyncio, sys, wallet
from depute import Client

async def main():
    async with Client(sys.argv[1], retries=30) as shopper:
        await wallet.approve(await shopper.get(sys.argv[2]))

asyncio.run(main())
"""


def test_one_command_runs_the_example():
    command = [sys.executable, EXAMPLE / "run.py"]
    said = subprocess.check_output(command, text=True, env=environment())
    assert said.count("Ordered, with payment") == 3
    assert said in (ROOT / "docs/payments.md").read_text()
    assert "Refused. The mandate would be overspent" in said.splitlines()[-1]


async def test_killing_each_agent_at_three_points_leaves_exactly_one_payment(tmp_path):
    for name in ("person", *POINTS):
        (tmp_path / f"{name}.jwk").write_text(json.dumps(jwk := key()))
        (tmp_path / f"{name}.jwks").write_text(json.dumps(public(jwk)))
    (tmp_path / "mortal.py").write_text(MORTAL)
    ports = {name: reserve_port() for name in POINTS}
    urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    env = {f"{name.upper()}_URL": url for name, url in urls.items()} | {"PYTHONPATH": str(EXAMPLE)}
    lives = []

    def keep_alive(name):
        flags = [f"--port={ports[name]}", f"--url={urls[name]}", f"--signing-key={name}.jwk"]
        flags += [f"--store=sqlite:///{name}.db", "--lease=500ms", "--allow-outbound=127.0.0.1"]
        own = {"NAME": name, "POINTS": ",".join(POINTS[name])}
        command = [sys.executable, "-c", REVIVING, "serve", "mortal.py", *flags]
        lives.append(Process(command, tmp_path, env | own))

    async def buy(shopper):
        task = await shopper.send({"item": "beans", "quantity": 2}, skill="buy")
        assert task.state is TaskState.AUTH_REQUIRED, task.text
        lives.append(
            person := Process(
                [sys.executable, "-c", APPROVE, urls["shopper"], task.id], tmp_path, env
            )
        )
        assert await person.exit_code() == 0

        async def ended():
            return (now := await shopper.get(task)).state.terminal and now

        return await until(ended, patience=100)

    try:
        for name in POINTS:
            keep_alive(name)
        await asyncio.gather(*(life.ready() for life in lives))
        async with Client(urls["shopper"], retries=30) as shopper:
            task = await buy(shopper)
    finally:
        for life in lives:
            life.kill()
            print(life.output)
    assert (task.state, task.text) == (TaskState.COMPLETED, "Ordered, with payment 1.")
    assert len(list(tmp_path.glob("died *"))) == 9
    with contextlib.closing(sqlite3.connect(tmp_path / "bank.db")) as bank:
        assert bank.execute("SELECT payee, cents FROM payments").fetchall() == [("roastery", 2500)]
