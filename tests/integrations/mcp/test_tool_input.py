"""An MCP tool's arguments get the care that a function's do."""

import sys
from pathlib import Path

import pytest

from depute import InvalidParamsError
from depute.integrations.mcp import Tools, as_agent
from depute.testing import connect

SHOP = Path(__file__).with_name("shop.py")


async def test_large_integers_are_whole_and_a_near_spelling_is_refused(tmp_path):
    agent = as_agent(Tools([sys.executable, SHOP, tmp_path]), "Shop", "Sells")
    async with connect(agent, binding="grpc") as remote:
        assert (await remote.send({"a": 2**60, "b": 1})).data == {"sum": str(2**60 + 1)}
        with pytest.raises(InvalidParamsError, match="string of digits"):
            await remote.send({"a": 2.0**60, "b": 1})
        with pytest.raises(InvalidParamsError, match="did you mean b"):
            await remote.send({"a": 1, "B": 1})
        with pytest.raises(InvalidParamsError, match="simulate: There is no such field"):
            await remote.send({"a": 1, "b": 1, "simulate": True})
