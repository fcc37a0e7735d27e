"""What an agent makes of a chain that a request brings."""

import itertools
import time

import pytest

from depute import (
    Agent,
    Client,
    Context,
    InvalidParamsError,
    PermissionDeniedError,
    SetupError,
    TaskNotFoundError,
    TaskState,
    UnauthenticatedError,
    UnavailableError,
)
from depute.auth import Bearer, Caller, Signed
from depute.trust import Principal, grant
from depute.trust.authority.granting import add_link
from tests.support.signing import key, public
from tests.trust.test_authority_chain import forged

pytestmark = pytest.mark.usefixtures("prompt_lists")


def with_skills(agent):
    @agent.skill(scopes=[])
    async def who(text: str, ctx: Context) -> dict:
        chain = ctx.caller.authority
        return {
            "id": ctx.caller.id.rpartition("/")[2],
            "scopes": sorted(ctx.caller.scopes),
            "for": chain and chain.principal,
            "links": chain and [link.name for link in chain.links],
            "tenant": ctx.tenant,
        }

    @agent.skill(scopes=["write"])
    async def write(text: str, ctx: Context) -> str:
        return await ctx.ask("Sure?")

    @agent.skill(public=False)
    async def hidden(text: str) -> str:
        return "found"

    return agent


def three_links(p):
    first = grant(p.acme, to=p.ann, scopes="read write", name="Ann")
    second = grant(p.ann, to=p.initech, scopes="read write", under=first, name="Initech")
    return first, second, grant(p.initech, to=p.bob, scopes="read", under=second, name="Bob")


async def refusal(client, kind=UnauthenticatedError, **options):
    with pytest.raises(kind) as caught:
        await client.send("hi", **options)
    return str(caught.value)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_the_caller_shows_the_chain_on_every_binding(partners, version):
    p = partners
    await p.serve(with_skills(p.agent("c")), grpc_port=0)
    for binding in ("jsonrpc", "rest", "grpc"):
        bob = p.client("c", p.bob, three_links(p)[2], binding=binding, protocol_version=version)
        assert (await bob.send("hi")).data == {
            "id": "bob.json",
            "scopes": ["read"],
            "for": "acme",
            "links": ["Ann", "Initech", "Bob"],
            "tenant": "",
        }
        assert "needs the scope write" in await refusal(bob, PermissionDeniedError, skill="write")


async def test_a_widened_reordered_cut_stolen_expired_or_foreign_chain_is_refused(partners):
    p = partners
    await p.serve(with_skills(p.agent("c")))
    _, second, whole = three_links(p)
    one, two, three = str(whole).split("~")
    bob = p.bob.key.thumbprint
    old = add_link(p.acme.key, bob, None, "read", {"lifetime": 5}, None, time.time() - 10)
    cases = [
        (p.bob, forged(p.initech.key, p.bob.key, second, scope="admin"), "link 3 widens the scop"),
        (p.bob, f"{one}~{three}~{two}", "link 2 does not name link 1 as its parent"),
        (p.bob, f"{one}~{three}", "link 2 does not name link 1 as its parent"),
        (p.bob, f"{two}~{three}", "link 1 names a parent"),
        (p.bob, second, "which did not sign this request"),
        (p.ann, whole, "which did not sign this request"),
        (p.initech, whole, "which is not this agent's"),
        (p.bob, old, "link 1 expired at"),
        (p.bob, grant(p.bob, to=p.bob, scopes="read"), "is no trusted principal's"),
        (p.bob, grant(p.acme, to=p.bob, scopes="", audience=p.urls["b"]), "not in its audience"),
        (p.bob, grant(p.acme, to=p.bob, scopes="", audience=[]), "not in its audience"),
        (p.bob, "x" * 6001, "longer than 6000"),
        (p.bob, "a.b.c", "link 1 is not a JWS in compact form"),
        (None, whole, "not signed"),
    ]
    for signer, token, why in cases:
        assert why in await refusal(p.forger("c", signer, token))
    assert (await p.forger("c", p.bob, whole).send("hi")).data["for"] == "acme"


async def test_an_audience_names_an_agent_by_its_url_or_its_key(partners):
    p = partners
    await p.serve(with_skills(p.agent("c")))
    for name in (p.urls["c"] + "/", p.c.key.thumbprint):
        chain = grant(p.acme, to=p.bob, scopes="read", audience=name)
        assert (await p.client("c", p.bob, chain).send("hi")).data["for"] == "acme"


async def test_a_principal_grants_only_the_scopes_and_tenants_that_the_policy_gives_it(partners):
    p = partners
    acme = p.principal("acme", scopes="read", tenants="east")
    await p.serve(with_skills(p.agent("c", principals=acme)))
    chain = grant(p.acme, to=p.bob, scopes="read write")
    seen = (await p.client("c", p.bob, chain).send("hi")).data
    assert (seen["scopes"], seen["tenant"]) == (["read"], "east")
    west = p.client("c", p.bob, chain, tenant="west")
    assert "not a tenant that you may name" in await refusal(west, PermissionDeniedError)


async def test_a_second_credential_adds_no_scope_and_does_not_hide_the_chain(partners):
    p = partners
    auth = Bearer({"t": Caller("gateway", scopes=frozenset({"write"}))}) & Signed(p.trust())
    await p.serve(with_skills(Agent("c", "Acts", auth=auth)))
    seen = (await p.client("c", p.bob, three_links(p)[2], token="t").send("hi")).data
    assert (seen["id"], seen["scopes"], seen["for"]) == ("gateway", ["read"], "acme")


async def test_another_way_in_does_not_stand_in_for_a_chain(partners):
    p = partners
    auth = Bearer({"t": Caller("admin", scopes=frozenset({"write"}))}) | Signed(p.trust())
    await p.serve(with_skills(Agent("c", "Acts", auth=auth)))
    assert (await p.client("c", None, token="t").send("hi")).data["scopes"] == ["write"]
    narrowed = p.client("c", p.bob, three_links(p)[2], token="t")
    assert (await narrowed.send("hi")).data["scopes"] == ["read"]
    foreign = p.client("c", p.bob, grant(p.ann, to=p.bob, scopes="read"), token="t")
    assert "no trusted principal's" in await refusal(foreign)


async def test_an_agent_without_principals_offers_nothing_and_refuses_a_chain(partners):
    p = partners
    remote = await p.serve(with_skills(p.agent("c", principals=[])))
    assert "authority" not in repr((await remote.card()).capabilities.extensions)
    assert "takes no chain" in await refusal(p.client("c", p.bob, three_links(p)[2]))


async def test_the_chains_skills_hold_by_name_by_router_by_fit_and_for_later_messages(partners):
    p = partners
    agent = with_skills(p.agent("c"))
    agent.router(lambda message: "who" if message.text == "hi" else None)
    await p.serve(agent)

    def only(*skills):
        return p.client("c", p.bob, grant(p.acme, to=p.bob, scopes="write", skills=skills))

    writer, denied = only("write"), "does not allow the skill 'who'"
    assert denied in await refusal(writer, PermissionDeniedError, skill="who")
    assert denied in await refusal(writer, PermissionDeniedError)
    assert "no skill 'hidden'" in await refusal(writer, InvalidParamsError, skill="hidden")
    assert (await only("hidden").send("x", skill="hidden")).text == "found"
    # It fits `who` first.
    task = await writer.send("x")
    assert task.state is TaskState.INPUT_REQUIRED
    why = await refusal(only("who"), PermissionDeniedError, task_id=task.id)
    assert "does not allow the skill 'write'" in why
    assert (await only("write").send("yes", task_id=task.id)).text == "yes"


@pytest.mark.every_store
async def test_one_holders_tasks_for_different_principals_stay_apart(partners):
    p = partners
    await p.serve(with_skills(p.agent("c")))

    def through(between):
        first = grant(p.acme, to=between, scopes="read")
        return grant(between, to=p.bob, scopes="read", under=first)

    direct = [grant(each, to=p.bob, scopes="read") for each in (p.acme, p.initech)]
    bobs = [p.client("c", p.bob, each) for each in (None, *direct, through(p.ann), through(p.b))]
    tasks = [await bob.send("hi", message_id="same", context_id="same") for bob in bobs]
    for bob, own in zip(bobs, tasks, strict=True):
        assert [each.id async for each in bob.list()] == [own.id]
        for other in filter(lambda task: task is not own, tasks):
            with pytest.raises(TaskNotFoundError):
                await bob.get(other)
    renewed = p.client("c", p.bob, through(p.ann))
    assert (await renewed.get(tasks[3])).id == tasks[3].id


async def test_a_link_is_revoked_by_its_grantor_or_one_above_and_voids_all_below(partners):
    p = partners
    await p.serve(with_skills(p.agent("c")))
    parties = [p.acme, p.ann, p.initech, p.bob]

    async def survivors(revoker, number):
        chains = [None]
        for grantor, holder in itertools.pairwise(parties):
            listed = p.publish(grantor)
            chains.append(
                grant(grantor, to=holder, scopes="", under=chains[-1], revocations=listed)
            )
        p.publish(revoker, chains[number].last.id)
        standing = []
        for length in (1, 2, 3):
            try:
                await p.client("c", parties[length], chains[length]).send("hi")
                standing.append(length)
            except UnauthenticatedError as error:
                assert f"link {number} is revoked by the list" in str(error)
        return standing

    assert await survivors(p.acme, 1) == []
    assert await survivors(p.ann, 2) == [1]
    assert await survivors(p.acme, 3) == [1, 2]
    assert await survivors(p.initech, 2) == [1, 2, 3]


async def test_the_policy_and_the_principals_own_list_revoke_links_and_keys(partners):
    p = partners
    first, second, whole = three_links(p)
    other = grant(p.acme, to=p.bob, scopes="read")
    acme = p.principal("acme", revocations=p.publish(p.acme))
    await p.serve(with_skills(p.agent("c", principals=acme, revoked=other.last.id)))
    assert "link 1 is revoked by the policy" in await refusal(p.client("c", p.bob, other))
    bob = p.client("c", p.bob, whole)
    await bob.send("hi")
    p.publish(p.acme, second.last.holder)
    assert "the holder of link 2 is revoked" in await refusal(bob)
    p.publish(p.acme)  # An older list, put back.
    assert "the holder of link 2 is revoked" in await refusal(bob)
    await p.client("c", p.ann, first).send("hi")
    p.publish(p.acme, p.acme.key.thumbprint)
    assert "the principal's key is revoked" in await refusal(p.client("c", p.ann, first))


async def test_a_list_that_is_away_or_anothers_refuses_unless_the_policy_allows(partners):
    p = partners
    await p.serve(with_skills(p.agent("c")))
    await p.serve(with_skills(p.agent("b", if_unreachable="allow")))
    for url, why in [(f"{p.site.url}/gone", "cannot be had"), (p.publish(p.ann), "is not trusted")]:
        chain = grant(p.acme, to=p.bob, scopes="read", revocations=url)
        assert why in await refusal(p.client("c", p.bob, chain, retries=0), UnavailableError)
        assert (await p.client("b", p.bob, chain).send("hi")).data["for"] == "acme"


async def test_a_strangers_chain_has_nothing_fetched(partners):
    p = partners
    await p.serve(with_skills(p.agent("c")))
    chain = grant(p.ann, to=p.bob, scopes="read", revocations=f"{p.site.url}/bait")
    assert "no trusted principal's" in await refusal(p.client("c", p.bob, chain))
    assert "/bait" not in p.site.seen


async def test_mistakes_in_setting_up_are_named(partners):
    p = partners
    chain, both = grant(p.acme, to=p.bob, scopes="read"), public(key(), key())
    for mistake, why in [
        (lambda: Client(p.urls["c"], authority=chain), "needs `signer`"),
        (lambda: Client(p.urls["c"], authority=chain, signer=p.ann), "is bound to the key"),
        (
            lambda: Client(p.urls["c"], authority="chain.txt", signer=p.bob),
            "not a JWS in compact form",
        ),
        (lambda: grant(public(key()), to=p.bob, scopes=""), "needs a private key"),
        (lambda: grant(p.acme, to=both, scopes=""), "A link is for one key"),
        (lambda: Principal("a", "https://a.example", scopes=""), "are pinned"),
        (lambda: p.trust(principals={"acme": both}), "takes a list of Principal"),
        (lambda: p.trust(principals=[Principal(n, both, scopes="") for n in "ab"]), "same key"),
    ]:
        with pytest.raises(SetupError, match=why):
            mistake()
