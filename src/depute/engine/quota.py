"""Limits how many tasks one caller may have under way."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from depute.protocol.errors import RateLimitedError
from depute.store.interface import Scope, Store


class Quota:
    def __init__(self, store: Store, most: int) -> None:
        self._store = store
        self._most = most
        # Tasks that the store has yet to count, and direct calls, which it never will.
        self._beginning: Counter[Scope] = Counter()

    @contextlib.asynccontextmanager
    async def place(self, scope: Scope) -> AsyncIterator[None]:
        """Around the making of a task, as far as its first commit."""
        ahead = self._beginning[scope]
        self._beginning[scope] += 1
        try:
            if ahead + await self._store.under_way(scope) >= self._most:
                raise RateLimitedError(
                    f"A caller may have {self._most} tasks under way (max_per_caller)"
                )
            yield
        finally:
            self._beginning[scope] -= 1
            if not self._beginning[scope]:
                del self._beginning[scope]
