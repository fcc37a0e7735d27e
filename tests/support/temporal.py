"""A real Temporal development server, on loopback."""

import contextlib
import os
import shutil
import subprocess
import time

import psutil

from tests.support.needs import missing
from tests.support.paths import ROOT
from tests.support.ports import reserve_port

TOOLS = ROOT / ".tools" / "temporal" / "bin"


@contextlib.contextmanager
def temporal_server(folder):
    """Gives the address of a server that takes workflows."""
    program = shutil.which("temporal") or shutil.which("temporal", path=TOOLS)
    if not program:
        missing("`temporal` on PATH or in .tools/temporal/bin (conda-forge's temporalio-cli)")
    port = reserve_port()
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    command = [program, "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    probe = [program, "operator", "namespace", "describe", "-n=default"]
    log = folder / "temporal.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 90
        address = f"127.0.0.1:{port}"
        while subprocess.run(
            [*probe, f"--address={address}"], env=env, capture_output=True
        ).returncode:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)
        sockets = psutil.Process(server.pid).net_connections()
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        yield address
    finally:
        server.kill()
        server.wait()
