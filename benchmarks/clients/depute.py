"""`depute.Client` on its defaults, one for all callers."""

from contextlib import asynccontextmanager

from depute import Client, TaskState


@asynccontextmanager
async def echoes(url: str, callers: int):
    async def echo(text: str) -> tuple[str, bool, str]:
        task = await remote.send(text, skill="echo")
        return task.id, task.status.state is TaskState.COMPLETED, task.text

    async with Client(url, binding="JSONRPC") as remote:
        yield [echo] * callers
