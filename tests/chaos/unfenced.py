"""The chaos agent, on a store that is never told which epoch a runner believes it has."""

from depute.engine import lifespan
from tests.chaos.agent import agent  # noqa: F401

_open_store = lifespan.open_store


async def _open_unfenced(*arguments, **options):
    store = await _open_store(*arguments, **options)
    write = store.write

    def write_unfenced(change):
        change.fence = None
        return write(change)

    store.write = write_unfenced
    return store


lifespan.open_store = _open_unfenced
