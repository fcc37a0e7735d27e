"""5,000 open streams, each of its own task, which has sent one chunk and now waits."""

import asyncio
import resource

from aiohttp import ClientResponse, ClientSession, TCPConnector

from benchmarks.load import HEADERS, WrongReply, request, result, text_of
from benchmarks.measure import Scale, contender

CONTENDERS = ("depute", "depute-running", "sdk")
COLUMNS = ("memory, kB a stream",)
STREAMS = 5000
AT_ONCE = 32


async def sample(name: str, scale: Scale) -> tuple[float]:
    """depute's tasks wait in the store. `depute-running` keeps them all running, like the SDK."""
    count, skill = STREAMS // scale.shrink, "doze" if name == "depute" else "hold"
    flags = ("--max-running", str(count + AT_ONCE)) if name == "depute-running" else ()
    # The server inherits the limit.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * STREAMS, most), most))
    async with (
        ClientSession(headers=HEADERS, connector=TCPConnector(limit=0)) as session,
        contender(name, *flags) as (url, process),
    ):
        streams = await _open_many(session, url, skill, AT_ONCE)
        before = process.memory_info().rss
        streams += await _open_many(session, url, skill, count)
        await asyncio.sleep(scale.warm_up)
        added = process.memory_info().rss - before
        if closed := sum(stream.closed for stream in streams):
            raise WrongReply(f"{closed} streams did not stay open")
        for stream in streams:
            stream.close()
    return (added / count / 1e3,)


async def _open_many(session: ClientSession, url: str, skill: str, count: int) -> list:
    numbers = iter(range(count))

    async def open_some() -> list[ClientResponse]:
        return [await _open(session, url, skill, f"{number:020}") for number in numbers]

    opened = await asyncio.gather(*(open_some() for _ in range(AT_ONCE)))
    return [stream for some in opened for stream in some]


async def _open(session: ClientSession, url: str, skill: str, text: str) -> ClientResponse:
    response = await session.post(url, data=request("SendStreamingMessage", text, skill))
    line = b""
    async for line in response.content:
        if line.startswith(b"data:") and (update := result(line[5:]).get("artifactUpdate")):
            if text_of([update["artifact"]]) == text:
                return response
            break
    raise WrongReply(f"status {response.status}, and no chunk {text}: {line!r}")
