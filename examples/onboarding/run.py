"""Runs the whole job in a temporary folder, and kills the HR agent halfway: python run.py"""

import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from depute import SyncClient

if not importlib.util.find_spec("mcp"):
    sys.exit("The IT agent needs the extra mcp: run pip install '.[mcp]' in depute's checkout.")


def reserve_port():
    """Bound but not listening, so that the port goes to no other program meanwhile."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return holder.getsockname()[1]


def start(name, *command, **options):
    arguments = [sys.executable, "-m", *command, "--port", str(ports[name]), "--log-level=warning"]
    process = cleanup.enter_context(subprocess.Popen(arguments, **options))
    cleanup.callback(process.terminate)
    return process


def serve(name):
    # Both agents and the inbox are on loopback, which webhooks may reach only if that is allowed.
    flags = ["--url", urls[name], "--store", f"sqlite:///{name}.db", "--allow-outbound=127.0.0.1"]
    return start(name, "depute", "serve", name, *flags, stdout=subprocess.DEVNULL)


with contextlib.ExitStack() as cleanup:
    cleanup.enter_context(contextlib.chdir(cleanup.enter_context(tempfile.TemporaryDirectory())))
    ports = {name: reserve_port() for name in ("hr", "it", "inbox")}
    urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    os.environ.update(IT_URL=urls["it"], INBOX_URL=urls["inbox"])
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    from inbox import receiver

    inbox = start("inbox", "uvicorn", "inbox:receiver", stdout=subprocess.PIPE, text=True)
    serve("it")
    hr = serve("hr")
    remote = cleanup.enter_context(SyncClient(urls["hr"], retries=12))

    task = remote.send({"email": "new@example.com"}, push=receiver.config())
    print(f"HR asks: {task.text} Killing it, and answering its successor.", flush=True)
    hr.kill()
    hr.wait()
    serve("hr")
    task = remote.send({"model": "light"}, task_id=task.id)
    print(f"HR says: {task.state.name} {task.data}", flush=True)
    print("The inbox has:")
    for line in inbox.stdout:
        print(" ", line, end="")
        if task.state.name in line:
            break
    if task.state.name != "COMPLETED":
        sys.exit(1)
