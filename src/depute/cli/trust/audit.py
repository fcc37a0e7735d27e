"""`depute trust audit`: checks an exported chain of receipts, offline."""

import asyncio
import io
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import click

from depute.cli.page import Page
from depute.cli.trust.revoked_option import revoked_option, unmatched_ids_warning
from depute.trust.encoding import without_repeats
from depute.trust.policy import Trust, is_url
from depute.trust.receipts.auditing import audit
from depute.trust.receipts.format import Tally
from depute.trust.receipts.held import is_bare_receipt, unsigned_content

_MAX_LINE = 2**20
_FILE = click.File("rb")
_NEVER_COVERED = (
    "in any task: the status's time, the ids and metadata of the agent's messages, a later "
    "message's skillId, and any message's extensions and referenced tasks"
)
_LABELS = {
    "actionCount": "Receipts",
    "complianceRate": "Compliance rate",
    "constraintHash": "Constraint hash",
    "head": "Head",
}


@click.command("audit")
@click.argument("chain", type=_FILE)
@click.option(
    "--jwks",
    metavar="FILE_OR_URL",
    multiple=True,
    required=True,
    help="Keys to trust, or their issuer's origin. Repeatable.",
)
@click.option("--card", type=_FILE, help="A signed card, whose behaviour block must agree.")
@click.option(
    "--receipt",
    "held",
    type=_FILE,
    multiple=True,
    help="A receipt, or a task with one, that must agree with the chain. Repeatable.",
)
@revoked_option
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
def trust_audit(
    chain: BinaryIO,
    jwks: tuple[str, ...],
    card: BinaryIO | None,
    held: tuple[BinaryIO, ...],
    revoked: tuple[str, ...],
    output: str,
) -> None:
    """Check the CHAIN that `depute trust export` wrote, and name the first bad receipt.

    The exit status is 0 only if there is none. A chain that was cut at the end shows only beside
    a --card or a --receipt.
    """
    keys = [each for each in jwks if not is_url(each)]
    trust = Trust(keys=keys, issuers=list(filter(is_url, jwks)), revoked=revoked)
    receipts = [_document(each) for each in held]

    async def check() -> Tally:
        verified = await trust.check_card(_document(card)) if card else None
        return await audit(trust, _lines(chain), verified, receipts)

    tally, page = asyncio.run(check()), Page()
    if not (tally.count or card):
        raise click.ClickException(f"{chain.name} holds no receipt, so there is nothing to check.")
    if not card and (warning := unmatched_ids_warning(revoked, "There is no --card")):
        click.echo(warning, err=True)
    compared = ["the card"] * bool(card) + [f"{len(held)} held receipt(s)"] * bool(held)
    unsigned = [
        f"{file.name}: {what}"
        for file, document in zip(held, receipts, strict=True)
        for what in unsigned_content(document)
    ]
    not_covered = unsigned + ([] if all(map(is_bare_receipt, receipts)) else [_NEVER_COVERED])
    if output == "json":
        verdict = {"sound": True, **tally.block(), "compared": compared}
        page.json(verdict | ({"notCovered": not_covered} if not_covered else {}), compact=False)
        return
    page.field("Sound", "in part: a task has content that no receipt covers" if unsigned else "yes")
    for each in not_covered:
        page.field("Not covered", each)
    for name, value in tally.block().items():
        page.field(_LABELS[name], value)
    page.field("Compared with", " and ".join(compared) or "nothing, so its end may have been cut")


def _lines(file: BinaryIO) -> Iterator[Any]:
    """Each line's JSON, or `None`."""
    text = io.TextIOWrapper(file, "utf-8-sig", "replace")
    while line := text.readline(_MAX_LINE):
        if "\0" in line:
            raise click.UsageError(f"{file.name} is not UTF-8 text; save it as that.")
        try:
            if line.strip():
                yield json.loads(line)
        except (ValueError, RecursionError):
            yield None


def _document(file: BinaryIO) -> dict[str, Any]:
    try:
        document = json.loads(file.read(), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"{file.name} does not hold a JSON object: {error}.") from None
    if not isinstance(document, dict):
        raise click.UsageError(f"{file.name} does not hold a JSON object.")
    return document
