"""Runs the shop in a temporary folder: one approved purchase, then a budget. python run.py"""

import asyncio
import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from joserfc.jwk import ECKey

from depute import Client

DEPUTE = [sys.executable, "-m", "depute"]

if not all(map(importlib.util.find_spec, ("iso4217", "networkx"))):
    sys.exit("The shop needs the extra ap2: run pip install '.[ap2]' in depute's checkout.")


def make_keys(name):
    """As `depute keys new` and `depute keys public` do."""
    key = ECKey.generate_key("P-256", auto_kid=True)
    Path(f"{name}.jwk").write_text(json.dumps(key.as_dict(private=True)))
    Path(f"{name}.jwks").write_text(json.dumps({"keys": [key.as_dict(private=False)]}))


def serve(name, cleanup):
    # Bound but not listening, so that the port goes to no other program meanwhile.
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    port = holder.getsockname()[1]
    url = os.environ[f"{name.upper()}_URL"] = f"http://127.0.0.1:{port}"
    flags = [f"--port={port}", f"--url={url}", f"--signing-key={name}.jwk", "--log-level=warning"]
    # The agents are on loopback, which their webhooks may reach only if that is allowed.
    flags += [f"--store=sqlite:///{name}.db", "--allow-outbound=127.0.0.1"]
    command = [*DEPUTE, "serve", Path(__file__).with_name(f"{name}.py"), *flags]
    process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    cleanup.callback(process.terminate)
    return url


async def shop(url):
    from wallet import approve  # only now, since it reads the keys

    async with Client(url, retries=12) as shopper:
        for skill, wanted in [("buy", {"quantity": 2}), ("stock_up", {"times": 3})]:
            task = await shopper.send({"item": "beans", **wanted}, skill=skill)
            await approve(task)
            while not task.state.terminal:
                await asyncio.sleep(0.1)
                task = await shopper.get(task)
            for outcome in task.data or [task.text]:
                print(" ", outcome)


with contextlib.ExitStack() as cleanup:
    cleanup.enter_context(contextlib.chdir(cleanup.enter_context(tempfile.TemporaryDirectory())))
    for party in ("person", "shopper", "merchant", "processor"):
        make_keys(party)
    serve("processor", cleanup)
    serve("merchant", cleanup)
    asyncio.run(shop(serve("shopper", cleanup)))
