"""`depute auth` against a real provider, and the other commands with what it keeps."""

import asyncio
import json
import shlex
import sys

import pytest

from depute.auth import OIDC, MutualTLS, Signed
from tests.support.served import eventually
from tests.support.signing import key, public, saved
from tests.support.who_agent import guarded

# No system's keyring runs in a test, so this one keeps its entries in files.
KEYRING = """
import hashlib, pathlib, keyring.backend

def entry(name):
    return pathlib.Path(hashlib.sha256(name.encode()).hexdigest() + ".entry")

class Keyring(keyring.backend.KeyringBackend):
    priority = 1
    def get_password(self, _, name):
        return entry(name).read_text() if entry(name).exists() else None
    def set_password(self, _, name, value):
        entry(name).write_text(value)
    def delete_password(self, _, name):
        entry(name).unlink()
"""


@pytest.fixture
async def agent(serve, provider, depute):
    scheme = OIDC(provider.issuer, audience=provider.audience, scopes=["read"])
    served = await serve(guarded(scheme, more_skills=True))
    depute.env["A2ACLI_AGENT_CARD"] = served.url
    return served


async def log_in(depute, provider, *words):
    named = ("--issuer", provider.issuer, "--client-id", provider.client_id)
    done = await depute(
        "auth", "login", *named, *words, A2ACLI_CLIENT_SECRET=provider.client_secret
    )
    assert done.status == 0, done.err
    return done


async def log_in_as_alice(depute, provider):
    named = ("--issuer", provider.issuer, "--client-id", provider.public_client_id)
    running = asyncio.create_task(depute("auth", "login", *named))
    await eventually(lambda: provider.devices or running.done())
    code = next(iter(provider.devices.values()))["user_code"]
    provider.approve(code)
    done = await running
    assert done.status == 0 and f"Code: {code}" in done.err
    return done


async def who(depute, *words, skill="who"):
    done = await depute("send", "?", "--skill", skill, "-o", "json", *words)
    if "error" in done.json:
        return done.status, done.json["error"]["code"]
    return done.json["task"]["artifacts"][0]["parts"][0]["text"]


def kept(depute):
    (path,) = depute.home.glob(".local/state/depute/logins/*.json")
    return path


def expire(depute):
    login = json.loads(kept(depute).read_text())
    login["tokens"]["expires_at"] = 1
    kept(depute).write_text(json.dumps(login))


async def test_a_login_is_kept_privately_used_shown_and_revoked(depute, provider, agent):
    shown = (await log_in_as_alice(depute, provider)).out
    assert kept(depute).stat().st_mode & 0o777 == 0o600
    assert await who(depute) == "alice"
    status = await depute("auth", "status")
    assert status.fields("Scopes") == ["read"] and status.fields("Flow") == ["device"]
    (token,) = provider.issued
    assert token.access not in shown + status.out and token.refresh not in shown + status.out
    assert (await depute("auth", "logout")).fields("Revoked") == ["yes"] and token.revoked
    assert await who(depute) == (4, "A2ACLI_ERR_CREDENTIALS_MISSING")


async def test_commands_at_once_spend_a_refresh_token_once(depute, provider, agent):
    await log_in_as_alice(depute, provider)
    expire(depute)
    assert await asyncio.gather(*(who(depute) for _ in range(3))) == ["alice"] * 3
    assert provider.grants["refresh_token"] == 1
    provider.revoke(provider.issued[-1].access)
    expire(depute)
    assert await who(depute) == (4, "A2ACLI_ERR_AUTH_FAILED")
    assert provider.requests["/device"] == 1


async def test_a_login_serves_its_own_origin_only(depute, provider, agent, stranger):
    await log_in(depute, provider, "-a", agent.url)
    assert await who(depute, "-a", agent.url, skill="write") == "read write"
    await depute("send", "?", "-a", stranger.url)
    stranger.card["supportedInterfaces"].append(
        {"url": agent.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    )
    (depute.folder / "both.json").write_text(json.dumps(stranger.card))
    await depute("send", "?", "-a", "both.json")
    assert [each.headers.get("Authorization") for each in stranger.requests] == [None, None]


async def test_the_browser_flow_opens_the_browser(depute, provider, agent):
    note = "import sys; open('visit', 'w').write(sys.argv[1])"
    depute.env["BROWSER"] = f"{shlex.join([sys.executable, '-c', note])} %s"
    running = asyncio.create_task(log_in(depute, provider, "--flow", "browser", "--skill", "write"))
    visit = depute.folder / "visit"
    await provider.consent(await eventually(lambda: visit.exists() and visit.read_text()), "bob")
    assert (await running).fields("Scopes") == ["read write"]
    assert await who(depute) == "bob"


async def test_the_cards_provider_is_only_suggested(depute, provider, agent):
    done = await depute("auth", "login", "--client-id", "service", A2ACLI_CLIENT_SECRET="s3cret")
    assert done.status == 2 and f"--issuer {provider.issuer} " in done.err
    assert not provider.requests["/token"]


async def test_the_keyring_leaves_no_secret_in_the_file(depute, provider, agent):
    (depute.folder / "ring.py").write_text(KEYRING)
    depute.env |= {"PYTHON_KEYRING_BACKEND": "ring.Keyring", "PYTHONPATH": str(depute.folder)}
    assert (await log_in(depute, provider, "--keyring")).fields("Store") == ["keyring"]
    assert await who(depute, skill="write") == "read write"
    assert json.loads(kept(depute).read_text()) == {"keyring": True}
    assert provider.issued[-1].access in next(depute.folder.glob("*.entry")).read_text()
    await depute("auth", "logout")
    assert not list(depute.folder.glob("*.entry"))


async def test_a_damaged_login_is_named_and_can_be_removed(depute, provider, agent):
    await log_in(depute, provider)
    kept(depute).write_text("{")
    assert "is damaged" in (await depute("send", "?")).err
    assert (await depute("auth", "logout")).fields("Forgotten") == ["yes"]


async def test_flags_give_a_client_certificate(depute, serve, authority):
    served = await serve(guarded(MutualTLS()), **authority.settings())
    depute.env |= {"A2ACLI_AGENT_CARD": served.url, "A2ACLI_CA_CERT": str(authority.ca)}
    certificate, private = authority.client("alice")
    assert "alice" in await who(depute, "--client-cert", certificate, "--client-key", private)
    done = await depute("send", "?")
    assert done.status == 4 and "Set A2ACLI_CLIENT_CERT" in done.err


async def test_a_signature_counts_as_a_credential(depute, serve, tmp_path):
    served = await serve(guarded(Signed({"alice": public(key())})))
    done = await depute("send", "-a", served.url, "?")
    assert done.status == 4 and "Set A2ACLI_SIGNER_KEY" in done.err
    stranger = saved(key(), tmp_path / "stranger.jwk")
    done = await depute("send", "-a", served.url, "--signer-key", stranger, "?")
    assert done.status == 4 and "A2ACLI_ERR_AUTH_FAILED" in done.err
