"""Runs several servers on one socket: starts them, replaces any that crashes, and stops them."""

import contextlib
import ctypes
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, NamedTuple

from depute.backoff import Backoff
from depute.protocol.errors import SetupError
from depute.server.uvicorn.server import DUPLICATE_SIGNAL_SECONDS

log = logging.getLogger("depute")

# Not `fork`: gRPC, and much that a skill imports, does not survive one.
SPAWN = multiprocessing.get_context("spawn")
_POLL_SECONDS = 0.1
# After each crash within this time of a start, the delay before the next start doubles.
_STABLE_SECONDS = 10.0
_BACKOFF = Backoff(0.25, 30.0)
# For a worker that had begun to run tasks. One of those may be the cause, which only more runs
# find.
_MAX_DELAY_AFTER_WORK = 1.0

# A worker's main function. It is given its number, what to call before it runs any task, and what
# to call with its start-up message.
Work = Callable[[int, Callable[[], None], Callable[[str], None]], None]


class _StartReport(NamedTuple):
    """What a worker says, once: its start-up message, or why it could not start."""

    is_serving: bool
    text: str


@dataclass
class _Slot:
    number: int
    process: BaseProcess | None = None
    reports: Connection | None = None
    report: _StartReport | None = None
    # When its worker began to serve or, if it has none, when the next may start.
    since: float = 0.0
    crashes: int = 0
    # Set by its worker. A task may kill that before it has reported, which is no failure to start.
    has_begun: Any = field(default_factory=lambda: SPAWN.RawValue(ctypes.c_bool))

    @property
    def is_serving(self) -> bool:
        return self.report is not None and self.report.is_serving


class Supervisor:
    def __init__(self, work: Work, count: int, stop_timeout: float) -> None:
        self._work = work
        self._slots = [_Slot(number) for number in range(count)]
        self._stop_timeout = stop_timeout
        self._stopped_at: float | None = None
        self._started: list[_Slot] = []
        self._message = ""

    def run(self, listener: socket.socket, on_start: Callable[[str], None]) -> None:
        """Serves until SIGTERM or SIGINT. Raises `SetupError` if the workers cannot start."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        try:
            # One goes first, so that a mistake is reported only once.
            if self._start(self._slots[:1]) and self._start(self._slots[1:]):
                on_start(self._message)
                while self._stopped_at is None:
                    self._replace_crashed(is_starting=False)
        finally:
            # Or it would go on taking connections that nobody answers.
            listener.close()
            self._stop()

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if self._stopped_at is None:
            self._stopped_at = time.monotonic()
        elif time.monotonic() - self._stopped_at > DUPLICATE_SIGNAL_SECONDS:
            for process in self._processes():
                process.kill()
            os._exit(128 + number)

    def _start(self, slots: list[_Slot]) -> bool:
        self._started += slots
        while self._stopped_at is None and slots:
            self._replace_crashed(is_starting=True)
            slots = [slot for slot in slots if not slot.is_serving]
        return self._stopped_at is None

    def _replace_crashed(self, *, is_starting: bool) -> None:
        for slot in self._started:
            if not (slot.process or self._stopped_at) and time.monotonic() >= slot.since:
                self._spawn(slot)
        for slot, had_served, how in self._crashes():
            # While others serve, the cause may be one that passes, as a database's restart.
            may_pass = not is_starting and any(each.is_serving for each in self._slots)
            if not (had_served or may_pass):
                raise SetupError(how)
            now = time.monotonic()
            is_stable = had_served and now - slot.since > _STABLE_SECONDS
            slot.crashes = 0 if is_stable else slot.crashes + 1
            pause = _BACKOFF.delay(slot.crashes)
            pause = min(pause, _MAX_DELAY_AFTER_WORK) if had_served else pause
            slot.since = now + pause
            log.warning("%s Another worker starts in %gs.", how, pause)

    def _spawn(self, slot: _Slot) -> None:
        slot.reports, theirs = SPAWN.Pipe(duplex=False)
        with theirs:
            slot.has_begun.value = False
            arguments = (self._work, slot.number, slot.has_begun, theirs)
            process = SPAWN.Process(target=_worker_main, args=arguments)
            process.start()
        slot.process = process

    def _crashes(self) -> Iterator[tuple[_Slot, bool, str]]:
        """After a moment: each slot whose worker has crashed, whether that had served, and how."""
        wait([slot.reports for slot in self._slots if slot.reports], _POLL_SECONDS)
        for slot in self._slots:
            process = slot.process
            code = process.exitcode if process else None
            if slot.reports and (slot.reports.poll() or code is not None):
                with slot.reports, contextlib.suppress(EOFError):
                    if slot.reports.poll():
                        slot.report, slot.since = slot.reports.recv(), time.monotonic()
                slot.reports = None
                self._message = (
                    slot.report.text if slot.report and slot.is_serving else self._message
                )
                if process and slot.report and not slot.is_serving:
                    # It has cleaned up, but a thread of the user's could keep it from exiting.
                    process.kill()
            # Ctrl-C reaches the workers too, and one that it has stopped has not crashed.
            if process is None or code is None or self._stopped_at:
                continue
            report, had_served = (
                slot.report,
                slot.is_serving if slot.report else slot.has_begun.value,
            )
            slot.process = slot.report = None
            end = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            how = f"Worker {process.pid} {end}{'' if had_served else ' as it started'}."
            yield slot, had_served, report.text if report and not had_served else how

    def _stop(self) -> None:
        deadline = time.monotonic() + self._stop_timeout
        for process in self._processes():
            process.terminate()
        for process in self._processes():
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def _processes(self) -> list[BaseProcess]:
        return [slot.process for slot in self._slots if slot.process]


def _worker_main(work: Work, number: int, has_begun: Any, reports: Connection) -> None:
    # Until the server has handlers of its own, Ctrl-C ends this without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        work(
            number,
            partial(setattr, has_begun, "value", True),
            lambda text: reports.send(_StartReport(True, text)),
        )
    except SetupError as error:
        with contextlib.suppress(BrokenPipeError):
            reports.send(_StartReport(False, str(error)))
        raise SystemExit(1) from None


def _exit_with_parent() -> None:
    """Without a drain, which would keep the port from whoever starts the server again."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
