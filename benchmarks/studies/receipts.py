"""What a signed receipt adds to the echo."""

import json
import sys
import tempfile
from pathlib import Path

from aiohttp import ClientSession

from benchmarks.load import HEADERS, WrongReply, request, result
from benchmarks.measure import Scale, serving
from benchmarks.servers import depute
from benchmarks.turns import compared
from depute import Task
from depute.protocol.protojson import convert
from depute.trust import Trust, UntrustedReceiptError
from depute.trust.keys import new_jwk


def command(port: int) -> list[str]:
    flags = ["--port", str(port), "--url", f"http://127.0.0.1:{port}"]
    return [sys.executable, "-m", "depute", "serve", "benchmarks.receipted", *flags]


async def run(scale: Scale) -> list[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "key.jwk")
        key.write_text(json.dumps(new_jwk("Ed25519")))
        async with (
            serving(depute) as bare,
            serving(sys.modules[__name__], "--signing-key", str(key)) as signing,
            ClientSession(headers=HEADERS) as session,
        ):
            async with session.post(signing[0], data=request("SendMessage", "hi", "echo")) as reply:
                task = convert(result(await reply.read())["task"], Task)
            try:
                await Trust(keys=key).check_receipt(task, "hi")
            except UntrustedReceiptError as error:
                raise WrongReply(str(error)) from None
            sides = ("No receipts", session, *bare), ("Receipts", session, *signing)
            return await compared(*sides, scale)
