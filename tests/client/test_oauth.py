"""A client gets and renews tokens at a real provider, for an agent that checks them."""

import asyncio
import time

import aiohttp
import pytest
from yarl import URL

from depute import Client, PermissionDeniedError, SetupError, UnauthenticatedError, UnreachableError
from depute.auth import (
    OIDC,
    ApiKey,
    Bearer,
    OAuth2,
    WithAuthorizationCode,
    WithClientCredentials,
    WithDeviceCode,
    WithKey,
)
from tests.support.who_agent import guarded


@pytest.fixture
async def url(serve, provider):
    scheme = OIDC(provider.issuer, audience=provider.audience, scopes=["read"])
    return (await serve(guarded(scheme, more_skills=True), grpc_port=0)).url


@pytest.fixture
async def picky(serve, provider):
    """An agent that notices a revoked token at once."""

    def look_up(text):
        token = provider.find(text)
        return (
            token and not token.revoked and not token.claims.get("refused") and token.claims["sub"]
        )

    return (await serve(guarded(Bearer(lambda text: look_up(text) or None)), grpc_port=0)).url


def service(provider, **options):
    options = {"client_secret": provider.client_secret, "issuer": provider.issuer} | options
    return WithClientCredentials(provider.client_id, **options)


def device(provider, user="alice"):
    return WithDeviceCode(
        provider.public_client_id,
        issuer=provider.issuer,
        show=lambda url, code: provider.approve(code, user),
    )


def browser(provider, show=None, **options):
    show = show or provider.consent
    return WithAuthorizationCode(
        provider.public_client_id, issuer=provider.issuer, show=show, **options
    )


async def who(remote):
    return (await remote.send("?", skill="who")).text


async def all_at_once(remote):
    return await asyncio.gather(*(who(remote) for _ in range(8)), return_exceptions=True)


def later(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
@pytest.mark.parametrize(
    ("flow", "name"), [(service, "service"), (device, "alice"), (browser, "alice")]
)
async def test_concurrent_calls_share_one_grant(url, provider, binding, flow, name):
    async with Client(url, binding=binding, auth=flow(provider)) as remote:
        assert await all_at_once(remote) == [name] * 8
    assert [token.claims["scope"] for token in provider.issued] == ["read"]


async def test_a_skills_own_scopes_are_asked_for_when_it_is_called(url, provider):
    async with Client(url, auth=service(provider)) as remote:
        await who(remote)
        assert (await remote.send("?", skill="write")).text == "read write"
        await who(remote)
    assert [token.claims["scope"] for token in provider.issued] == ["read", "read write"]


async def test_a_card_cannot_add_to_the_scopes_that_the_user_chose(url, provider):
    async with Client(url, auth=service(provider, scopes="read")) as remote:
        with pytest.raises(PermissionDeniedError):
            await remote.send("?", skill="write")
    assert [token.claims["scope"] for token in provider.issued] == ["read"]


async def test_a_token_is_refreshed_once_before_it_expires(url, provider, monkeypatch):
    async with Client(url, auth=browser(provider)) as remote:
        await who(remote)
        for count in (1, 2):
            later(monkeypatch, provider.lifetime - 30)
            assert await all_at_once(remote) == ["alice"] * 8
            assert provider.grants == {"authorization_code": 1, "refresh_token": count}


async def test_with_the_provider_down_a_token_serves_to_its_end(picky, provider, monkeypatch):
    async with Client(picky, auth=service(provider), retries=0) as remote:
        await who(remote)
        provider.down = True
        later(monkeypatch, provider.lifetime - 30)
        assert await who(remote) == "service"
        later(monkeypatch, 60)
        with pytest.raises(UnreachableError, match="503"):
            await who(remote)
        provider.down = False
        assert await who(remote) == "service"


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_refused_token_is_refreshed_once_for_all_calls(picky, provider, binding):
    async with Client(picky, binding=binding, auth=browser(provider)) as remote:
        await who(remote)
        provider.issued[-1].claims["refused"] = True
        assert await all_at_once(remote) == ["alice"] * 8
        provider.issued[-1].claims["refused"] = True
        assert "alice" in [event.text async for event in remote.stream("?")]
    assert provider.grants == {"authorization_code": 1, "refresh_token": 2}


async def test_a_second_refusal_is_final(picky, provider):
    provider.claims = {"refused": True}
    async with Client(picky, auth=service(provider)) as remote:
        with pytest.raises(UnauthenticatedError):
            await who(remote)
    assert provider.grants == {"client_credentials": 2}


async def test_after_a_revocation_the_person_signs_in_again(picky, provider):
    async with Client(picky, auth=browser(provider)) as remote:
        await who(remote)
        provider.revoke(provider.issued[0].access)
        assert await who(remote) == "alice"
    assert provider.grants == {"authorization_code": 2}


async def test_a_person_who_refuses_is_asked_once(url, provider):
    async with Client(url, auth=device(provider, user=None)) as remote:
        errors = await all_at_once(remote)
    assert all(type(e) is UnauthenticatedError and "access_denied" in str(e) for e in errors)
    assert provider.requests["/device"] == 1


async def test_nobody_is_asked_when_a_key_will_do(serve, provider):
    scheme = OIDC(provider.issuer, audience=provider.audience) | ApiKey({"k": "bob"})
    served = await serve(guarded(scheme))
    async with Client(served.url, auth=[device(provider), WithKey("k")]) as remote:
        assert await who(remote) == "bob"
    assert not provider.requests["/device"]


async def test_a_wrong_secret_is_reported_and_not_shown(url, provider):
    async with Client(url, auth=service(provider, client_secret="wr0ng")) as remote:
        with pytest.raises(UnauthenticatedError, match="invalid_client") as raised:
            await who(remote)
    assert "wr0ng" not in str(raised.value)


async def test_a_redirect_with_another_state_is_ignored(url, provider):
    statuses = []

    async def show(address):
        query = URL(address).query
        assert query["code_challenge_method"] == "S256"
        stray = URL(query["redirect_uri"]).with_query(code="planted", state="guessed")
        async with aiohttp.ClientSession() as page, page.get(stray) as response:
            statuses.append(response.status)
        await provider.consent(address)

    async with Client(url, auth=browser(provider, show)) as remote:
        assert await who(remote) == "alice"
    assert statuses == [400]


async def test_a_redirect_must_stay_on_this_machine(url, provider):
    async with Client(url, auth=browser(provider, redirect_uri="https://app.example/")) as remote:
        with pytest.raises(SetupError, match="on this machine"):
            await who(remote)


async def test_without_metadata_only_the_cards_urls_at_the_issuer_serve(serve, provider):
    scheme = OAuth2(provider.issuer, audience=provider.audience, token_url=provider.token_url)
    served = await serve(guarded(scheme))
    async with Client(
        served.url, auth=service(provider, issuer=f"{provider.issuer}/bare")
    ) as remote:
        assert await who(remote) == "service"
    async with Client(served.url, auth=service(provider, issuer=served.url)) as remote:
        with pytest.raises(SetupError, match="no token URL at that origin"):
            await who(remote)
    assert provider.requests["/token"] == 1
