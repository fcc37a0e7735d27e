"""Fetching through the guard, from servers that the tests start on loopback."""

from urllib.parse import quote

import pytest

from depute.net import outbound
from depute.net.guard import OutboundError
from tests.support import constants
from tests.support.file_server import file_server
from tests.support.ports import reserve_port


@pytest.fixture
async def files():
    async with file_server() as server:
        yield server


async def fetch(url, rules=("127.0.0.1",)):
    fetcher = outbound.Outbound(rules, 1000)
    try:
        return await fetcher.fetch(url)
    finally:
        await fetcher.close()


async def test_an_allowed_url_is_fetched_through_a_redirect(files):
    assert await fetch(f"{files.url}/redirect?to=/notes.txt") == b"notes"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433"])
async def test_loopback_is_not_reached_by_default_however_it_is_spelled(files, host):
    with pytest.raises(OutboundError, match=r"--allow-outbound|not a valid URL"):
        await fetch(f"http://{host}:{files.port}/notes.txt", rules=["public"])
    assert files.requests == []


async def test_a_redirect_is_judged_too(files):
    async with file_server("127.0.0.2") as inner:
        with pytest.raises(OutboundError, match=r"'127\.0\.0\.2' is not allowed"):
            await fetch(f"{files.url}/redirect?to={inner.url}/notes.txt")
        assert inner.requests == []


async def test_a_proxy_in_the_environment_is_not_used(files, monkeypatch):
    async with file_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert await fetch(f"{files.url}/notes.txt") == b"notes"
        assert proxy.requests == []


async def test_a_file_of_exactly_the_limit_passes(files):
    assert len(await fetch(f"{files.url}/compressed?n=1000")) == 1000


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/sized?n=1001", "larger than max_file, 1000 bytes"),
        ("/compressed?n=100000", "larger than max_file"),
        ("/missing?", "answered 404"),
        ("/short?", "cut short"),
        ("/redirect?", "redirects more than 5 times"),
        ("/redirect?to=file:///nothing", "not an http or https URL"),
    ],
)
async def test_a_failure_names_its_cause_and_no_secret(files, path, cause):
    with pytest.raises(OutboundError, match=cause) as caught:
        await fetch(f"http://me:hunter2@127.0.0.1:{files.port}{path}&key=hunter2")
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


async def test_a_silent_server_is_given_up_on(files, monkeypatch):
    monkeypatch.setattr(constants.DOWNLOAD_READ_SECONDS, 0.05)
    with pytest.raises(OutboundError, match="took too long"):
        await fetch(f"{files.url}/silent")


async def test_a_closed_port_is_reported():
    with pytest.raises(OutboundError, match="no connection"):
        await fetch(f"http://127.0.0.1:{reserve_port()}/")


async def test_only_http_is_fetched(tmp_path):
    (tmp_path / "own").write_text("private")
    with pytest.raises(OutboundError, match="only http and https"):
        await fetch((tmp_path / "own").as_uri())


@pytest.mark.parametrize("url", ["http://", "http://[bad", "http://me:hunter2/x@/"])
async def test_a_malformed_url_is_reported(url):
    with pytest.raises(OutboundError, match="not a valid URL") as caught:
        await fetch(url, rules=[])
    assert "hunter2" not in str(caught.value)


async def test_a_signed_query_arrives_as_it_was_written(files):
    signed = "/notes.txt?key=a%2Fb%3Ac&sig=%7e%2b"
    await fetch(files.url + signed)
    await fetch(f"{files.url}/redirect?to={quote(signed, safe='')}")
    assert [files.requests[0].raw_path, files.requests[2].raw_path] == [signed, signed]


async def test_a_url_with_spaces_and_accents_is_still_escaped(files):
    await fetch(f"{files.url}/notes.txt?name=é b")
    await fetch(f"{files.url}/redirect?to={quote('/notes.txt?name=a b')}")
    assert [files.requests[each].query["name"] for each in (0, 2)] == ["é b", "a b"]
