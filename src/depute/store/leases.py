"""This process as a holder of leases, and the thread that keeps them from running out."""

import asyncio
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable

from depute.protocol.errors import UnavailableError

log = logging.getLogger("depute.store")

_RETRY_SECONDS = 0.25


class LeaseHolder:
    """The store renews the lease of a task from `hold` until `let_go`."""

    def __init__(self, lease: float, clock: Callable[[], float] = time.time) -> None:
        self.id = f"{os.getpid()}-{secrets.token_hex(12)}"
        self.lease = lease
        self.clock = clock
        self._tasks: set[str] = set()

    def hold(self, task_id: str) -> None:
        self._tasks.add(task_id)

    def let_go(self, task_id: str) -> None:
        self._tasks.discard(task_id)

    def tasks(self) -> list[str]:
        """Safe from any thread, since a set is copied in one step."""
        return list(self._tasks)


def process_of(holder: str) -> str:
    """The process id in a `LeaseHolder`'s id."""
    return holder.partition("-")[0]


class LeaseRenewer:
    """Calls `renew` when a quarter of the lease has run, on a thread of its own.

    So a skill that blocks the event loop loses no lease. `finish` runs there at the end.
    """

    def __init__(
        self,
        holder: LeaseHolder,
        renew: Callable[[], object],
        finish: Callable[[], object] = lambda: None,
    ) -> None:
        self._holder = holder
        self._renew = renew
        self._finish = finish
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="depute-leases", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        pause = usual = self._holder.lease / 4
        while not self._stopped.wait(pause):
            try:
                if self._holder.tasks():
                    self._renew()
                pause = usual
            except UnavailableError as error:
                if pause == usual:
                    log.warning("Leases were not renewed. %s", error)
                pause = min(_RETRY_SECONDS, usual / 2)
            except Exception:
                log.exception("Leases were not renewed.")
        self._finish()

    async def stop(self) -> None:
        self._stopped.set()
        await asyncio.to_thread(self._thread.join)
