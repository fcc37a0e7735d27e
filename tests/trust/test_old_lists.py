"""A revocation that one process has seen holds for all on its store, whatever list they get."""

import json

import pytest

from depute import Agent, Client, Context, UnauthenticatedError
from depute.auth import Signed
from depute.testing import connect
from depute.trust import Signer, Trust, ap2
from tests.extensions.authority.test_passing import relay, worker
from tests.support import constants, shop
from tests.support.internals import replace_seen_revocations
from tests.support.issuing import LOCAL, company
from tests.support.partners import partners  # noqa: F401
from tests.support.signing import key, public

CALLER = key("Ed25519")
on_every_store = pytest.mark.every_store(restarts=True)


class Forgetful(dict):
    """Makes each agent of this process remember as little as one in a process of its own."""

    def __setitem__(self, name, value):
        pass


@pytest.fixture
async def acme(tmp_path, monkeypatch):
    replace_seen_revocations(monkeypatch, Forgetful())
    monkeypatch.setattr(constants.REVOCATION_FRESH_SECONDS, 0)
    async with company(tmp_path / "site") as it:
        yield it


@pytest.fixture
def shared(tmp_path):
    return {"store": f"sqlite:///{tmp_path}/shared.db", "secret_key": ["ab" * 32], **LOCAL}


def guarded(trust):
    @(agent := Agent("Orders", "Takes orders", auth=Signed(trust))).skill
    async def echo(text: str) -> str:
        return text

    return agent


@on_every_store
@pytest.mark.parametrize("is_named", [False, True])
async def test_an_old_list_fools_neither_a_replica_nor_a_restart_with_a_new_key(
    acme, shared, is_named
):
    (acme.folder / "card.json").write_text(json.dumps(acme.card(CALLER, acme.certify(CALLER))))
    signer = Signer(CALLER, card=f"{acme.url}/card.json")

    def replica(*keys):
        lists = [f"{acme.url}/revoked.jws"] * is_named
        return connect(guarded(Trust(certifiers=public(*keys), revocations=lists)), **shared)

    async def call(agent):
        async with Client(agent.url, signer=signer) as client:
            return (await client.send("hi")).text

    async def is_refused(agent):
        with pytest.raises(UnauthenticatedError, match="The agent is revoked"):
            await call(agent)

    old = acme.list.read_text()
    async with replica(acme.key) as one, replica(acme.key) as other:
        assert await call(one) == await call(other) == "hi"
        acme.revoke("billing")
        await is_refused(one)
        acme.list.write_text(old)
        await is_refused(other)
    async with replica(acme.key, key()) as restarted:
        await is_refused(restarted)


async def test_an_old_list_does_not_bring_back_a_delegate(acme, partners):  # noqa: F811
    p = partners
    agent = p.agent("b", revocations={acme.list: acme.public})
    b = await p.serve(relay(agent, p.urls["c"]))
    await p.serve(worker(p.agent("c"), []))
    for revoked in ([p.c.key.thumbprint], []):
        acme.revoke(*revoked)
        assert "The card's key is revoked" in (await p.client("b", p.ann).send("who")).text
        await b.restart()


async def test_an_old_list_does_not_bring_back_a_merchants_key(acme, shared):
    merchants = Trust(keys=shop.MERCHANT.key.public(), revocations={acme.list: acme.public})

    @(agent := Agent("Till", "Takes mandates")).skill
    async def order(mandate: str, ctx: Context) -> str:
        try:
            await ap2.accept_order(ctx, mandate, shop.PEOPLE, merchants=merchants, audience="shop")
        except ap2.MandateError as error:
            return str(error)
        return "ordered"

    async with connect(agent, **shared) as till:
        for revoked in ([shop.MERCHANT.key.thumbprint], []):
            acme.revoke(*revoked)
            task = await till.send(shop.close(shop.allow()).checkout)
            assert "The key that signed the checkout is revoked" in task.text
