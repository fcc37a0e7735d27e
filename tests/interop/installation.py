"""Installs the peers that cannot share our environment, once, into folders that git ignores."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.needs import tool
from tests.support.paths import ROOT

PEERS = Path(__file__).with_name("peers")


def python03():
    """The interpreter of an environment with the Python SDK 0.3."""
    venv, wanted = ROOT / ".venv-sdk-0.3", PEERS / "python03" / "requirements.txt"
    uv, python = (sys.executable, "-m", "uv"), venv / "bin" / "python"
    _install(
        wanted,
        venv,
        [*uv, "venv", "--python", sys.executable, venv],
        [*uv, "pip", "install", "--python", python, "--requirement", wanted],
    )
    return python


def node():
    """Node, once the JS SDK is where the JS peer finds it."""
    node, folder = tool("node"), PEERS / "js"
    flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
    _install(folder / "package.json", folder / "node_modules", [tool("npm"), "install", *flags])
    return node


def _install(wanted, target, *commands):
    stamp, contents = target / "ready", f"{ROOT} {sys.base_prefix}\n{wanted.read_text()}"
    with wanted.open() as lock:
        # Each xdist worker comes here. The first installs, and the others wait for it.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == contents:
            return
        shutil.rmtree(target, ignore_errors=True)
        for command in commands:
            subprocess.run(command, cwd=wanted.parent, check=True)
        stamp.write_text(contents)
