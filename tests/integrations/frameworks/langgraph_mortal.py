"""A graph to be killed. Its nodes log their runs, and two hang until a file exists."""

import asyncio
import contextlib
import operator
import os
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from depute import Agent
from depute.integrations.langgraph import as_skill


class Order(TypedDict):
    item: str
    done: Annotated[list[str], operator.add]


def ran(name):
    with open("runs", "a") as runs:
        print(name, file=runs)
    return {"done": [name]}


async def held(name, gate):
    update = ran(name)
    while not Path(gate).exists():
        await asyncio.sleep(0.02)
    return update


async def price(state):
    return await held("price", "priced")


async def ship(state):
    return await held("ship", "shipped")


class Shown(Order):
    pass


builder = StateGraph(Order, input_schema=Shown, output_schema=Shown).add_sequence(
    [
        ("look", lambda _: ran("look")),
        price,
        ("approve", lambda _: ran(f"approved:{interrupt('Who approves?')}")),
        ship,
        ("sign", lambda _: ran(f"signed:{interrupt('Who signs?')}")),
    ]
)
graph = builder.add_edge(START, "look").compile()


@contextlib.asynccontextmanager
async def own_checkpointer():
    async with AsyncSqliteSaver.from_conn_string("graph.db") as graph.checkpointer:
        yield


agent = Agent("Orders", "Orders", lifespan=own_checkpointer if os.environ["OWN"] else None)
agent.skill(as_skill(graph), id="order")
