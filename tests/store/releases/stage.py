"""Serves the agent with the same key, clock and webhook address before an upgrade and after it."""

import contextlib
import time
from datetime import UTC, datetime
from unittest import mock

from aiohttp import TCPConnector

from depute.testing import connect
from tests.store.releases.agent import agent_in
from tests.support.ports import reserve_port

# For these tests only.
KEY = "74" * 32
# The stores are made at this time, whatever the date is.
MADE_AT = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
# A stored address cannot hold a port that is free in every run, so this name stands for one.
INBOX_HOST = "inbox.localhost"
RETRIED_ID = "00000000-0000-4000-8000-000000000001"


@contextlib.asynccontextmanager
async def serving(world, store, now, inbox_port, **settings):
    real_time, resolve = time.time, TCPConnector._resolve_host
    ahead = now - real_time()

    async def to_inbox(connector, host, port, *args, **kwargs):
        address = ("127.0.0.1", inbox_port) if host == INBOX_HOST else (host, port)
        return await resolve(connector, *address, *args, **kwargs)

    # Chosen first, since stored delegations go on as soon as the agent starts.
    port = reserve_port()
    world.url = f"http://127.0.0.1:{port}"
    settings |= {"store": store, "secret_key": KEY, "allow_outbound": [INBOX_HOST]}
    with (
        mock.patch("time.time", lambda: real_time() + ahead),
        mock.patch.object(TCPConnector, "_resolve_host", to_inbox),
    ):
        async with connect(agent_in(world), port=port, **settings) as remote:
            yield remote
