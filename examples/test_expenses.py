from expenses import Claim, agent

from depute import TaskState
from depute.testing import connect


async def test_a_claim_is_paid_once_whatever_happens_to_the_server(capsys):
    async with connect(agent, replay=True) as remote:
        task = await remote.send(Claim("train", 120))
        assert task.status.state is TaskState.INPUT_REQUIRED

        await remote.restart()
        await remote.send("yes", task_id=task.id, wait=False)
        await remote.skip(2)

        assert (await remote.get(task)).text.startswith("Paid claim")
    assert capsys.readouterr().out == "file 120 EUR for train\npay 120 EUR for train\n"
