"""Makes `waiting/FRAMEWORK.sql`: a store with a task that waits for its first answer.

Run it in the framework's environment, with the release's `src` first on PYTHONPATH:

    FRAMEWORK=adk python -m tests.integrations.frameworks.durable.make_waiting
"""

import asyncio
import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

from depute import TaskState
from depute.testing import connect
from tests.integrations.frameworks.durable.served import agent_of, clerks
from tests.integrations.frameworks.durable.stage import REQUEST, Stage


async def make(store):
    async with Stage().serving() as stage:
        os.environ["STAGE_URL"] = stage.url
        async with connect(agent_of(clerks().with_question()), store=store) as remote:
            task = await remote.send(REQUEST)
            assert task.state is TaskState.INPUT_REQUIRED, task


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(make(f"sqlite:///{folder}/depute.db"))
        with contextlib.closing(sqlite3.connect(f"{folder}/depute.db")) as database:
            dump = "\n".join(database.iterdump())
            for name in ("application_id", "user_version"):
                dump += f"\nPRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
    (Path(__file__).parent / "waiting" / f"{os.environ['FRAMEWORK']}.sql").write_text(dump + "\n")
