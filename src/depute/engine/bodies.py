"""Bounds the large messages that a server holds at once, for requests or for running tasks."""

from depute.protocol.errors import UnavailableError

# Smaller ones are bounded by the number of connections, and get through a flood of large ones.
SMALL_BYTES = 64 * 1024


class Bodies:
    """Counts what has arrived, not what is announced, so a place cannot be taken with a header."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._total = 0
        self._held: dict[object, int] = {}

    def hold(self, request: object, size: int, announced: int = 0) -> None:
        """Note that `size` bytes of a request are here. One that is alone is never refused."""
        others = self._total - self._held.get(request, 0)
        if others and others + max(size, announced) > self._most:
            self.release(request)
            raise UnavailableError(
                f"The agent is busy: large requests fill its {self._most} bytes for them "
                "(max_buffered). Try again later."
            )
        self._held[request], self._total = size, others + size

    def release(self, request: object) -> None:
        self._total -= self._held.pop(request, 0)
