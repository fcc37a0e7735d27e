"""A loopback HTTP server that gives every request to one function."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def answering(handler, host="127.0.0.1"):
    """Gives the port."""
    runner = web.ServerRunner(web.Server(handler))
    await runner.setup()
    try:
        await web.TCPSite(runner, host, 0).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
