"""Follows a remote task for one tool call, and renders how it ended."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any

import anyio
from mcp import types

from depute import (
    Client,
    DeputeError,
    InvalidAgentResponseError,
    Message,
    Part,
    Task,
    TaskState,
    TaskStatusUpdateEvent,
)
from depute.integrations._remote import quoted
from depute.integrations.mcp.content import as_content
from depute.protocol.model import Artifact, has_separate_texts
from depute.protocol.structured_input import AnsweredBy

_CANCEL_SECONDS = 5


class Errand:
    """Leaving it by cancellation cancels the remote task."""

    def __init__(
        self,
        agent: Client,
        report: Callable[[float, None, str], Awaitable[None]],
        task_id: str = "",
    ) -> None:
        self.agent = agent
        self.task_id = task_id
        self._report = report
        self._count = itertools.count(1)
        self._begun = asyncio.Event()
        self._following: asyncio.Task[Task | Message] | None = None

    async def __aenter__(self) -> "Errand":
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if not isinstance(error, asyncio.CancelledError):
            return
        with anyio.CancelScope(shield=True):
            if self._following:
                # A message that is on its way makes a task, whose id is needed to cancel it.
                with anyio.move_on_after(0 if self.task_id else _CANCEL_SECONDS):
                    await self._begun.wait()
                self._following.cancel()
                await asyncio.gather(self._following, return_exceptions=True)
            with anyio.move_on_after(_CANCEL_SECONDS), contextlib.suppress(DeputeError):
                if self.task_id:
                    await self.agent.cancel(self.task_id)

    async def follow(self, events: Any) -> Task | Message:
        """Passes on a stream's progress, and gives the task once it has ended or asks."""
        self._following = asyncio.create_task(self._follow(events))
        self._following.add_done_callback(lambda _: self._begun.set())
        return await asyncio.shield(self._following)

    async def resume(
        self, task: Task, answer: Any, answered_by: AnsweredBy = "agent"
    ) -> Task | Message:
        if task.state.terminal:
            return task
        if task.state is TaskState.INPUT_REQUIRED and answer is not None:
            stream = self.agent.stream(
                answer, task_id=task, context_id=task.context_id, answered_by=answered_by
            )
            return await self.follow(stream)
        return await self.agent.wait(task.id)

    async def _follow(self, events: AsyncGenerator[Any]) -> Task | Message:
        async with contextlib.aclosing(events):
            async for event in events:
                if isinstance(event, Message):
                    return event
                self.task_id = event.id if isinstance(event, Task) else event.task_id
                self._begun.set()
                if not isinstance(event, Task | TaskStatusUpdateEvent):
                    continue
                if event.state is TaskState.AUTH_REQUIRED:
                    break
                if event.state is TaskState.WORKING and (said := event.status.message):
                    await self._report(next(self._count), None, said.text[:1000])
        if not self.task_id:
            raise InvalidAgentResponseError("The agent sent neither a task nor a message.")
        return await self.agent.get(self.task_id, history_length=0)


def outcome(result: Task | Message) -> types.CallToolResult:
    if isinstance(result, Message):
        parts = result.parts
    else:
        said = result.status.message
        if result.state is not TaskState.COMPLETED:
            reason = f": {quoted(said.text, 4000)}" if said else "."
            return failure(f"The agent's task ended as {result.state.name}{reason}")
        parts = [part for artifact in result.artifacts for part in _joined(artifact)]
        parts = parts or (said.parts if said else [])
    data = result.data
    structured = data if data is None or isinstance(data, dict) else {"result": data}
    return types.CallToolResult(content=as_content(parts), structured_content=structured)


def failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def _joined(artifact: Artifact) -> Iterator[Part]:
    """An artifact's parts, with its chunks of text made one."""
    are_chunks = not has_separate_texts(artifact)
    for is_text, run in itertools.groupby(artifact.parts, lambda part: part.text is not None):
        if is_text and are_chunks:
            yield Part(text="".join(part.text or "" for part in run))
        else:
            yield from run
