"""An audit holds a task that it is given to that task's receipt."""

import copy
import json

import pytest

from depute.protocol import protojson
from depute.protocol.extensions import RECEIPTS
from depute.protocol.v03.tagged import write_task
from depute.trust import Trust, UntrustedReceiptError
from depute.trust.receipts.audit import audit
from tests.support.receipts import chain_at, connected
from tests.support.signing import public, saved
from tests.support.terminal import Shell


def as_json(value):
    return json.loads(protojson.encode(value))


def edited(document, *path, to):
    document = place = copy.deepcopy(document)
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = to
    return document


async def test_the_command_refuses_a_task_whose_result_was_edited(jwk, key_file, tmp_path):
    shell = Shell(tmp_path)
    async with connected(key_file) as remote:
        task = await remote.send("Pay 10", skill="echo")
        got = await shell("task", "get", task.id, "-a", remote.url, "-o", "json")
        chain = saved(*await chain_at(remote.url), tmp_path / "chain")
    keys, file = saved(public(jwk), tmp_path / "keys"), tmp_path / "task.json"
    file.write_text(got.out)
    command = ["trust", "audit", chain, "--jwks", keys, "--receipt", file]
    assert (await shell(*command)).fields("Sound") == ["yes"]
    file.write_text(got.out.replace("Pay 10", "Pay 99"))
    done = await shell(*command)
    assert (done.status, done.out, "is for another result" in done.err) == (1, "", True)


async def test_a_task_is_checked_in_every_form_that_a_caller_gets(jwk, key_file):
    trust = Trust(keys=public(jwk))
    async with connected(key_file) as remote:
        odd = await remote.send("x", skill="odd")
        failed = await remote.send("fail", skill="echo")
        task = await remote.send("Ten", task_id=await remote.send("How many?", skill="ask"))
        latest = await remote.get(task, history_length=1)
        chain = await chain_at(remote.url)
    whole, old = as_json(task), as_json(write_task(task))
    receipt = whole["metadata"][RECEIPTS]

    def update(of):
        shown = {name: of[name] for name in ("contextId", "status", "metadata")}
        return {"statusUpdate": shown | {"taskId": of["id"]}}

    sound = [whole, old, receipt, {"task": whole}, {"jsonrpc": "2.0", "id": 1, "result": old}]
    sound += [*map(as_json, (odd, write_task(odd), failed, latest))]
    await audit(trust, chain, None, [*sound, update(whole), update(as_json(failed))])
    said = ("statusUpdate", "status", "message", "parts", 0, "text")
    for document, reason in [
        (edited(whole, "artifacts", 0, "parts", 0, "text", to="Nine"), "another result"),
        (edited(old, "artifacts", to=[]), "another result"),
        (edited(whole, "status", "state", to="TASK_STATE_FAILED"), "says that the task ended"),
        (edited(whole, "id", to=odd.id), "another task"),
        (edited(whole, "history", 0, "parts", 0, "text", to="Why?"), "message 1 differs"),
        (edited(receipt, "opening", "caller", to="mallory"), "caller or tenant was changed"),
        (edited(whole, "artifacts", to=[]) | receipt, "another result"),
        (edited(whole, "artifacts", to=[]) | {"task": whole}, "another result"),
        (edited(update(as_json(failed)), *said, to="Yes."), "cannot confirm"),
        (edited(whole, "metadata", to={}), "is not in that task"),
    ]:
        with pytest.raises(UntrustedReceiptError, match=reason):
            await audit(trust, chain, None, [document])
