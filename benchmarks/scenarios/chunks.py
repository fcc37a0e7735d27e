"""One task that streams 10,000 chunks of 20 bytes, or ten times as many, over JSON-RPC."""

import time

from aiohttp import ClientSession

from benchmarks.load import COMPLETED, HEADERS, Load, WrongReply, request, result, text_of
from benchmarks.measure import Scale, contender, cost

CONTENDERS = ("depute", "depute-tenfold", "sdk")
COLUMNS = ("ms a stream", "server CPU, µs a chunk")
CHUNKS = 10_000


async def sample(name: str, scale: Scale) -> tuple[float, float]:
    count = CHUNKS * (10 if name.endswith("tenfold") else 1) // scale.shrink
    async with contender(name) as (url, process), ClientSession(headers=HEADERS) as session:
        await run(session, url, scale.warm_up, 100)
        taken = await cost(process, run(session, url, scale.seconds / 2, count))
    return count / taken.per_second * 1e3, taken.cpu_microseconds


async def run(session: ClientSession, url: str, seconds: float, count: int) -> Load:
    streams, spent = 0, 0.0
    while spent < seconds:
        start = time.perf_counter()
        body = request("SendStreamingMessage", str(count), "chunks")
        async with session.post(url, data=body) as response:
            received = await response.read()
        spent += time.perf_counter() - start
        streams += 1
        check(received, count)
    return Load(streams * count, spent)


def check(received: bytes, count: int) -> None:
    events = [result(line[5:]) for line in received.splitlines() if line.startswith(b"data:")]
    updates = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    # An empty chunk may carry the mark of the last one.
    texts = [text for update in updates if (text := text_of([update["artifact"]]))]
    if texts != [f"{number:020}" for number in range(count)]:
        raise WrongReply(f"{len(texts)} chunks are not the {count} asked for: {received[-300:]!r}")
    if events[-1].get("statusUpdate", {}).get("status", {}).get("state") != COMPLETED:
        raise WrongReply(events[-1])
