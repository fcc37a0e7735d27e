import json

import pytest
from aiohttp import web

import depute
from depute import Client
from tests.support.ports import reserve_port
from tests.support.scripted import CARD_PATH, response, scripted, task

DONE = {"task": task("COMPLETED", "done")}


@pytest.mark.parametrize(
    ("given", "card_at"),
    [
        ("", "/.well-known/agent.json"),
        ("/a2a", CARD_PATH),
        ("/a2a/", "/a2a" + CARD_PATH),
        ("/cards/mine.json", "/cards/mine.json"),
    ],
)
async def test_the_card_is_found_from_an_origin_an_endpoint_or_its_own_address(
    other, given, card_at
):
    other.on(CARD_PATH)
    other.on(card_at, other.card())
    other.on("SendMessage", DONE)
    async with Client(other.url.removeprefix("http://") + given) as remote:
        assert (await remote.send("hello")).text == "done"


async def test_a_card_at_a_path_of_its_own_is_read_with_the_clients_token(other):
    async def guarded(request):
        is_known = request.headers.get("Authorization") == "Bearer secret"
        return web.json_response(other.card(name="Mine")) if is_known else web.Response(status=401)

    other.on("/v1/card", guarded)
    async with Client(f"{other.url}/v1/card", token="secret\n") as remote:
        assert (await remote.card()).name == "Mine"
    # The origin has a card too, but it is another agent's.
    async with Client(f"{other.url}/v1/card") as remote:
        with pytest.raises(depute.UnauthenticatedError, match="/v1/card"):
            await remote.card()


async def test_a_file_a_dict_and_a_card_need_no_fetching(other, tmp_path):
    other.on("SendMessage", DONE)
    (tmp_path / "card.json").write_text(json.dumps(other.card()), encoding="utf-8-sig")
    card = await Client(other.card()).card()
    for source in (tmp_path / "card.json", str(tmp_path / "card.json"), other.card(), card):
        async with Client(source) as remote:
            assert (await remote.send("hello")).text == "done"
    assert not other.asked(CARD_PATH)


async def test_the_lack_of_a_card_says_what_was_tried(other):
    other.on(CARD_PATH, response(text="<html>Welcome</html>", content_type="text/html"))
    async with Client(other.url) as remote:
        with pytest.raises(
            depute.InvalidCardError, match=r"is an HTML page.*agent\.json' answered 404"
        ):
            await remote.card()
    other.on(CARD_PATH, {"name": "No address"})
    async with Client(other.url) as remote:
        with pytest.raises(depute.InvalidCardError, match="supportedInterfaces"):
            await remote.card()


@pytest.mark.parametrize(("control", "fetches"), [("max-age=60", 1), ("no-cache", 3)])
async def test_a_card_is_kept_and_revalidated_as_its_headers_say(other, control, fetches):
    async def card(request):
        headers = {"ETag": '"1"', "Cache-Control": control}
        if request.headers.get("If-None-Match") == '"1"':
            return web.Response(status=304, headers=headers)
        return web.json_response(other.card(), headers=headers)

    other.on(CARD_PATH, card)
    async with Client(other.url) as remote:
        first, *later = [await remote.card() for _ in range(3)]
    assert all(each is first for each in later)
    assert len(other.asked(CARD_PATH)) == fetches


async def test_a_card_with_only_a_url_is_spoken_to_in_0_3(other):
    other.on(CARD_PATH, {"name": "Old", "url": f"{other.url}/rpc", "preferredTransport": "JSONRPC"})
    parts = [{"kind": "text", "text": "old"}]
    other.on("message/send", {"kind": "message", "messageId": "1", "role": "agent", "parts": parts})
    async with Client(other.url) as remote:
        assert (await remote.send("hello")).text == "old"
        with pytest.raises(depute.UnsupportedOperationError, match="no ListTasks"):
            await remote.list()


async def test_interfaces_are_walked_in_order_and_the_tenant_is_echoed(other):
    def interface(url, binding="JSONRPC", **fields):
        return {"url": url, "protocolBinding": binding, "protocolVersion": "1.0", **fields}

    working = interface(other.url.replace("127.0.0.1", "0.0.0.0") + "/rpc", tenant="acme")
    listed = [
        interface("wss://127.0.0.1/socket", "urn:websocket"),
        interface(f"127.0.0.1:{reserve_port()}", "GRPC"),
        interface(f"http://127.0.0.1:{reserve_port()}", "HTTP+JSON"),
        working,
    ]
    other.on(CARD_PATH, other.card(supportedInterfaces=listed))
    other.on("SendMessage", DONE)
    async with Client(other.url) as remote:
        assert (await remote.send("hello")).text == "done"
        assert (await remote.interface()).tenant == "acme"
    [(request, body)] = other.asked("SendMessage")
    assert (body["params"]["tenant"], request.headers["A2A-Version"]) == ("acme", "1.0")
    async with Client(other.url, binding=["grpc", "rest"], retries=0) as remote:
        with pytest.raises(depute.UnreachableError, match=r"gRPC.*refused"):
            await remote.send("hello")


@pytest.mark.parametrize("by_redirect", [False, True])
async def test_credentials_stay_with_their_origin(other, by_redirect):
    async with scripted() as elsewhere:
        elsewhere.on("SendMessage", DONE)
        other.on("SendMessage", response(status=307, headers={"Location": f"{elsewhere.url}/rpc"}))
        if not by_redirect:
            other.on(CARD_PATH, elsewhere.card())
        secrets = {"token": "t", "api_key": "k", "headers": {"X-Mine": "m"}}
        for trusted in ([], [elsewhere.url]):
            async with Client(other.url, trusted=trusted, **secrets) as remote:
                await remote.send("hello")
    names = ("Authorization", "X-API-Key", "X-Mine")
    given = [[r.headers.get(name) for name in names] for r, _ in elsewhere.asked("SendMessage")]
    assert given == [[None] * 3, ["Bearer t", "k", "m"]]


@pytest.mark.parametrize("location", ["header", "query", "cookie"])
async def test_an_api_key_goes_where_the_card_says(other, location):
    scheme = {"apiKeySecurityScheme": {"location": location, "name": "key"}}
    other.on(CARD_PATH, other.card(securitySchemes={"key": scheme}))
    other.on("SendMessage", DONE)
    async with Client(other.url, api_key="secret") as remote:
        await remote.send("hello")
    [(request, _)] = other.asked("SendMessage")
    places = {"header": request.headers, "query": request.query, "cookie": request.cookies}
    assert [name for name, place in places.items() if place.get("key") == "secret"] == [location]


@pytest.mark.parametrize(
    ("binding", "url"), [("JSONRPC", "http://127.0.0.2:9"), ("GRPC", "127.0.0.2:9")]
)
async def test_a_card_cannot_lead_to_a_private_address(other, binding, url):
    listed = [{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}]
    other.on(CARD_PATH, other.card(supportedInterfaces=listed))
    async with Client(other.url) as remote:
        with pytest.raises(depute.UnreachableError, match="not allowed"):
            await remote.send("hello")


@pytest.mark.parametrize(
    ("url", "options", "sentence"),
    [
        ("ftp://localhost", {}, "http"),
        ("./missing.json", {}, "cannot be read"),
        ("localhost", {"binding": "soap"}, "jsonrpc, rest or grpc"),
        ("localhost", {"protocol_version": "2"}, "1.0 or 0.3"),
        ("localhost", {"token": "hunter2\r\nX: y"}, "cannot stand in a header"),
    ],
)
def test_a_mistake_in_the_options_gets_one_sentence(url, options, sentence):
    with pytest.raises(depute.SetupError, match=sentence) as mistake:
        Client(url, **options)
    assert "hunter2" not in str(mistake.value)


async def test_a_files_bytes_avoid_the_bindings_of_0_3_that_garble_them(other):
    also = [{"url": f"{other.url}/rpc", "transport": "JSONRPC"}]
    old = {"name": "Old", "url": other.url, "preferredTransport": "HTTP+JSON"}
    other.on(CARD_PATH, old | {"additionalInterfaces": also})
    other.on("message/send", {"kind": "task", "id": "t", "status": {"state": "completed"}})
    async with Client(other.url) as remote:
        await remote.send(depute.File(b"bytes"))
    assert not other.asked("/v1/message:send")
