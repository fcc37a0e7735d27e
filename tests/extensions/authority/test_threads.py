"""What a framework remembers for a caller that acts for others."""

from depute.integrations.adapter.turn import skill_of
from depute.trust import grant


async def test_a_frameworks_thread_is_of_one_principal(partners):
    async def reply(turn):
        return turn.thread

    p, agent = partners, partners.agent("c")
    agent.skill(skill_of(reply, "chat", "Names its thread"), scopes=["read"])
    await p.serve(agent)
    threads = []
    for principal in (p.acme, p.initech, p.acme):
        ann = p.client("c", p.ann, grant(principal, to=p.ann, scopes="read"))
        threads.append((await ann.send("hi", context_id="same")).text)
    assert threads[0] == threads[2] != threads[1]
