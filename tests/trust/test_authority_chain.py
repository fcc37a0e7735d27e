"""A chain on its own: whatever a holder signs, it allows no more than the chain above."""

import base64
import itertools
import json
import random
import time

import pytest

from depute import SetupError
from depute.trust.authority import chain
from depute.trust.authority.granting import add_link, parse_chain
from depute.trust.keys import new_jwk, read_keys

KEYS = [read_keys(new_jwk(kind))[0] for kind in ["Ed25519", "ES256"] * 5]
A, B, C, D = KEYS[:4]
NOW = int(time.time())
ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


def granted(key, to, under=None, scopes="a b", **limits):
    return add_link(key, to.thumbprint, None, scopes, limits, under, NOW)


def forged(key, to, under, **claims):
    """A link with whatever claims, as a holder with its own code can sign."""
    above = under.last
    usual = {
        "jti": "1",
        "parent": above.id,
        "cnf": {"jkt": to.thumbprint},
        "scope": " ".join(above.scopes),
        "skills": above.skills and sorted(above.skills),
        "aud": above.audience and sorted(above.audience),
        "exp": above.expires,
        "depth": max(above.depth - 1, 0),
    }
    return f"{under}~{chain.write_link(key, usual | claims)}"


def refusal(token):
    with pytest.raises(chain.InvalidChainError) as caught:
        chain.read(token)
    return str(caught.value)


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def decoded(text):
    return base64.urlsafe_b64decode(text + "==")


FIRST = granted(A, B, skills="s t", audience=["https://x.example", "https://y.example"], depth=3)
WHOLE = granted(KEYS[3], KEYS[4], granted(C, D, granted(B, C, FIRST)))


@pytest.mark.parametrize("seed", range(4))
def test_a_link_counts_exactly_if_it_allows_nothing_that_the_one_above_does_not(seed):
    seeded = random.Random(seed)
    # Every use that a chain might allow; "z" is what no list names.
    uses = list(itertools.product("abz", "abz", "abz", range(4), range(8)))

    def allowed(claims):
        return {
            (scope, skill, agent, at, further)
            for scope, skill, agent, at, further in uses
            if scope in [*claims["scope"].split(), "z"]
            and skill in ([*claims["skills"], "z"] if claims["skills"] is not None else "abz")
            and agent in ([*claims["aud"], "z"] if claims["aud"] is not None else "abz")
            and at <= claims["exp"]
            and further <= claims["depth"]
        }

    def some():
        return [word for word in "ab" if seeded.random() < 0.7]

    def drawn(to):
        return {
            "jti": "1",
            "cnf": {"jkt": to.thumbprint},
            "scope": " ".join(some()),
            "skills": seeded.choice([None, some(), some()]),
            "aud": seeded.choice([None, some(), some()]),
            "exp": seeded.randrange(4),
            "depth": seeded.randrange(8),
        }

    verdicts = []
    for _ in range(40):
        above = drawn(B)
        under, holder = chain.read(chain.write_link(A, above)).authority, 1
        for _ in range(6):
            # Mostly the link above, so that a single change decides.
            fresh = drawn(KEYS[holder + 1])
            changed = seeded.sample(["scope", "skills", "aud", "exp", "depth"], 2)
            below = above | {"depth": max(above["depth"] - 1, 0)}
            below |= {name: fresh[name] for name in [*changed, "cnf"]}
            narrows = (
                allowed(below) <= allowed(above)
                and below["depth"] < above["depth"]
                and all(below[n] is not None or above[n] is None for n in ("skills", "aud"))
            )
            token = f"{under}~{chain.write_link(KEYS[holder], below | {'parent': under.last.id})}"
            verdicts.append(narrows)
            if narrows:
                under, above, holder = chain.read(token).authority, below, holder + 1
            else:
                assert "widens" in refusal(token) or "depth 0" in refusal(token)
    assert 30 < sum(verdicts) < len(verdicts) - 30


@pytest.mark.parametrize(
    ("claims", "why"),
    [
        ({"scope": "a admin"}, "link 2 widens the scopes by 'admin', beyond 'a b'"),
        ({"skills": ["s", "u"]}, "link 2 widens the skills by 'u', beyond 's t'"),
        ({"skills": None}, "link 2 widens the skills from 's t' to any"),
        ({"aud": ["https://z.example"]}, "link 2 widens the audience by 'https://z.example'"),
        ({"aud": None}, "link 2 widens the audience from"),
        ({"exp": FIRST.last.expires + 1}, "link 2 widens the expiry"),
        ({"depth": 3}, "link 2 widens the depth beyond 2"),
        ({"exp": None}, "missing required field `exp`"),
        ({"depth": -1}, "link 2 has claims that are not valid"),
        ({"scope": "a\nb"}, "link 2 has claims that are not valid"),
        ({"budget": 5}, "unknown field `budget`"),
        ({"revocations": "file:///list"}, "not at an https URL"),
        ({"parent": None}, "link 2 does not name link 1 as its parent"),
    ],
)
def test_a_holder_that_signs_a_bad_link_is_told_what_is_wrong(claims, why):
    assert chain.read(forged(B, C, FIRST))
    assert why in refusal(forged(B, C, FIRST, **claims))


def test_only_the_holder_can_add_a_link():
    assert refusal(forged(D, D, FIRST)) == "link 2 is not signed by the holder of link 1"


def test_of_all_orders_and_selections_of_links_only_the_chains_beginnings_hold():
    texts = str(WHOLE).split("~")
    for length in range(1, 5):
        for chosen in itertools.product(texts, repeat=length):
            if list(chosen) == texts[:length]:
                assert chain.read("~".join(chosen)).authority.links == WHOLE.links[:length]
            else:
                assert "the chain was cut or reordered" in refusal("~".join(chosen))


def test_a_link_cannot_be_moved_below_another_grant_to_the_same_holder():
    second = str(granted(B, C, FIRST)).split("~")[1]
    assert "does not name link 1 as its parent" in refusal(f"{granted(A, B)}~{second}")


def test_no_changed_character_gives_another_chain():
    token, seeded = str(granted(B, C, FIRST)), random.Random(0)
    for at in range(len(token)):
        changed = token[:at] + seeded.choice("A_.~é\n".replace(token[at], "")) + token[at + 1 :]
        try:
            read = chain.read(changed).authority.links
        except chain.InvalidChainError:
            continue
        # The spare bits at the end of a signature.
        assert read == chain.read(token).authority.links


def test_a_second_form_of_an_ecdsa_signature_does_not_change_the_id_to_revoke():
    made = granted(B, C)
    covered, _, signature = str(made).rpartition(".")
    r, s = decoded(signature)[:32], int.from_bytes(decoded(signature)[32:])
    twin = f"{covered}.{encoded(r + (ORDER - s).to_bytes(32))}"
    assert twin != str(made)
    assert chain.read(twin).authority.last.id == made.last.id


@pytest.mark.parametrize(
    ("header", "why"),
    [
        ({"alg": "none"}, "which is refused"),
        ({"alg": "HS256"}, "which is refused"),
        ({"typ": "JWT"}, "is not of the type a2a-authority+jwt"),
        ({"crit": ["x"]}, "needs an extension of JWS"),
        ({"jwk": {"kty": "oct", "k": "AAAA"}}, "has no usable public key"),
        ({"jwk": []}, "has no usable public key"),
    ],
)
def test_a_link_of_another_kind_is_refused(header, why):
    protected, payload, _ = str(FIRST).split(".")
    covered = f"{encoded(json.dumps(json.loads(decoded(protected)) | header).encode())}.{payload}"
    assert why in refusal(f"{covered}.{encoded(A.sign(covered.encode()))}")


def test_a_chain_has_at_most_eight_links_and_6000_characters():
    made = None
    for key, to in itertools.pairwise(KEYS[:9]):
        made = granted(key, to, made)
    with pytest.raises(SetupError, match="more than 8 links"):
        granted(KEYS[8], KEYS[9], made)
    with pytest.raises(SetupError, match="longer than 6000 characters"):
        granted(A, B, scopes=[f"scope:{n}" for n in range(600)])


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({"scopes": "a c"}, "widens the scopes by 'c'"),
        ({"skills": "u"}, "widens the skills by 'u'"),
        ({"audience": "https://z.example"}, "widens the audience"),
        ({"lifetime": 2 * 86400}, "widens the expiry"),
        ({"depth": 3}, "widens the depth"),
        ({"depth": 8}, "A depth is from 0 to 7"),
        ({"lifetime": "1h"}, "A lifetime is a finite number of seconds"),
        ({"lifetime": float("nan")}, "A lifetime is a finite number of seconds"),
        ({"audience": "billing"}, "An audience is an agent's https URL or its key's thumbprint"),
        ({"skill": "s"}, "A link has no limit 'skill'"),
        ({"scopes": [1]}, "are strings"),
    ],
)
def test_the_grantor_is_told_before_anything_is_sent(asked, why):
    with pytest.raises(SetupError, match=why):
        granted(B, C, FIRST, **asked)


def test_a_link_of_depth_0_ends_the_chain_and_another_key_cannot_extend_one():
    with pytest.raises(SetupError, match="may not be passed on"):
        granted(B, C, granted(A, B, depth=0))
    with pytest.raises(SetupError, match=f"is held by the key {B.thumbprint}"):
        granted(C, D, FIRST)


def test_what_is_not_narrowed_is_inherited_and_an_empty_list_allows_nothing():
    below = granted(B, C, FIRST, scopes=[], audience="HTTPS://X.example:443/").last
    assert (below.scopes, below.skills, below.audience) == (
        set(),
        {"s", "t"},
        {"https://x.example"},
    )
    assert (below.expires, below.depth) == (FIRST.last.expires, 2)
    assert granted(B, C, FIRST, skills=[]).last.skills == set()
    assert granted(B, C, FIRST, audience=[]).last.audience == set()


def test_a_chain_is_read_as_a_file_holds_it():
    token = str(WHOLE)
    assert parse_chain(f"\ufeff {token[:70]}\r\n{token[70:]}\r\n") == WHOLE
