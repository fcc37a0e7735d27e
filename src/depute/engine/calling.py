"""Calls a user's function, whether it is a coroutine, a generator or a plain one that may block."""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Executor
from typing import Any


async def call(threads: Executor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        result = fn(*args, **kwargs)
    else:
        result = await _in_thread(threads, functools.partial(fn, *args, **kwargs))
    return await result if inspect.isawaitable(result) else result


async def iterate(threads: Executor, values: Iterator[Any]) -> AsyncGenerator[Any, None]:
    """A plain generator's values, each made in a thread."""
    end = object()
    while (value := await _in_thread(threads, lambda: next(values, end))) is not end:
        yield value


def _in_thread(threads: Executor, work: Callable[[], Any]) -> "asyncio.Future[Any]":
    def guarded() -> Any:
        try:
            return work()
        except StopIteration as error:  # a future cannot carry it, and would never end
            raise RuntimeError("The function raised StopIteration") from error

    context = contextvars.copy_context()
    return asyncio.get_running_loop().run_in_executor(threads, context.run, guarded)
