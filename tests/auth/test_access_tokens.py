"""OIDC and OAuth2, against a real provider."""

import asyncio
import base64
import hmac
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from depute import SetupError
from depute.auth import OIDC, ApiKey, Bearer, OAuth2
from tests.support import constants
from tests.support.bindings import Refusal, bindings_of, sending
from tests.support.guarded import bearing, card_of, guarded, knock
from tests.support.provider import Provider
from tests.support.served import VERSION, eventually


@pytest.fixture
def behind(serve, provider):
    """Serves an agent behind the provider, and gives a function from a token to the answer."""

    async def behind(**options):
        served = await serve(guarded(OIDC(provider.issuer, audience=provider.audience, **options)))
        return lambda token: knock(served, bearing(token))

    return behind


@pytest.fixture
def hasty(monkeypatch):
    """Keys are stale at once."""
    monkeypatch.setattr(constants.ISSUER_KEYS_FRESH_SECONDS, 0)
    monkeypatch.setattr(constants.ISSUER_KEYS_MIN_FETCH_SECONDS, 0)
    monkeypatch.setattr(constants.ISSUER_KEYS_RETRY_SECONDS, 0)


def introspecting(provider):
    provider.opaque = True
    return {"client_id": provider.client_id, "client_secret": provider.client_secret}


def segment(value):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


async def test_a_token_gives_a_caller_with_only_harmless_claims(behind, provider):
    call = await behind(tenant_claim="org", claims=["groups"])
    claims = {"email": "a@example.com", "groups": ["hr"]}
    token = provider.token(scope="a b", scp=["c"], org="acme", upstream_token="x", **claims)
    assert (await call(token)).caller == {
        "id": "alice",
        "issuer": provider.issuer,
        "scopes": ["a", "b", "c"],
        "tenants": ["acme"],
        "claims": claims,
    }
    assert (await call(provider.token())).caller is None


async def test_a_token_from_the_providers_own_flow_holds_on_every_binding(serve, provider):
    auth = OIDC(provider.metadata_url, audience=["other", provider.audience], scopes="read")
    served = await serve(guarded(auth), grpc_port=0)
    form = {"grant_type": "client_credentials", "scope": "read", **introspecting(provider)}
    provider.opaque = False
    async with served.http.post(provider.token_url, data=form) as response:
        good = (await response.json())["access_token"]

    async def outcome(binding, token):
        headers = {name.lower(): value for name, value in (VERSION | bearing(token)).items()}
        try:
            reply = await binding.call("SendMessage", sending("who"), headers)
        except Refusal as refusal:
            return refusal.reason
        return reply["message"]["parts"][0]["data"]["id"]

    async with bindings_of(served) as bindings:
        for binding in bindings:
            tokens = (good, provider.token(), provider.token(scope="read", exp=1))
            outcomes = [await outcome(binding, token) for token in tokens]
            assert outcomes == ["service", "PERMISSION_DENIED", "UNAUTHENTICATED"]


async def test_wrong_claims_are_refused_with_the_reason(behind, provider):
    call, now = await behind(), int(time.time())
    for claims, reason in [
        ({"exp": now - 1}, "expired"),
        ({"exp": None}, "no expiry"),
        ({"exp": "never"}, "malformed"),
        ({"exp": float("nan")}, "not a signed JWT"),
        ({"nbf": now + 200}, "not valid yet"),
        ({"aud": provider.audience + ".evil"}, "audience"),
        ({"aud": []}, "audience"),
        ({"aud": None}, "audience"),
        ({"iss": provider.issuer + "/other"}, "not from"),
        ({"iss": None}, "not from"),
        ({"sub": None}, "names nobody"),
        ({"cnf": {"jkt": "x"}}, "bound to a key"),
        ({"header": {"typ": "logout+jwt"}}, "not an access token"),
    ]:
        answer = await call(provider.token(**claims))
        assert (answer.name, reason in answer.reason) == (401, True), (claims, answer.reason)
    for claims in ({"nbf": now + 5}, {"aud": ["x", provider.audience]}, {"header": {"kid": None}}):
        assert (await call(provider.token(**claims))).name == "alice"


async def test_forged_tokens_are_refused(behind, provider):
    provider.rotate(rsa=True)
    call, (key, curve) = await behind(), provider.keys
    good = provider.token()
    head, body, signature = good.split(".")
    claims = provider.find(good).claims
    swapped = f"{segment({'alg': 'HS256', 'kid': key.kid})}.{body}"
    own = ECKey.generate_key("P-256")
    forged = [
        *(f"{segment({'alg': alg, 'kid': key.kid})}.{body}." for alg in ("none", "None", "RS256")),
        f"{swapped}.{segment(hmac.digest(key.as_pem(), swapped.encode(), 'sha256'))}",
        f"{segment({'alg': 'ES256', 'kid': key.kid})}.{body}.{signature}",
        f"{head}.{segment(claims | {'sub': 'root'})}.{signature}",
        jwt.encode({"alg": "ES256", "kid": curve.kid, "jwk": own.as_dict(False)}, claims, own),
        *(
            f"{segment(header)}.{body}.{signature}"
            for header in ([], 1, ["alg"], "alg", {"alg": []}, {"alg": "RS256", "crit": 1})
        ),
        f"{head}.{segment([])}.{signature}",
        f"{head}.{body}",
        "ü.ü.ü",
    ]
    assert (await call(good)).name == "alice"
    assert [(await call(token)).name for token in forged] == [401] * len(forged)


async def test_only_the_listed_algorithms_pass(behind, provider):
    curved = provider.token()
    provider.rotate(rsa=True)
    call = await behind(algorithms=["RS256"])
    assert [(await call(each)).name for each in (provider.token(), curved)] == ["alice", 401]


async def test_a_token_already_seen_still_expires(behind, provider):
    call = await behind()
    await call(provider.token())
    token = provider.token(exp=time.time() + 1.5)
    assert (await call(token)).name == "alice"

    async def is_refused():
        return "expired" in (await call(token)).reason

    assert await eventually(is_refused)


async def test_a_new_key_works_at_once_and_a_withdrawn_one_takes_its_tokens(behind, provider):
    call, old = await behind(), provider.token()
    assert (await call(old)).name == "alice"
    provider.rotate(keep=False)
    assert (await call(provider.token("bob"))).name == "bob"
    assert (await call(old)).name == 401


async def test_a_withdrawn_key_is_noticed_though_no_new_one_is_shown(behind, provider, hasty):
    call, old = await behind(), provider.token()
    assert (await call(old)).name == "alice"
    provider.rotate(keep=False)

    async def is_refused():
        return (await call(old)).name == 401

    assert await eventually(is_refused)


async def test_requests_share_a_fetch_and_unknown_keys_cause_one_a_second(behind, provider):
    call = await behind()
    answers = await asyncio.gather(*(call(provider.token()) for _ in range(20)))
    assert ({each.name for each in answers}, provider.requests["/jwks"]) == ({"alice"}, 1)
    start = time.monotonic()
    for _ in range(2):
        unknown = [provider.token(header={"kid": str(number)}) for number in range(20)]
        assert {each.name for each in await asyncio.gather(*map(call, unknown))} == {401}
    assert 2 <= provider.requests["/jwks"] <= 2 + time.monotonic() - start


@pytest.mark.parametrize("outage", [Provider.stop, lambda each: setattr(each, "down", True)])
async def test_with_the_provider_down_only_cached_keys_work(behind, provider, hasty, outage):
    call, seen, unseen = await behind(), provider.token(), provider.token("bob")
    assert (await call(seen)).name == "alice"
    outage(provider)
    provider.rotate()
    assert (await call(provider.token("carol"))).name == 503
    assert (await call(provider.token(header={"kid": provider.keys[1].kid}))).name == 401
    assert [(await call(each)).name for each in (seen, unseen)] == ["alice", "bob"]


async def test_an_agent_that_starts_in_an_outage_recovers(behind, provider, caplog):
    provider.down = True
    call, token = await behind(), provider.token()
    assert (await call(token)).name == 503
    assert provider.issuer in caplog.text
    provider.down = False
    assert (await call(token)).name == "alice"


async def test_one_name_at_two_issuers_is_two_callers(serve, provider):
    other = Provider()
    try:
        first, second = (OIDC(each.issuer, audience=each.audience) for each in (provider, other))
        served = await serve(guarded(first | second))
        assert (await knock(served, bearing(other.token()))).caller["issuer"] == other.issuer
        assert not provider.requests
        assert (await knock(served, bearing(provider.token()))).caller["issuer"] == provider.issuer
        assert (await knock(served, bearing(other.token(iss=provider.issuer)))).name == 401
    finally:
        other.stop()


async def test_an_opaque_token_is_introspected_once(behind, provider):
    call, token = await behind(**introspecting(provider)), provider.token(scope="a")
    answers = [*await asyncio.gather(*(call(token) for _ in range(10))), await call(token)]
    assert all(each.caller["scopes"] == ["a"] for each in answers)
    assert provider.requests["/introspect"] == 1
    wrong = ("unknown", provider.token(exp=1), provider.token(aud="x"), provider.token(iss="x"))
    assert [(await call(each)).name for each in wrong] == [401] * 4
    provider.down = True
    assert [(await call(each)).name for each in (token, provider.token())] == ["alice", 503]


async def test_the_agents_own_tokens_are_not_shown_to_the_provider(serve, provider):
    oidc = OIDC(provider.issuer, audience=provider.audience, **introspecting(provider))
    served = await serve(guarded(oidc | ApiKey({"key": "app"}) | Bearer({"own": "bob"})))
    assert (await knock(served, bearing("own"))).name == "bob"
    assert provider.requests["/introspect"] == 0
    assert (await knock(served, bearing(provider.token()) | {"X-API-Key": "key"})).name == "alice"
    assert [(await knock(served, each)).name for each in (bearing("unknown"), {})] == [401, 401]


async def test_a_jwt_can_be_introspected_so_that_revoking_it_counts(serve, provider, monkeypatch):
    monkeypatch.setattr(constants.INTROSPECTION_CACHE_SECONDS, 0)
    token = provider.token()
    addresses = {"token_url": provider.token_url, "introspection_url": provider.introspection_url}
    auth = OAuth2(
        provider.issuer, audience=provider.audience, **addresses, **introspecting(provider)
    )
    served = await serve(guarded(auth))
    assert (await knock(served, bearing(token))).name == "alice"
    provider.revoke(token)
    assert (await knock(served, bearing(token))).name == 401


async def test_only_so_many_tokens_are_remembered(behind, provider, monkeypatch):
    monkeypatch.setattr(constants.MAX_CACHED_TOKENS, 2)
    call = await behind(**introspecting(provider))
    first, second, third = (provider.token() for _ in range(3))
    for token in (first, second, third, third, second, first):
        assert (await call(token)).name == "alice"
    assert provider.requests["/introspect"] == 4


async def test_each_flow_is_a_way_in_on_the_card(serve, provider):
    auth = OAuth2(
        provider.issuer,
        audience=provider.audience,
        scopes=["read"],
        token_url=provider.token_url,
        authorization_url=provider.authorization_url,
        device_authorization_url=provider.device_authorization_url,
        jwks_url=provider.jwks_url,
    )
    served = await serve(guarded(auth))
    card, usual = await card_of(served), {"tokenUrl": provider.token_url, "scopes": {"read": ""}}
    flows = {
        "clientCredentials": {},
        "authorizationCode": {"authorizationUrl": provider.authorization_url, "pkceRequired": True},
        "deviceCode": {"deviceAuthorizationUrl": provider.device_authorization_url},
    }
    for name, own in flows.items():
        assert card["securitySchemes"][name]["oauth2SecurityScheme"]["flows"] == {name: usual | own}
    assert card["securityRequirements"] == [{"schemes": {n: {"list": ["read"]}}} for n in flows]
    assert (await knock(served, bearing(provider.token(scope="read")))).name == "alice"
    assert list(provider.requests) == ["/jwks"]


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"issuer": None}, "`issuer` is empty"),
        ({"issuer": "http://id.example"}, "https://"),
        ({"issuer": "id.example"}, "https://"),
        ({"audience": None}, "`audience` is empty"),
        ({"audience": []}, "`audience` is empty"),
        ({"algorithms": ["none"]}, "must list some of"),
        ({"algorithms": ["RS256", "HS256"]}, "must list some of"),
        ({"algorithms": []}, "must list some of"),
        ({"scopes": ['a"b']}, "cannot be an OAuth scope"),
        ({"client_id": "a"}, "`client_secret` is empty"),
    ],
)
def test_a_declaration_that_would_be_unsafe_is_refused(options, sentence):
    with pytest.raises(SetupError, match=sentence):
        guarded(OIDC(**{"issuer": "https://id.example", "audience": "a"} | options)).app()
