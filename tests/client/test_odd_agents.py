"""Against agents whose cards, streams and stores are odd."""

import logging

import pytest

import depute
from depute import Client, TaskArtifactUpdateEvent, TaskState
from depute.protocol.extensions import DEDUPE, RESUME
from tests.support import constants
from tests.support.scripted import CARD_PATH, chunk, hang_up, response, scripted, status, task

DONE = task("COMPLETED", "a", "b")


def extended(other, uri, **params):
    extensions = [{"uri": uri, "params": params}]
    return other.card(capabilities={"streaming": True, "extensions": extensions})


async def test_a_store_that_lags_behind_its_stream_does_not_give_half_a_result(other):
    other.on("SendMessage", {"task": task("WORKING")})
    other.on("SubscribeToTask", [{"task": task("WORKING", "a")}, chunk("b"), status("COMPLETED")])
    other.on("GetTask", task("WORKING", "a"), DONE)
    async with Client(other.url) as remote:
        result = await remote.send("go")
    assert (result.state, result.text) == (TaskState.COMPLETED, "ab")


@pytest.mark.parametrize(
    "subscription",
    [[{"task": task("WORKING", "a")}], [status("WORKING")], [chunk("a"), chunk("b")]],
    ids=["only a snapshot", "only a status", "from the start again"],
)
async def test_polling_takes_over_from_a_subscription_that_is_of_no_use(other, subscription):
    other.on("SendStreamingMessage", [{"task": task("WORKING")}, chunk("a", append=False)])
    other.on("SubscribeToTask", subscription)
    other.on("GetTask", DONE)
    async with Client(other.url, timeout=2) as remote:
        events = [event async for event in remote.stream("go")]
    assert [e.text for e in events if isinstance(e, TaskArtifactUpdateEvent)] == ["a", "b"]
    assert len(other.asked("SubscribeToTask")) == 1


async def test_a_user_name_in_the_cards_address_gives_way_to_the_token(other):
    other.on(CARD_PATH, other.card(other.url.replace("//", "//me:pw@") + "/rpc"))
    other.on("GetTask", DONE)
    async with Client(other.url, token="secret") as remote:
        await remote.get("t")
    assert other.asked("GetTask")[0][0].headers["Authorization"] == "Bearer secret"


async def test_an_address_that_no_request_can_be_made_of_is_refused(other):
    other.on(CARD_PATH, other.card(other.url.replace("//", "//a%3Ab:pw@") + "/rpc"))
    async with Client(other.url) as remote:
        with pytest.raises(depute.UnreachableError, match="cannot be used"):
            await remote.get("t")


async def test_an_error_event_with_a_number_out_of_range_is_one_of_our_errors(other):
    text = 'event: error\ndata: {"code": 1e999}\n\n'
    other.on("SendStreamingMessage", response(text=text, content_type="text/event-stream"))
    async with Client(other.url) as remote:
        with pytest.raises(depute.DeputeError):
            await anext(remote.stream("go"))


async def test_a_keep_alive_interval_beyond_reason_does_no_harm(other):
    other.on(CARD_PATH, extended(other, RESUME, keepAliveSeconds=1e308))
    other.on("SendStreamingMessage", [{"task": DONE}])
    async with Client(other.url) as remote:
        assert [event.text async for event in remote.stream("go")] == ["ab"]


async def test_a_send_that_left_once_says_so_though_its_last_try_did_not(monkeypatch):
    monkeypatch.setattr(constants.CLIENT_MAX_OUTAGE_SECONDS, 0)
    async with scripted() as other:

        async def go_away(request):
            await other.stop_listening()
            return await hang_up(request)

        other.on(CARD_PATH, extended(other, DEDUPE))
        other.on("SendMessage", go_away)
        async with Client(other.url, retries=1) as remote:
            with pytest.raises(depute.UnreachableError, match="Cannot connect") as caught:
                await remote.send("go")
    assert caught.value.sent


async def test_a_failing_card_address_is_not_a_missing_card(other):
    other.on(CARD_PATH, response(status=500))
    async with Client(other.url, retries=0) as remote:
        with pytest.raises(depute.UnavailableError, match=r"agent-card\.json.*500"):
            await remote.card()


async def test_an_endpoint_that_fails_on_get_does_not_hide_the_origins_card(other):
    other.on("/a2a", response(status=500))
    async with Client(f"{other.url}/a2a", retries=0) as remote:
        assert (await remote.card()).name == "Other"


async def test_retries_and_reattachments_are_logged_without_secrets(other, caplog):
    caplog.set_level(logging.DEBUG, "depute.client")
    scheme = {"apiKeySecurityScheme": {"location": "query", "name": "key"}}
    card = other.card(securitySchemes={"key": scheme})
    card["supportedInterfaces"].insert(0, card["supportedInterfaces"][0] | {"url": "ftp://x"})
    other.on(CARD_PATH, card)
    other.on("SendStreamingMessage", [{"task": task("WORKING")}])
    other.on("SubscribeToTask", hang_up, [{"task": DONE}])
    async with Client(other.url, token="hush", api_key="hush") as remote:
        assert [event async for event in remote.stream("go")][-1].state is TaskState.COMPLETED
    said = "\n".join(each.message for each in caplog.records if each.name == "depute.client")
    assert all(words in said for words in ("Passing over", "Trying again", "Subscribing"))
    assert "hush" not in said
