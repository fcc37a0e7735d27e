"""A refund agent's tools, which tell the stage of each call."""

import asyncio
import json
import os
import urllib.request

import depute.integrations


def stage_url():
    return os.environ["STAGE_URL"]


def report(name, order):
    """A tool's work, for a framework whose tools are plain functions."""
    # The first release, with which the waiting tasks are made, has no such function.
    current = getattr(depute.integrations, "current_context", None)
    body = {"name": name, "order": order, "key": current and current().idempotency_key}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{stage_url()}/tool", json.dumps(body).encode(), timeout=60) as response:
        return response.read().decode()


async def look_up(order: int) -> str:
    """Look up an order."""
    return await asyncio.to_thread(report, "look_up", order)


async def refund(order: int) -> str:
    """Refund an order."""
    return await asyncio.to_thread(report, "refund", order)
