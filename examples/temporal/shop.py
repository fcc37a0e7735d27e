"""The agent in front of the workflow: `depute serve shop.py`."""

import os

from orders import PlaceOrder

from depute import Agent
from depute.integrations.temporal import as_skill

address = os.environ.get("TEMPORAL_ADDRESS", "localhost:7233")

agent = Agent("Shop", "Takes orders")
agent.skill(as_skill(PlaceOrder, task_queue="orders", client=address))
