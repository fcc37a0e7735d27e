"""Knows whether the disk is full, from the first write that fails until there is room again."""

import logging
import os
import sqlite3
import tempfile
from pathlib import Path

from depute.store.interface import OutageError

log = logging.getLogger("depute.store")

# A small commit may still fit into the WAL of a full disk, so its success would prove nothing.
_ENOUGH_BYTES = 2**20
_NO_ROOM = "The task store cannot be written: its disk is full or failing. Try again later."


class DiskSpace:
    """A full disk is an outage, so running tasks wait with their finished steps."""

    def __init__(self, path: Path | None) -> None:
        self._folder = path.parent if path else None
        self.is_short = False

    def raise_if_cause(self, error: sqlite3.Error) -> None:
        # A quota, and a limit on the size of files, are I/O errors to SQLite.
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if self._folder and code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            if not self.is_short:
                log.error("The task store in %s cannot be written: %s", self._folder, error)
            self.is_short = True
            raise OutageError(_NO_ROOM) from error

    def check(self) -> None:
        """Raises unless there is room again. It writes a file, so it belongs on a thread."""
        try:
            with tempfile.TemporaryFile(dir=self._folder) as trial:
                trial.write(os.urandom(_ENOUGH_BYTES))  # which no file system can compress
                trial.flush()
                os.fsync(trial.fileno())
        except OSError as error:
            raise OutageError(_NO_ROOM) from error
        if self.is_short:
            log.warning("The task store's disk has room again.")
        self.is_short = False
