"""Runs several servers on one socket: starts them, replaces the dead, and stops them all."""

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import NamedTuple

from depute.protocol.errors import SetupError
from depute.server.uvicorn.server import DUPLICATE_SIGNAL_SECONDS

log = logging.getLogger("depute")

# Not `fork`: gRPC, and much that a skill imports, does not survive one.
SPAWN = multiprocessing.get_context("spawn")
_POLL_SECONDS = 0.1
# A worker that dies younger than this waits twice as long as the one before it to be replaced.
_STABLE_SECONDS = 10.0
_MIN_PAUSE, _MAX_PAUSE = 0.25, 30.0

# A worker's life. It is given its number, and what to call with its start-up message.
Work = Callable[[int, Callable[[str], None]], None]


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
    pause: float = 0.0

    @property
    def is_serving(self) -> bool:
        return self.report is not None and self.report.is_serving


class Supervisor:
    def __init__(self, work: Work, count: int, patience: float) -> None:
        self._work = work
        self._places = [_Slot(number) for number in range(count)]
        self._patience = patience
        self._stopped_at: float | None = None

    def run(self, listener: socket.socket, on_start: Callable[[str], None]) -> None:
        """Serves until SIGTERM or SIGINT. Raises `SetupError` if the workers cannot start."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        try:
            # One goes first, so that a mistake is met, and told, only once.
            if self._start(self._places[:1]) and self._start(self._places[1:]):
                assert self._places[0].report
                on_start(self._places[0].report.text)
                self._keep()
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

    def _start(self, places: list[_Slot]) -> bool:
        for place in places:
            self._spawn(place)
        while self._stopped_at is None and not all(place.is_serving for place in places):
            for _, _, how in self._crashes():
                raise SetupError(how)
        return self._stopped_at is None

    def _keep(self) -> None:
        while self._stopped_at is None:
            for place, had_served, how in self._crashes():
                # While others serve, the cause may be one that passes, as a database's restart.
                if not (had_served or any(each.is_serving for each in self._places)):
                    raise SetupError(how)
                now = time.monotonic()
                is_settled = had_served and now - place.since > _STABLE_SECONDS
                longer = min(max(2 * place.pause, _MIN_PAUSE), _MAX_PAUSE)
                place.pause = 0.0 if is_settled else longer
                place.since = now + place.pause
                log.warning("%s Another worker starts in %gs.", how, place.pause)
            for place in self._places:
                if not (place.process or self._stopped_at) and time.monotonic() >= place.since:
                    self._spawn(place)

    def _spawn(self, place: _Slot) -> None:
        place.reports, theirs = SPAWN.Pipe(duplex=False)
        with theirs:
            process = SPAWN.Process(target=_worker_main, args=(self._work, place.number, theirs))
            process.start()
        place.process = process

    def _crashes(self) -> Iterator[tuple[_Slot, bool, str]]:
        """After a moment: each place whose worker has died, whether that had served, and how."""
        wait([place.reports for place in self._places if place.reports], _POLL_SECONDS)
        for place in self._places:
            process = place.process
            code = process.exitcode if process else None
            if place.reports and (place.reports.poll() or code is not None):
                with place.reports, contextlib.suppress(EOFError):
                    if place.reports.poll():
                        place.report, place.since = place.reports.recv(), time.monotonic()
                place.reports = None
                if process and place.report and not place.is_serving:
                    # It has cleaned up, but a thread of the user's could keep it from exiting.
                    process.kill()
            # Ctrl-C reaches the workers too, and one that it has stopped has not died.
            if process is None or code is None or self._stopped_at:
                continue
            report, had_served = place.report, place.is_serving
            place.process = place.report = None
            end = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            how = f"Worker {process.pid} {end}{'' if had_served else ' as it started'}."
            yield place, had_served, report.text if report and not had_served else how

    def _stop(self) -> None:
        deadline = time.monotonic() + self._patience
        for process in self._processes():
            process.terminate()
        for process in self._processes():
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def _processes(self) -> list[BaseProcess]:
        return [place.process for place in self._places if place.process]


def _worker_main(work: Work, number: int, reports: Connection) -> None:
    # Until the server has handlers of its own, Ctrl-C ends this without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        work(number, lambda text: reports.send(_StartReport(True, text)))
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
