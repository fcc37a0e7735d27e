"""A policy that is for one organization or agent, among all that its certifier has certified."""

import pytest

from depute import SetupError
from depute.registry import RegistryServer
from depute.trust import Trust, UntrustedCardError
from tests.support.internals import policy_digest
from tests.support.issuing import LOCAL, company
from tests.support.ports import reserve_port
from tests.support.processes import DEPUTE, Process, until
from tests.support.signing import key, public, saved
from tests.support.terminal import Shell

AGENT = key("Ed25519")


@pytest.fixture
async def issuer(tmp_path):
    async with company(tmp_path / "site") as it:
        yield it


@pytest.mark.parametrize(
    ("demand", "claims", "refusal"),
    [
        ({"organization": "Acme"}, {}, None),
        ({"organization": ["Globex", "Acme"], "agent_id": "billing"}, {}, None),
        ({"organization": "Acme"}, {"organization": "Globex"}, "has the organization 'Globex'"),
        ({"organization": "Acme"}, {"organization": "Ac"}, "has the organization 'Ac'"),
        ({"organization": "Acme"}, {"organization": ""}, "shows no organization"),
        ({"agent_id": "orders"}, {}, "has the agent id 'billing'"),
    ],
)
async def test_only_those_that_a_policy_names_pass(issuer, demand, claims, refusal):
    trust = Trust(certifiers=issuer.public, **demand)
    checking = trust.check_card(issuer.card(AGENT, issuer.certify(AGENT, **claims)), **LOCAL)
    if refusal:
        with pytest.raises(UntrustedCardError, match=refusal):
            await checking
    else:
        await checking


async def test_a_cards_own_word_meets_no_demand_though_its_key_is_pinned(issuer):
    trust = Trust(keys=public(AGENT), certifiers=issuer.public, agent_id="billing")
    with pytest.raises(UntrustedCardError, match="shows no agent id"):
        await trust.check_card(issuer.card(AGENT, agentId="billing"), **LOCAL)


def test_a_demand_that_is_empty_or_cannot_be_met_is_an_error():
    for empty in ("", [], [" "]):
        with pytest.raises(SetupError, match="is not empty"):
            Trust(certifiers=public(AGENT), organization=empty)
    with pytest.raises(SetupError, match="name the `certifiers`"):
        Trust(keys=public(AGENT), organization="Acme")


def test_a_registry_judges_its_entries_again_when_the_demand_changes():
    demands = [{}, {"organization": "a"}, {"organization": "b"}, {"agent_id": "a"}]
    servers = [RegistryServer(trust=Trust(certifiers=public(AGENT), **each)) for each in demands]
    assert len({policy_digest(each.trust) for each in servers}) == len(demands)


@pytest.mark.parametrize("command", [("card", "verify"), ("trust", "inspect")])
async def test_the_commands_make_the_same_demand(issuer, tmp_path, command):
    shell = Shell(tmp_path)
    card = issuer.card(AGENT, issuer.certify(AGENT, organization="Acme, Inc."))
    words = [*command, "-a", saved(card, tmp_path / "card.json"), "--allow-outbound=127.0.0.1"]
    words += ["--certifier", saved(issuer.public, tmp_path / "issuer.jwks")]
    done = await shell(*words, "--organization=Acme, Inc.", "--agent-id=billing")
    assert done.fields("Organization") == ["Acme, Inc."]
    assert (await shell(*words, "--organization=Acme")).status == 1


async def test_a_registry_lists_only_the_organization_that_its_flag_names(issuer, tmp_path):
    keys, port = saved(issuer.public, tmp_path / "issuer.jwks"), reserve_port()
    flags = [f"--certifier={keys}", "--organization=Acme, Inc.", f"--port={port}"]
    flags += ["--store=memory", "--model=none", "--allow-outbound=127.0.0.1"]
    server, shell = Process([*DEPUTE, "registry", "serve", *flags], tmp_path, {}), Shell(tmp_path)
    try:
        await until(lambda: "is serving at" in server.output)
        for name, status in [("Acme", 1), ("Acme, Inc.", 0)]:
            card = issuer.card(AGENT, issuer.certify(AGENT, organization=name))
            saved(card, issuer.folder / "card.json")
            words = [f"{issuer.url}/card.json", f"--registry=http://127.0.0.1:{port}"]
            done = await shell("registry", "add", *words)
            assert (done.status, "demands another" in done.err) == (status, bool(status)), done
    finally:
        server.kill()
