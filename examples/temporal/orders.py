"""A workflow and its worker: `python orders.py`."""

import asyncio
import os
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from depute.integrations.temporal import Reject, ask, progress


@dataclass
class Order:
    item: str
    count: int


@activity.defn
async def ship(order: Order) -> str:
    return f"Shipped {order.count} x {order.item}"


@workflow.defn
class PlaceOrder:
    """Order an item, and ship it once that is confirmed."""

    @workflow.run
    async def run(self, order: Order) -> str:
        if not await ask(f"Ship {order.count} x {order.item}?", into=bool):
            raise Reject("The order was not confirmed.")
        progress("Shipping")
        limit = timedelta(minutes=5)
        return await workflow.execute_activity(ship, order, start_to_close_timeout=limit)


async def main():
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    await Worker(client, task_queue="orders", workflows=[PlaceOrder], activities=[ship]).run()


if __name__ == "__main__":
    asyncio.run(main())
