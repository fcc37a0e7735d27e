"""The onboarding example as one trace, with the HR agent killed and the IT agent restarted."""

import asyncio
import contextlib
import itertools
import shutil
import signal
import sys

from tests.support.paths import ROOT
from tests.support.ports import reserve_port
from tests.support.processes import Process, until

EXAMPLE = ROOT / "examples/onboarding"

CLIENT = """
import os, pathlib, time

from depute import SyncClient
from depute.push import Receiver

receiver = Receiver(print, url=os.environ["INBOX_URL"])
with trace.get_tracer("test").start_as_current_span("hire"):
    with SyncClient(os.environ["HR_URL"], retries=20) as hr:
        task = hr.send({"email": "new@example.com"}, push=receiver.config())
        while not pathlib.Path("restarted").exists():
            time.sleep(0.02)
        print(hr.send({"model": "light"}, task_id=task.id).state.name)
"""


async def test_the_example_is_one_trace_from_the_client_to_the_mcp_tool(collector, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    # These two are not served by `depute serve`, so they need providers of their own.
    for name in ("company", "inbox"):
        file = tmp_path / f"{name}.py"
        file.write_text(collector.own_provider(name) + file.read_text())
    ports = {name: str(reserve_port()) for name in ("hr", "it", "inbox")}
    urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    env = collector.env | {f"{name.upper()}_URL": url for name, url in urls.items()}

    with contextlib.ExitStack() as cleanup:

        def spawn(*arguments):
            process = Process([sys.executable, *arguments], tmp_path, env)
            cleanup.callback(lambda: print(process.output))
            cleanup.callback(process.kill)
            return process

        async def start(name):
            flags = ["--url", urls[name], "--store", f"sqlite:///{name}.db", "--lease=1s"]
            serve = ["depute", "serve", name, *flags, "--allow-outbound=127.0.0.1"]
            command = ["uvicorn", "inbox:receiver"] if name == "inbox" else serve
            process = spawn("-m", *command, "--port", ports[name])
            await until(lambda: urls[name] in process.output)
            return process

        async def stop(process):
            process.signal(signal.SIGTERM)
            await process.exit_code()

        def is_exported():
            """A kill loses the spans that a process has yet to send."""
            sent = collector.named("deliver webhook")
            return (
                collector.named("invoke_agent HR", service="HR")
                and any(each.service == "HR" and each.kind == "SERVER" for each in collector.spans)
                and "INPUT_REQUIRED" in inbox.output
                and len(sent) == inbox.output.count("webhook:")
            )

        hr, it, inbox = await asyncio.gather(*map(start, ports))
        client = spawn("-c", collector.own_provider("client") + CLIENT)
        await until(is_exported)
        hr.kill()
        hr = await start("hr")
        (tmp_path / "restarted").touch()
        await until(lambda: collector.named("invoke_agent IT", service="IT"))
        await stop(it)
        it = await start("it")
        assert (await client.exit_code(), client.output) == (0, "COMPLETED\n")
        await until(lambda: "COMPLETED" in inbox.output)
        for process in (it, hr, inbox):
            await stop(process)

    (root,) = collector.named("hire")
    ours = [each for each in collector.spans if each.trace == root.trace]
    assert all(collector.path_to(each)[0] == root for each in ours)
    # All that is left is the IT agent connecting to its MCP server, which is part of no task.
    for other in (each for each in collector.spans if each.trace != root.trace):
        assert "mcp.method.name" in other.attributes, other
        assert other.attributes["mcp.method.name"] != "tools/call"

    def services_above(span):
        services = (each.service for each in collector.path_to(span))
        return [service for service, _ in itertools.groupby(services)]

    tools = [each for each in ours if each.service == "company" and "tools/call" in each.name]
    assert [services_above(each) for each in tools] == [["client", "HR", "IT", "company"]] * 2
    received = {tuple(services_above(each)) for each in collector.named("receive webhook")}
    assert ("client", "HR", "inbox") in received
    steps = sorted(each.name for each in ours if each.name.startswith("step "))
    assert steps == ["step account", "step look_up_role", "step place_order"]
    for agent in ("HR", "IT"):
        runs = collector.named(f"invoke_agent {agent}", service=agent)
        assert len(runs) > 1
        assert len({run.parent for run in runs}) == 1
        assert not any(run.failed for run in runs)
        assert runs[-1].attributes["a2a.task.state"] == "TASK_STATE_COMPLETED"
