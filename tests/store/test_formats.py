"""A store of every format opens whole, and its tasks go on."""

import shutil
from pathlib import Path

import pytest

from depute import TaskState
from depute.testing import connect
from tests.store.formats.agent import agent

STORES = sorted((Path(__file__).parent / "formats").glob("*.db"))


@pytest.mark.parametrize("stored", STORES, ids=lambda path: path.stem)
async def test_ended_waiting_and_half_done_tasks_open_and_finish(stored, tmp_path):
    shutil.copy(stored, tmp_path / "old.db")
    async with connect(agent, store=f"sqlite:///{tmp_path}/old.db") as remote:
        # Past the timer and the dead server's lease, whatever the clock said when this was made.
        await remote.skip(100 * 365 * 86400)
        tasks = {task.history[0].text: task for task in await remote.list()}
        await remote.send("an answer, ", task_id=tasks["asking"].id)
        done = {text: await remote.wait(task) for text, task in tasks.items()}
        assert {task.state for task in done.values()} == {TaskState.COMPLETED}
        assert {text: task.text for text, task in done.items()} == {
            "ended": "the first run, ended",
            "asking": "the first run, an answer, asking",
            "sleeping": "the first run, sleeping",
            "half done": "the first run, half done",
        }
        retry = await remote.send("ended", message_id="00000000-0000-4000-8000-000000000001")
        assert retry.id == tasks["ended"].id
