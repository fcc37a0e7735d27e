"""Kills the server of `depute.testing.connect` in mid-work, at a chosen write to its store."""

import asyncio

from depute.protocol.errors import UnavailableError
from tests.support.internals import advance_clock, is_run_ending, runtime_of, store_in


def is_running(ctx):
    """Whether a skill's run is live, as opposed to parking, stopping or on a crashed server."""
    write = store_in(ctx).write
    return not is_run_ending(ctx) and not (isinstance(write, _Fuse) and write.has_crashed)


class Kill:
    """The end of the present server. `due` is set at its store's write with the given number.

    A `crash` is "before" or "after" that write reaches the disk. Nothing is committed from then on,
    and nobody learns the fate of the writes under way. Without one, the server gets `grace`.
    """

    def __init__(self, remote, writes, *, crash=None, grace=0):
        self.due = asyncio.Event()
        self._remote, self._crash, self._grace = remote, crash, grace
        self._runtime = runtime_of(remote)
        store = self._runtime.store
        store.write = fuse = _Fuse(store, writes, crash, self.due)
        store.claim = fuse.claim

    async def restart(self):
        # `connect` allows no grace, and settings are frozen.
        object.__setattr__(self._runtime.settings, "grace", self._grace)
        await self._remote.restart()
        if self._crash:
            advance_clock(self._remote, self._runtime.settings.lease)


class _Fuse:
    def __init__(self, store, writes, crash, due):
        self._write, self._claim = store.write, store.claim
        self._left, self._crash, self._due = writes, crash, due

    @property
    def has_crashed(self):
        return bool(self._crash) and self._due.is_set()

    async def __call__(self, change):
        self._left -= 1
        is_last = self._left == 0
        if is_last and self._crash != "after":
            self._due.set()
        self._check()
        position = await self._write(change)
        if is_last:
            self._due.set()
        self._check()
        return position

    async def claim(self, *args, **options):
        return [] if self.has_crashed else await self._claim(*args, **options)

    def _check(self):
        if self.has_crashed:
            raise UnavailableError("The server has crashed.")
