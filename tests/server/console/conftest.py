import json
import re

import aiohttp
import pytest

from tests.support.processes import DEPUTE, Process, until


@pytest.fixture
async def console(tmp_path):
    """Runs `depute console` with these arguments, and gives its address."""
    started = []

    async def console(*arguments):
        process = Process([*DEPUTE, "console", *arguments], tmp_path, {"HOME": str(tmp_path)})
        started.append(process)
        await until(lambda: "/console" in process.output or process.popen.poll() is not None)
        assert process.popen.poll() is None, process.output
        return re.search(r"http://\S+/console\S*", process.output)[0]

    yield console
    for process in started:
        process.kill()


@pytest.fixture
def ask():
    """Calls a console's backend as its page does, and gives the status and the lines by kind."""

    async def ask(url, action, headers=None, **given):
        url, _, token = url.partition("?token=")
        headers = {"x-depute-console": "1", **(headers or {})}
        if token:
            headers["authorization"] = f"Bearer {token}"
        body = {"action": action, **given}
        async with aiohttp.request("POST", f"{url}/api", json=body, headers=headers) as reply:
            text = await reply.text()
        lines = [json.loads(each) for each in text.splitlines()] if reply.ok else []
        kinds = ("frame", "event", "result", "error")
        found = {kind: [line[kind] for line in lines if kind in line] for kind in kinds}
        return {"status": reply.status, "text": text, **found}

    return ask
