"""Writes the marks that tell a replay which call an event belongs to, and where it stands."""

import time

from depute.engine.calls import Call
from depute.engine.log import Event, Mark, Record


class Marks:
    def __init__(self, code: str) -> None:
        # The version of the code, until a mark of this run has given it.
        self._code = code
        # Admitted calls of which the log does not know yet. Most end before it has to.
        self._unlogged: dict[Call, None] = {}

    def begin(self, call: Call) -> None:
        call.began = time.monotonic()
        if not call.is_in_log:
            self._unlogged[call] = None

    def forget(self, call: Call) -> None:
        self._unlogged.pop(call, None)

    def take_begun(self) -> dict[Call, None]:
        """The calls that are under way, and have yet to get a mark."""
        calls, self._unlogged = self._unlogged, {}
        return calls

    def of(self, call: Call, event: Event, record: Record | None) -> Mark:
        mark = Mark(event, inner=call.is_inner)
        if record is None or record.key != call.key:
            mark.key = call.key
        if not call.is_in_log:
            call.is_in_log = True
            mark.args, mark.branch = call.args or None, call.branch
            mark.code, self._code = self._code, ""
        if event == "cancelled" and call.is_admitted:
            mark.took = round(time.monotonic() - call.began, 3)
        mark.thread = call.is_from_thread
        if event != "begun":
            mark.output = call.output
        return mark
