"""`depute trust export`: copies an agent's chain of receipts from its evidence route."""

import asyncio
import json

import click
from yarl import URL

from depute.client.origins import web_address
from depute.net.outbound import Outbound, shown
from depute.trust.receipts.format import EVIDENCE_PATH

_LARGEST_PAGE = 4 * 2**20


@click.command("export")
@click.argument("url")
def trust_export(url: str) -> None:
    """Write the receipts of the agent at URL, or at its evidence URL, one to a line."""
    try:
        address = web_address(url)
    except ValueError:
        raise click.UsageError("URL is an agent's address, as in https://example.com.") from None
    path = address.path.rstrip("/").removesuffix(EVIDENCE_PATH) + EVIDENCE_PATH
    asyncio.run(_export(address.with_path(path)))


async def _export(url: URL) -> None:
    outbound = Outbound([url.raw_host or ""], _LARGEST_PAGE)
    count, has_more = 0, True
    try:
        while has_more:
            # `next` is a stranger's address, so only its presence is heeded.
            receipts, has_more = _page(await outbound.fetch(str(url % {"after": count})), url)
            for receipt in receipts:
                click.echo(json.dumps(receipt, separators=(",", ":")))
            count += len(receipts)
    finally:
        await outbound.close()


def _page(body: bytes, url: URL) -> tuple[list[object], bool]:
    try:
        page = json.loads(body)
        if isinstance(receipts := page["receipts"], list):
            return receipts, bool(receipts) and "next" in page
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise click.ClickException(f"{shown(str(url))} does not answer with a page of receipts.")
