"""Delegated authority from outside: the documented format, the commands and the example."""

import hashlib
import json
import re
import subprocess
import sys

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from depute.trust.authority import chain as links
from depute.trust.authority.granting import parse_chain
from depute.trust.keys import read_keys
from tests.extensions.authority.test_admission import with_skills
from tests.support.paths import ROOT
from tests.support.processes import environment
from tests.support.signing import public, saved
from tests.support.terminal import Shell
from tests.trust.test_authority_chain import decoded, encoded


def test_the_documented_vector_is_what_depute_writes_and_reads_and_plain_ed25519_verifies():
    page = (ROOT / "docs/reference/authority-format.md").read_text().partition("## Test vector")[2]
    claims, token = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    chain = parse_chain(token)
    assert f"`{chain.last.id}`" in page
    written = zip(json.loads(claims), str(chain).split("~"), chain.links, strict=True)
    for seed, (stated, text, link) in enumerate(written, 1):
        private = Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32)
        covered, _, signature = text.rpartition(".")
        private.public_key().verify(decoded(signature), covered.encode())
        assert link.id == encoded(hashlib.sha256(covered.encode()).digest())
        jwk = json.loads(decoded(text.split(".")[0]))["jwk"] | {"d": encoded(bytes([seed]) * 32)}
        assert links.write_link(read_keys(jwk)[0], stated) == text


async def test_a_chain_is_granted_narrowed_used_and_revoked_from_a_shell(partners, prompt_lists):
    p, depute = partners, Shell(partners.folder)
    for name in ("acme", "ann", "bob"):
        saved(p.jwks[name], depute.folder / f"{name}.jwk")
    saved(public(p.jwks["ann"]), depute.folder / "ann.jwks")
    listed = ["--revocations", p.publish(p.acme), "--expires", "1h", "--name", "Ann"]
    first = await depute(
        "trust", "grant", "--signing-key=acme.jwk", "--to=ann.jwks", "--scope=read write", *listed
    )
    assert parse_chain(first.out).last.id in first.err
    (depute.folder / "ann.chain").write_text(first.out, "utf-8-sig", newline="\r\n")
    narrow = ["trust", "grant", "--signing-key=ann.jwk", "--under=ann.chain"]
    narrow.append(f"--to={p.bob.key.thumbprint}")
    assert "link 2 widens the scopes by 'admin'" in (await depute(*narrow, "--scope=admin")).err
    (depute.folder / "bob.chain").write_text(
        (await depute(*narrow, "--scope=read", "--skill=who")).out
    )

    await p.serve(with_skills(p.agent("c")))
    send = ["send", "-a", p.urls["c"], "--signer-key=bob.jwk", "--signer-card", p.bob.card]
    assert '"acme"' in (await depute(*send, "--authority=bob.chain", "hi")).out
    await depute(
        "trust", "revoke", "ann.chain", "--new", "--list=revoked", "--signing-key=acme.jwk"
    )
    p.site.pages[f"/{p.acme.key.thumbprint}.jwt"] = (depute.folder / "revoked").read_text()
    assert "link 1 is revoked" in (await depute(*send, "--authority=bob.chain", "hi")).err


def test_one_command_runs_the_partners_and_a_revocation_stops_the_third_agent_within_3_s():
    command = [sys.executable, ROOT / "examples/partners/run.py"]
    said = subprocess.check_output(command, text=True, env=environment(), timeout=120)
    shipped, seller, warehouse, _, stopped, failed = said.splitlines()
    assert shipped == "The buyer says: COMPLETED Shipped 3 crates for acme."
    assert seller == "  granted to Seller: orders:write shipments:write"
    assert warehouse == "  granted to Warehouse: shipments:write"
    assert float(re.fullmatch(r"The warehouse stopped (.*) s later.", stopped)[1]) <= 3
    assert re.match("The buyer says: FAILED .*link 1 is revoked", failed)
