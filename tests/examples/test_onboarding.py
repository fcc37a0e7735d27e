"""The flagship example, as it is and with each of its three processes killed in turn."""

import asyncio
import contextlib
import itertools
import os
import random
import sqlite3
import subprocess
import sys

import pytest

from depute import Client, TaskState
from depute.push import Receiver
from tests.support.paths import ROOT
from tests.support.ports import reserve_port
from tests.support.processes import Process, environment, until

EXAMPLE = ROOT / "examples/onboarding"
RUNS = int(os.environ.get("ONBOARDING_RUNS", "3"))


def test_one_command_runs_the_example_and_the_hr_agent_is_short():
    command = [sys.executable, EXAMPLE / "run.py"]
    said = subprocess.check_output(command, text=True, env=environment())
    assert "HR says: COMPLETED {'account': 1, 'order': 2}" in said
    assert said.split()[-2:] == ["webhook:", "COMPLETED"]
    assert len((EXAMPLE / "hr.py").read_text().splitlines()) < 40


class Company:
    def __init__(self, folder):
        self.folder = folder
        self.lives = {name: [] for name in ("hr", "it", "inbox")}
        self.ports = {name: str(reserve_port()) for name in self.lives}
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self.ports.items()}

    async def start(self, name):
        flags = ["--url", self.urls[name], "--store", f"sqlite:///{name}.db", "--lease=500ms"]
        serve = ["depute", "serve", name, *flags, "--allow-outbound=127.0.0.1"]
        command = ["uvicorn", "inbox:receiver", "--no-access-log"] if name == "inbox" else serve
        env = {"PYTHONPATH": str(EXAMPLE), "IT_URL": self.urls["it"]}
        life = Process(
            [sys.executable, "-m", *command, "--port", self.ports[name]], self.folder, env
        )
        self.lives[name].append(life)
        await until(lambda: f"127.0.0.1:{self.ports[name]}" in life.output)

    async def kill_in_turn(self, seeded):
        for name in seeded.sample(list(self.lives), 3):
            await asyncio.sleep(seeded.choice([seeded.uniform(0, 0.08), seeded.uniform(0, 0.8)]))
            self.lives[name][-1].kill()
            await self.start(name)

    def heard(self):
        """What the inbox has printed. An event that it died on may come twice in a row."""
        lines = "".join(life.output for life in self.lives["inbox"]).splitlines()
        events = [line.removeprefix("webhook:").strip() for line in lines if "webhook:" in line]
        return [event for event, _ in itertools.groupby(events)]

    def close(self):
        for life in itertools.chain(*self.lives.values()):
            life.kill()
            print(life.output)


@pytest.mark.parametrize("seed", range(RUNS))
async def test_killing_each_process_in_turn_loses_nothing_and_doubles_nothing(tmp_path, seed):
    seeded = random.Random(seed)
    with contextlib.closing(Company(tmp_path)) as company:
        await asyncio.gather(*map(company.start, company.lives))
        receiver = Receiver(print, url=company.urls["inbox"], store=tmp_path / "receiver.db")
        async with Client(company.urls["hr"], retries=20) as hr:
            await hr.card()
            hiring = hr.send({"email": "new@example.com"}, push=receiver.config())
            task, _ = await asyncio.gather(hiring, company.kill_in_turn(seeded))
            answering = hr.send({"model": "light"}, task_id=task.id)
            task, _ = await asyncio.gather(answering, company.kill_in_turn(seeded))
        assert (task.state, task.data) == (TaskState.COMPLETED, {"account": 1, "order": 2})
        with contextlib.closing(sqlite3.connect(tmp_path / "books.db")) as books:
            entries = books.execute("SELECT kind, detail FROM entries").fetchall()
        assert entries == [("account", "new@example.com"), ("order", "light for engineer")]
        async with Client(company.urls["it"]) as it:
            assert (await it.list()).total_size == 1
        await until(lambda: "COMPLETED" in company.heard())
        heard = company.heard()
    states = [event.split()[0] for event in heard]
    expected = ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "WORKING", "result", "COMPLETED"]
    assert [state for state, _ in itertools.groupby(states)] == expected
    assert "WORKING 'Ordering'" in heard
    assert "WORKING 'Waiting for the supplier'" in heard
