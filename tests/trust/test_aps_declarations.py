"""A mistake in the terms of an aps.txt is never signed."""

import json
import re

import pytest

from depute import SetupError
from depute.trust import ApsTxt
from tests.support.signing import key, saved
from tests.support.terminal import Shell

OWNER = key("Ed25519")
TERMS = {"training": "prohibited"}
DECLARATION = {"domain": "acme.example", "publisher_name": "Acme", "default_terms": TERMS}


def override(**fields):
    return {"path_overrides": [{"pattern": "/blog/**", "terms": TERMS} | fields]}


@pytest.mark.parametrize(
    ("mistake", "sentence"),
    [
        ({"path_override": []}, "unknown field `path_override`; the nearest is `path_overrides`"),
        (TERMS, "unknown field `training`"),
        (override(useragent="did:*"), "`path_overrides[0]` has the unknown field `useragent`"),
        (override(terms={"Training": "permitted"}), "the nearest is `training`"),
        (override(revocation_policy={"cache": "delete"}), "unknown field `cache`"),
        ({"default_revocation_policy": {"embedding": "delete"}}, "The values are quarantine"),
        ({"default_terms": {"custom": {"ads": "no"}}}, "`default_terms.custom.ads` is 'no'"),
        ({"default_terms": None}, "lacks `default_terms`"),
        (override(pattern="blog/**"), "would fit no path"),
        (override(pattern="/docs/*.pdf"), "would fit no path"),
        ({"domain": "https://acme.example"}, "`domain` is a host"),
    ],
)
def test_a_mistake_is_refused_by_its_place(mistake, sentence):
    with pytest.raises(SetupError, match=re.escape(sentence)):
        ApsTxt.sign(DECLARATION | mistake, OWNER)


def test_every_field_of_the_format_is_signed_and_signed_again():
    whole = DECLARATION | override(user_agent="did:*", revocation_policy={"synthetic": "delete"})
    whole |= {"revocation_endpoint": "https://acme.example/r", "mcp_endpoint": "https://m.example"}
    again = ApsTxt.sign(ApsTxt.sign(whole, OWNER).document, OWNER)
    assert whole.items() <= again.document.items()


async def test_a_term_that_stands_twice_is_refused(tmp_path):
    twice = json.dumps(DECLARATION).replace("}}", ', "training": "permitted"}}')
    (file := tmp_path / "terms.json").write_text(twice)
    done = await Shell(tmp_path)(
        "trust", "aps", file, "--signing-key", saved(OWNER, tmp_path / "k")
    )
    assert (done.out, "'training' stands twice" in done.err) == ("", True)
