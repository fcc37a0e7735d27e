"""Limits how many tasks one caller may have under way."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator

from depute.protocol.errors import RateLimitedError
from depute.store.interface import Scope, Store

# A task is counted twice between its first commit and the news of that, which is soon over.
_DOUBT_SECONDS, _AGAIN_SECONDS = 0.5, 0.01


class _Account:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        # Tasks that the store may have yet to count, and direct calls, which it never will.
        self.beginning = 0


class Quota:
    def __init__(self, store: Store, most: int) -> None:
        self._store = store
        self._most = most
        self._accounts = weakref.WeakValueDictionary[Scope, _Account]()

    @contextlib.asynccontextmanager
    async def place(self, scope: Scope) -> AsyncIterator[None]:
        """Around the making of a task, as far as its first commit."""
        account = self._accounts.setdefault(scope, _Account())
        give_up = time.monotonic() + _DOUBT_SECONDS
        async with account.turn:
            while account.beginning + (stored := await self._store.under_way(scope)) >= self._most:
                if stored >= self._most or time.monotonic() > give_up:
                    raise RateLimitedError(
                        f"A caller may have {self._most} tasks under way (max_per_caller)"
                    )
                await asyncio.sleep(_AGAIN_SECONDS)
            account.beginning += 1
        try:
            yield
        finally:
            account.beginning -= 1
