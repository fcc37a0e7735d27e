"""A remote agent's files, as a model reads them through `as_tool`."""

from depute import File
from depute.integrations.adapter.remote_tool import RemoteTool
from depute.testing import connect
from tests.support.skills import agent_of


async def export(text: str) -> File:
    return File("Zoë;3 €".encode(text), "table.csv")


async def test_a_table_from_excel_is_shown_as_it_was_written():
    async with connect(agent_of(export)) as remote:
        for encoding in ("cp1252", "utf-16"):
            assert (await RemoteTool(remote, "shop", "Shop").call(encoding)).endswith("\nZoë;3 €")
