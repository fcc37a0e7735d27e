"""Against agents that neither resume nor deduplicate, and proxies that get in their way."""

import itertools
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import depute
from depute import Client, TaskArtifactUpdateEvent, TaskState
from depute.client.transports import sse
from tests.support import constants
from tests.support.scripted import CARD_PATH, chunk, hang_up, response, status, task

NUMBERS = [str(n) for n in range(1, 11)]
ENDED = {"error": {"code": -32004, "message": "The task has ended"}}
GATEWAY = "<html><head><title>502 Bad Gateway</title></head></html>"


async def streamed(other):
    """The chunks, and the last state."""
    async with Client(other.url) as remote:
        events = [event async for event in remote.stream("go")]
    chunks = [(e.text, e.append) for e in events if isinstance(e, TaskArtifactUpdateEvent)]
    return chunks, events[-1].state


def begun(*texts):
    return [{"task": task("WORKING")}, chunk(texts[0], False), *map(chunk, texts[1:])]


async def test_a_stream_cut_at_3_and_back_at_6_yields_1_to_10_each_once(other):
    other.on("SendStreamingMessage", begun(*NUMBERS[:3]))
    later = [*map(chunk, NUMBERS[6:]), status("COMPLETED")]
    other.on("SubscribeToTask", [{"task": task("WORKING", *NUMBERS[:6])}, *later])
    other.on("GetTask", task("COMPLETED", *NUMBERS))
    assert await streamed(other) == ([(n, n != "1") for n in NUMBERS], TaskState.COMPLETED)
    assert len(other.asked("SendStreamingMessage")) == 1


@pytest.mark.parametrize(
    ("stored", "rest"),
    [
        (["abcd"], [("cd", True)]),
        (["a", "b"], []),
        (["x", "y"], [("xy", False)]),
    ],
)
async def test_a_task_that_ended_during_the_cut_is_compared_with_what_was_shown(
    other, stored, rest
):
    other.on("SendStreamingMessage", begun("a", "b"))
    other.on("SubscribeToTask", ENDED)
    other.on("GetTask", task("COMPLETED", *stored))
    assert await streamed(other) == ([("a", False), ("b", True), *rest], TaskState.COMPLETED)


@pytest.mark.parametrize(
    ("stored", "later"), [("a", "c"), ("ab", "bc"), ("a", "")], ids=["gap", "overlap", "no chunks"]
)
async def test_a_stream_that_does_not_meet_its_snapshot_yields_each_chunk_once(
    other, stored, later
):
    other.on("SendStreamingMessage", begun("a"))
    events = [{"task": task("WORKING", *stored)}, *map(chunk, later), status("COMPLETED")]
    other.on("SubscribeToTask", events)
    other.on("GetTask", task("COMPLETED", "a", "b", "c"))
    assert await streamed(other) == ([("a", False), ("b", True), ("c", True)], TaskState.COMPLETED)


async def test_an_agent_that_cannot_stream_is_polled(other):
    other.on(CARD_PATH, other.card(streaming=False))
    other.on("SendMessage", {"task": task("SUBMITTED")})
    snapshots = [task("WORKING", "a"), task("WORKING", "a"), task("INPUT_REQUIRED", "a", "b")]
    other.on("GetTask", *snapshots)
    assert await streamed(other) == ([("a", False), ("b", True)], TaskState.INPUT_REQUIRED)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_blocking_send_that_comes_back_unfinished_is_waited_for(other, streaming):
    other.on(CARD_PATH, other.card(streaming=streaming))
    other.on("SendMessage", {"task": task("WORKING", "half")})
    other.on("SubscribeToTask", [{"task": task("WORKING", "half")}, status("COMPLETED")])
    other.on("GetTask", *[task("WORKING", "half")] * (not streaming), task("COMPLETED", "whole"))
    async with Client(other.url) as remote:
        assert (await remote.send("go")).text == "whole"


async def test_an_agent_that_stays_away_is_an_error_and_not_half_a_result(other, monkeypatch):
    monkeypatch.setattr(constants.CLIENT_MAX_OUTAGE_SECONDS, 0.1)
    other.on("SendStreamingMessage", begun("half"))
    other.on("SubscribeToTask", hang_up)
    with pytest.raises(depute.UnreachableError) as lost:
        await streamed(other)
    assert lost.value.task_id == "t"


@pytest.mark.parametrize("failure", [hang_up, response(status=502, text=GATEWAY)])
@pytest.mark.parametrize("promise", [None, {"except": ["chat"]}, {}])
async def test_a_send_is_repeated_only_if_the_card_says_that_is_safe(other, failure, promise):
    extensions = [] if promise is None else [{"uri": "urn:depute:dedupe:v1", "params": promise}]
    other.on(CARD_PATH, other.card(capabilities={"extensions": extensions}))
    other.on("SendMessage", failure, {"task": task("COMPLETED", "done")})
    async with Client(other.url) as remote:
        if promise == {}:
            assert (await remote.send("go")).text == "done"
        else:
            with pytest.raises(depute.DeputeError, match=r"was lost|502 Bad Gateway"):
                await remote.send("go")
    first, *again = [body["params"] for _, body in other.asked("SendMessage")]
    assert again == [first] * (promise == {})


async def test_a_read_is_retried_no_sooner_than_retry_after(other):
    busy = response(status=429, headers={"Retry-After": "1"})
    other.on("GetTask", hang_up, busy, task("COMPLETED"))
    async with Client(other.url) as remote:
        began = time.monotonic()
        await remote.get("t")
        assert time.monotonic() - began >= 0.99
        other.on("GetTask", response(status=503, headers={"Retry-After": "3600"}))
        with pytest.raises(depute.UnavailableError) as away:
            await remote.get("t")
    assert away.value.retry_after == 3600


async def test_a_cancel_whose_reply_was_lost_still_gives_the_task(other):
    other.on("CancelTask", hang_up, {"error": {"code": -32002, "message": "Ended"}})
    other.on("GetTask", task("CANCELED"))
    async with Client(other.url) as remote:
        assert (await remote.cancel("t")).state is TaskState.CANCELED


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("<html><title>Sign in</title></html>", "HTML page titled 'Sign in'"),
        ('{"result": {"id": "t", "sta', "not an A2A reply"),
        ('{"result": {"id": "t", "status": {"state": "NAPPING"}}}', "status.state"),
        ("[" * 5000, "nests deeper"),
        (" " * 20_000, "max_reply"),
    ],
    ids=lambda text: text[:12],
)
async def test_a_reply_that_is_not_a2a_names_its_cause(other, body, cause):
    other.on("GetTask", response(text=body))
    async with Client(other.url, max_reply=10_000) as remote:
        with pytest.raises(depute.InvalidAgentResponseError, match=cause):
            await remote.get("t")


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("data: <html>\n\n", depute.InvalidAgentResponseError, "not a JSON object"),
        ("data: " + "x" * 20_000, depute.InvalidAgentResponseError, "max_reply"),
        ('event: error\ndata: {"message": "Oh\\u001b[2Jno"}\n\n', depute.InternalError, r"Oh \["),
        (": nothing\n\n", depute.UnreachableError, "closed before"),
    ],
    ids=["html", "endless", "error", "empty"],
)
async def test_a_broken_stream_names_its_cause(other, text, error, cause):
    other.on("SendStreamingMessage", response(text=text, content_type="text/event-stream"))
    async with Client(other.url, max_reply=10_000) as remote:
        with pytest.raises(error, match=cause):
            await anext(remote.stream("go"))


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sets(st.integers(1, 70)))
def test_events_are_read_alike_however_the_stream_is_cut_up(newline, cuts):
    text = (
        b"\xef\xbb\xbfid: 7\n: note\ndata: a\ndata:b\n\nevent: error\ndata: c\n\ndata: unfinished"
    )
    text = text.replace(b"\n", newline)
    edges = [0, *sorted(cuts), len(text)]
    parser = sse.Parser()
    frames = [f for a, b in itertools.pairwise(edges) for f in parser.feed(text[a:b])]
    assert frames == [("7", False, b"a\nb"), ("7", True, b"c")]
