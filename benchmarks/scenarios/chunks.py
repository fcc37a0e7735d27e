"""One task that streams 10,000 chunks of 20 bytes over JSON-RPC."""

import time

from aiohttp import ClientSession

from benchmarks.load import COMPLETED, Load, WrongReply, request, result, text_of

UNIT = "chunk"
CHUNKS = 10_000


async def run(session: ClientSession, url: str, seconds: float) -> Load:
    streams, spent = 0, 0.0
    while spent < seconds:
        start = time.perf_counter()
        body = request("SendStreamingMessage", str(CHUNKS), "chunks")
        async with session.post(url, data=body) as response:
            received = await response.read()
        spent += time.perf_counter() - start
        streams += 1
        check(received, CHUNKS)
    return Load(streams * CHUNKS, spent)


def check(received: bytes, count: int) -> None:
    events = [result(line[5:]) for line in received.splitlines() if line.startswith(b"data:")]
    updates = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    # An empty chunk may carry the mark of the last one.
    texts = [text for update in updates if (text := text_of([update["artifact"]]))]
    if texts != [f"{number:020}" for number in range(count)]:
        raise WrongReply(f"{len(texts)} chunks are not the {count} asked for: {received[-300:]!r}")
    if events[-1].get("statusUpdate", {}).get("status", {}).get("state") != COMPLETED:
        raise WrongReply(events[-1])
