"""Sends the calls of LangChain's models and tools to the recorder of the run that makes them.

A graph holds them in closures, and a callback can watch a call but not answer it. So the methods
of the two base classes are wrapped. Outside a task, the wrappers only pass each call on.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from depute.integrations.langgraph.recorder import Recorder, current_recorder

Method = Callable[..., Any]


@functools.cache
def install() -> None:
    BaseChatModel.agenerate = _awaited(BaseChatModel.agenerate, Recorder.model)
    BaseChatModel.generate = _blocking(BaseChatModel.generate, Recorder.model)
    BaseChatModel.astream = _streamed(BaseChatModel.astream)
    BaseTool.arun = _awaited(BaseTool.arun, Recorder.tool)
    BaseTool.run = _blocking(BaseTool.run, Recorder.tool)


def _awaited(method: Method, record: Method) -> Method:
    @functools.wraps(method)
    async def wrapper(self: Any, *args: Any, **options: Any) -> Any:
        recorder = current_recorder()
        if not (recorder and recorder.loop is _running_loop()):
            return await method(self, *args, **options)
        return await record(recorder, self, functools.partial(method, self), *args, **options)

    return wrapper


def _streamed(method: Method) -> Method:
    @functools.wraps(method)
    async def wrapper(self: Any, *args: Any, **options: Any) -> AsyncIterator[Any]:
        recorder, start = current_recorder(), functools.partial(method, self)
        if recorder and recorder.loop is _running_loop():
            start = functools.partial(recorder.stream, self, start)
        source = start(*args, **options)
        async with contextlib.aclosing(source):
            async for chunk in source:
                yield chunk

    return wrapper


def _blocking(method: Method, record: Method) -> Method:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **options: Any) -> Any:
        recorder = current_recorder()
        # A call that blocks the task's loop cannot wait for that loop to record it.
        if not recorder or recorder.loop is _running_loop():
            return method(self, *args, **options)
        return _from_thread(
            recorder.loop,
            lambda call: record(recorder, self, call, *args, **options),
            functools.partial(method, self),
        )

    return wrapper


def _from_thread(loop: asyncio.AbstractEventLoop, record: Method, method: Method) -> Any:
    """Record on the loop, but call in this thread, since the pool may have no other left."""
    jobs: SimpleQueue[tuple[Future[Any], Method] | None] = SimpleQueue()

    def call(*args: Any, **options: Any) -> Awaitable[Any]:
        outcome: Future[Any] = Future()
        jobs.put((outcome, functools.partial(copy_context().run, method, *args, **options)))
        return asyncio.wrap_future(outcome)

    recording = asyncio.run_coroutine_threadsafe(record(call), loop)
    recording.add_done_callback(lambda _: jobs.put(None))
    while job := jobs.get():
        outcome, run = job
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(run())
            except Exception as error:
                outcome.set_exception(error)
    return recording.result()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
