import asyncio
import base64
import json
import subprocess

import aiohttp
import pytest

from depute import Agent, SetupError
from depute.trust import ApsTxt, UntrustedApsError
from tests.interop.installation import PEERS, node
from tests.support.issuing import LOCAL, company
from tests.support.registries import serving
from tests.support.signing import key, public, saved
from tests.support.terminal import Shell

OWNER = key("Ed25519")
TERMS = {"inference": "permitted", "training": "prohibited"}
OVERRIDES = [
    {"pattern": "/api/*", "terms": {"caching": "prohibited"}, "user_agent": "did:aps:*"},
    {"pattern": "/data/**/raw", "terms": {"training": "compensation_required"}},
    {"pattern": "/blog/**", "terms": {"training": "permitted"}},
]
PATHS = ("/", "/api/a", "/api/a/b", "/data/raw", "/data/a/b/raw", "/data/a", "/blog", "/blog/a/b")
ASKED = [(path, agent) for path in PATHS for agent in (None, "did:aps:z6", "did:web:a")]
DECLARATION = {"domain": "127.0.0.1", "publisher_name": 'Café "☕"', "default_terms": TERMS}

agent = Agent("Site", "Has terms")


@agent.skill
async def echo(text: str) -> str:
    return text


def theirs(**job):
    done = subprocess.run(
        [node(), PEERS / "js" / "aps.mjs"],
        input=json.dumps(job | {"asked": ASKED}).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def test_we_verify_what_the_npm_package_signs():
    fields = {"domain": "a.example", "publisherName": 'Café "☕"', "defaultTerms": TERMS}
    made = theirs(declaration=fields | {"pathOverrides": OVERRIDES})
    found = ApsTxt.read("\ufeff" + made["text"].replace("\n", "\r\n"), key=made["publicKey"])
    assert [found.terms(*each) for each in ASKED] == made["terms"]
    assert ApsTxt.read(made["text"], key=found.did).publisher == 'Café "☕"'
    with pytest.raises(UntrustedApsError, match="was changed"):
        ApsTxt.read(made["text"].replace("prohibited", "permitted"))
    with pytest.raises(UntrustedApsError, match="signed by another key"):
        ApsTxt.read(made["text"], key=public(OWNER))


async def test_the_npm_package_verifies_what_we_publish(tmp_path):
    shell, file = Shell(tmp_path), tmp_path / "aps.txt"
    declaration = saved(DECLARATION | {"path_overrides": OVERRIDES}, tmp_path / "terms.json")
    done = await shell("trust", "aps", declaration, "--signing-key", saved(OWNER, tmp_path / "k"))
    file.write_text(done.out)
    async with serving(agent.app(store="memory", aps_txt=file)) as url:
        async with aiohttp.request("GET", f"{url}/aps.txt") as response:
            text = await response.text()
        found = await ApsTxt.fetch(url, key=public(OWNER), **LOCAL)
        shown = await shell("trust", "inspect", f"{url}/.well-known/aps.txt")
    assert shown.fields("Did") == [found.did]
    raw = base64.urlsafe_b64decode(OWNER["x"] + "=").hex()
    checked = await asyncio.to_thread(theirs, text=text, publicKey=raw)
    assert checked["valid"]
    assert checked["terms"] == [found.terms(*each) for each in ASKED]


async def test_a_fetch_passes_the_guard_and_minds_the_domain(tmp_path):
    async with company(tmp_path / "site") as site:
        copied = ApsTxt.sign(DECLARATION | {"domain": "a.example"}, OWNER)
        (site.folder / "aps.txt").write_text(str(copied))
        with pytest.raises(UntrustedApsError, match="can be had"):
            await ApsTxt.fetch(site.url)
        assert site.seen == []
        with pytest.raises(UntrustedApsError, match="for another domain"):
            await ApsTxt.fetch(site.url, **LOCAL)


def test_mistakes_are_explained():
    with pytest.raises(SetupError, match="private Ed25519 key"):
        ApsTxt.sign(DECLARATION, key())
    with pytest.raises(SetupError, match="unknown field `trainig`"):
        ApsTxt.sign(DECLARATION | {"default_terms": {"trainig": "prohibited"}}, OWNER)
    for text in ("User-agent: *", "[]", json.dumps(DECLARATION), "[" * 5000):
        with pytest.raises(UntrustedApsError, match="no signed aps"):
            ApsTxt.read(text)
