"""Calls a user's function, whether it is a coroutine, a generator or a plain one that may block."""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any


async def call(threads: Executor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if is_async(fn):
        result = fn(*args, **kwargs)
    else:
        result = await asyncio.wrap_future(
            in_thread(threads, functools.partial(fn, *args, **kwargs))
        )
    return await result if inspect.isawaitable(result) else result


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn)


async def iterate(threads: Executor, values: Iterator[Any]) -> AsyncGenerator[Any, None]:
    """A plain generator's values, each made in a thread."""
    end = object()
    # One context for all of them, so that a variable which the generator sets stays set.
    context = contextvars.copy_context()
    step = functools.partial(next, values, end)
    while (value := await asyncio.wrap_future(in_thread(threads, step, context))) is not end:
        yield value


def in_thread(
    threads: Executor, work: Callable[[], Any], context: contextvars.Context | None = None
) -> Future[Any]:
    def guarded() -> Any:
        try:
            return work()
        except StopIteration as error:  # a future cannot carry it, and would never end
            raise RuntimeError("The function raised StopIteration") from error

    return threads.submit((contextvars.copy_context() if context is None else context).run, guarded)
