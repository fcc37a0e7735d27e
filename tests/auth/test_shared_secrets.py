"""Tokens, keys and passwords, alone and combined."""

import base64

import pytest

from depute import SetupError
from depute.auth import OIDC, ApiKey, Basic, Bearer, Caller
from tests.support.guarded import bearing, card_of, guarded, knock


def basic(pair):
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


async def test_a_token_names_its_caller_and_nothing_like_it_does(serve):
    served = await serve(guarded(Bearer({"one\r\n": "alice", "two": Caller("bob", scopes="a b")})))
    assert (await knock(served, {"Authorization": "bEARER  one"})).name == "alice"
    assert (await knock(served, bearing("two"))).caller["scopes"] == ["a", "b"]
    for wrong in ("ONE", "on", "one1", "alice", "öne"):
        answer = await knock(served, bearing(wrong))
        assert (answer.name, answer.challenges) == (
            401,
            'Bearer realm="a2a", error="invalid_token"',
        )
    for missing in ({}, bearing(""), {"Authorization": "one"}, {"Authorization": "Basic one"}):
        answer = await knock(served, missing)
        assert (answer.name, answer.challenges) == (401, 'Bearer realm="a2a"')


@pytest.mark.parametrize("place", ["header", "query", "cookie"])
async def test_a_key_counts_only_where_the_card_says(serve, place):
    served = await serve(guarded(ApiKey({"k3y": "bob"}, **{place: "Key"})))
    declared = (await card_of(served))["securitySchemes"]["apiKey"]["apiKeySecurityScheme"]
    assert declared == {"location": place, "name": "Key"}
    answers = {
        "header": await knock(served, {"key": "k3y"}),
        "query": await knock(served, params={"Key": "k3y"}),
        "cookie": await knock(served, {"Cookie": 'other={"a":1}; Key=k3y'}),
    }
    assert answers.pop(place).name == "bob"
    assert [each.name for each in answers.values()] == [401, 401]


async def test_a_password_belongs_to_one_name(serve):
    served = await serve(guarded(Basic({"zoë": "pä:ss", Caller("bob", tenants=("t",)): "b"})))
    assert (await knock(served, basic("zoë:pä:ss"))).name == "zoë"
    assert (await knock(served, basic("bob:b"))).caller["tenants"] == ["t"]
    for wrong in (*map(basic, ("zoë:b", "bob:", "bob", ":")), {"Authorization": "Basic ÿ!"}):
        answer = await knock(served, wrong)
        assert (answer.name, answer.challenges) == (401, 'Basic realm="a2a", charset="UTF-8"')


async def test_functions_look_callers_up_whether_plain_or_async(serve):
    async def by_key(key):
        return Caller("bob") if key == "k" else None

    auth = Bearer({"t": "alice"}.get) | ApiKey(by_key) | Basic(lambda n, p: p == "p" and n)
    served = await serve(guarded(auth))
    good = (bearing("t"), {"X-API-Key": "k"}, basic("carol:p"))
    assert [(await knock(served, each)).name for each in good] == ["alice", "bob", "carol"]
    bad = (bearing("x"), {"X-API-Key": "x"}, basic("carol:x"))
    assert [(await knock(served, each)).name for each in bad] == [401] * 3


@pytest.mark.parametrize("function", [{}.__getitem__, lambda _: True, lambda token: [token]])
async def test_a_broken_function_admits_nobody_and_leaks_nothing(serve, caplog, function):
    caplog.set_level("DEBUG", "depute")
    answer = await knock(await serve(guarded(Bearer(function))), bearing("hunter2"))
    assert answer.name == 503
    assert "The function given to Bearer" in caplog.text
    assert "hunter2" not in caplog.text + answer.reason


@pytest.mark.parametrize(
    ("mistake", "sentence"),
    [
        (lambda: Bearer({"": "alice"}), "Secret 1 .* is empty"),
        (lambda: ApiKey({"hunter2": "bob", None: "alice"}), "Secret 2 .* is empty"),
        (lambda: Basic({"alice": None}), "is empty"),
        (lambda: Basic({"alice": " \n"}), "is empty"),
        (lambda: Basic({None: "hunter2"}), "needs a name"),
        (lambda: Basic({"a:b": "hunter2"}), "colon"),
        (lambda: Bearer({"hunter2": None}), "needs a name"),
        (lambda: Bearer({"hunter2": "a", "hunter2\n": "b"}), "secret of another"),
        (lambda: Bearer({"\ufeffhunter2": "a"}), "printable ASCII"),
        (lambda: Bearer({}), "is empty"),
        (lambda: Bearer("hunter2"), "not a str"),
        (lambda: ApiKey({"hunter2": "a"}, header="a", query="b"), "one header, query or cookie"),
        (lambda: Bearer({"hunter2": "a"}) & Basic({"a": "hunter2"}), "one Authorization header"),
    ],
)
def test_a_mistaken_table_is_refused_without_quoting_a_secret(mistake, sentence):
    with pytest.raises(SetupError, match=sentence) as caught:
        mistake()
    assert "hunter2" not in str(caught.value)


async def test_both_are_needed_and_the_first_names_the_caller(serve):
    token = Bearer({"t": Caller("alice", scopes={"a"}, tenants=("x",))})
    key = ApiKey({"k": Caller("app", scopes={"b"}, tenants=("x", "y"))})
    served = await serve(guarded(token & key))
    caller = (await knock(served, bearing("t") | {"X-API-Key": "k"}, "/y")).caller
    assert (caller["id"], caller["scopes"], caller["tenants"]) == ("alice", ["a", "b"], ["x", "y"])
    assert (await knock(served, bearing("t"))).name == 401
    assert (await knock(served, {"X-API-Key": "k"})).name == 401


async def test_the_card_has_an_or_of_ands_and_a_refusal_every_challenge(serve):
    key, other = ApiKey({"k": "app"}), ApiKey({"o": "app"}, header="Other")
    served = await serve(guarded((Bearer({"t": "a"}) | Basic({"b": "p"})) & key | other | other))
    ways = [list(each["schemes"]) for each in (await card_of(served))["securityRequirements"]]
    assert ways == [["bearer", "apiKey"], ["basic", "apiKey"], ["apiKey2"]]
    challenges = (await knock(served)).challenges
    assert all(each in challenges for each in ("Bearer ", "Basic ", '"X-API-Key"', '"Other"'))


async def test_403_is_only_for_good_credentials_that_lack_a_scope(serve, provider):
    oidc = OIDC(provider.issuer, audience=provider.audience, scopes=["write"])
    served = await serve(guarded(oidc & ApiKey({"k": "app"}) | Basic({"b": "p"})))
    reader, key = bearing(provider.token(scope="read")), {"X-API-Key": "k"}
    assert (await knock(served, reader)).name == 401
    answer = await knock(served, reader | key)
    assert answer.name == 403
    assert answer.challenges == 'Bearer realm="a2a", error="insufficient_scope", scope="write"'
    assert (await knock(served, bearing(provider.token(scope="write")) | key)).name == "alice"
