"""Runs Acme's agent and Globex's two in a temporary folder, and revokes a link: python run.py"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from depute import SyncClient

AGENTS = ("buyer", "seller", "warehouse")


def reserve_port():
    """Bound but not listening, so that the port goes to no other program meanwhile."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return holder.getsockname()[1]


def depute(*arguments):
    command = [sys.executable, "-m", "depute", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def revoke(*words):
    depute("trust", "revoke", *words, "--list=site/revoked.jwt", "--signing-key=buyer.jwk")


def start(*command, **options):
    process = cleanup.enter_context(subprocess.Popen([sys.executable, "-m", *command], **options))
    cleanup.callback(process.terminate)
    return process


def serve(name, stdout=subprocess.DEVNULL):
    flags = ["--port", ports[name], "--url", urls[name], "--signing-key", f"{name}.jwk"]
    # Cards and lists that a caller names are on loopback here, which has to be allowed.
    flags += ["--store", f"sqlite:///{name}.db", "--allow-outbound=127.0.0.1"]
    return start("depute", "serve", name, *flags, "--log-level=warning", stdout=stdout, text=True)


def hear(word):
    return next(line for line in warehouse.stdout if line.startswith(word)).removeprefix(word)


with contextlib.ExitStack() as cleanup:
    cleanup.enter_context(contextlib.chdir(cleanup.enter_context(tempfile.TemporaryDirectory())))
    ports = {name: str(reserve_port()) for name in (*AGENTS, "site")}
    urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    os.environ.update(
        SELLER_URL=urls["seller"],
        WAREHOUSE_URL=urls["warehouse"],
        ACME_REVOCATIONS=f"{urls['site']}/revoked.jwt",
        PYTHONPATH=str(Path(__file__).parent),
    )
    for name in AGENTS:
        depute("keys", "new", f"{name}.jwk", "--alg=Ed25519")
        Path(f"{name}.jwks").write_text(depute("keys", "public", f"{name}.jwk"))
    os.mkdir("site")
    revoke("--new")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start("http.server", ports["site"], "--bind=127.0.0.1", "--directory=site", **quiet)
    serve("buyer")
    serve("seller")
    warehouse = serve("warehouse", subprocess.PIPE)
    buyer = cleanup.enter_context(SyncClient(urls["buyer"], retries=12))

    task = buyer.send("3 crates")
    print(f"The buyer says: {task.state.name} {task.text}")
    if task.state.name != "COMPLETED":
        sys.exit(1)
    for link in json.loads(hear("packing")):
        print(f"  granted to {link['to']}: {' '.join(link['scopes'])}")

    task = buyer.send("1000 crates", wait=False)
    first, _ = json.loads(hear("packing"))
    print("The warehouse is packing 1000 crates. Acme revokes its link to the seller.", flush=True)
    revoke(first["id"])
    hear("stopped")
    print(
        f"The warehouse stopped {time.time() - os.stat('site/revoked.jwt').st_mtime:.1f} s later."
    )
    task = buyer.wait(task)
    print(f"The buyer says: {task.state.name} {task.text}")
