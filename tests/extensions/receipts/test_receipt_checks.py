import copy
import json
import re
import time

import pytest
from joserfc import jwk as jose_keys
from joserfc import jws
from msgspec.structs import replace

from depute import Message, Part, Role, SetupError, Task, TaskState
from depute.auth import Bearer
from depute.protocol import protojson
from depute.protocol.extensions import RECEIPTS
from depute.protocol.webhooks import read_webhook
from depute.trust import Trust, UntrustedReceiptError, revocation
from depute.trust.keys import read_keys
from depute.trust.receipts.format import ReceiptSigner, SignedReceipt
from tests.support.inbox import receiving
from tests.support.needs import unbuilt_on_3_15
from tests.support.paths import ROOT
from tests.support.receipts import (
    ODD,
    chain_at,
    claims_of,
    clerk,
    connected,
    receipt_of,
    with_claims,
)
from tests.support.signing import key, public, saved

DOC = ROOT / "docs/reference/receipts-format.md"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
async def test_the_receipt_comes_however_a_task_is_followed(jwk, key_file, binding, version):
    trust = Trust(keys=public(jwk))
    parts = [Part(text="hi", media_type="text/plain"), Part(data=ODD), Part(raw=b"\0\xff")]
    options = {"binding": binding, "protocol_version": version, "allow_outbound": ["127.0.0.1"]}
    async with connected(key_file, **options) as remote, receiving() as inbox:
        sent = Message(message_id="m1", role=Role.USER, parts=parts, metadata={"n": 2**60})
        events = [each async for each in remote.stream(sent, skill="odd", push=inbox.url)]
        await inbox.reaches("COMPLETED")
        pushed = [read_webhook(post.body) for post in inbox.posts]
        got = await remote.get(events[0].id, history_length=0)
        receipts = [await trust.check_receipt(each, sent) for each in (events, pushed, got)]
        assert len(events) > 5
        assert receipts[0] == receipts[1] == receipts[2]
        assert (receipts[0].seq, receipts[0].skill, got.artifacts[-1].text) == (1, "odd", "abc")

        blocking = await remote.send(parts, skill="odd")
        assert (await trust.check_receipt(blocking, parts)).seq == 2

        asked = await remote.send("Why?", skill="ask")
        assert not asked.metadata
        cancelled = await trust.check_receipt(await remote.cancel(asked), "Why?")
        assert (cancelled.seq, cancelled.state) == (3, TaskState.CANCELED)


async def test_a_client_that_polls_shows_the_receipt_too(jwk, key_file):
    async with connected(key_file) as remote:
        card = await remote.card()
        card.capabilities.streaming = False
        async with type(remote).__base__(card) as polling:
            events = [each async for each in polling.stream("hi", skill="odd")]
    assert len(events) > 1
    assert (await Trust(keys=public(jwk)).check_receipt(events, "hi")).seq == 1


async def test_replays_answers_and_retries_leave_one_receipt(jwk, key_file):
    agent = clerk(auth=Bearer({"a" * 32: "alice"}))
    async with connected(key_file, agent, replay=True, token="a" * 32) as remote:
        asked = await remote.send("Why?", skill="ask", message_id="m")
        task = await remote.send("So.", task_id=asked.id)
        await remote.restart()
        again = await remote.send("Why?", skill="ask", message_id="m")
        assert receipt_of(again) == receipt_of(task)
        assert len(await chain_at(remote.url)) == 1
        trust = Trust(issuers=remote.url)
        receipt = await trust.check_receipt(task, "Why?", "So.", caller="alice")
        assert (receipt.caller, receipt.messages, receipt.agent) == ("alice", 2, remote.url)
        with pytest.raises(UntrustedReceiptError, match="the content of message 2 differs"):
            await trust.check_receipt(task, "Why?", "No.")
        with pytest.raises(UntrustedReceiptError, match="for the caller 'alice', not 'bob'"):
            await trust.check_receipt(task, "Why?", caller="bob")


async def test_whatever_is_changed_is_refused_for_its_reason(jwk, key_file):
    async with connected(key_file) as remote:
        sent = Message(message_id="m", role=Role.USER, parts=[Part(text="hi")], metadata={"a": 1})
        task, other = [await remote.send(each, skill="echo") for each in (sent, "hi")]
        failed = await remote.send("fail", skill="echo")
        asked = await remote.send("Why?", skill="ask")
    good, trust = receipt_of(task), Trust(keys=public(jwk))
    await trust.check_receipt(task, sent)

    def carrying(receipt):
        return replace(task, metadata={RECEIPTS: receipt})

    def opened(**changed):
        return carrying(good | {"opening": good["opening"] | changed})

    artifact, reworded = task.artifacts[0], copy.deepcopy(failed)
    reworded.status.message.parts = [Part(text="Yes.")]
    forged = ReceiptSigner(read_keys(key("Ed25519", kid=jwk["kid"]))).sign(
        SignedReceipt.read(good).payload
    )
    cases = [
        (carrying(with_claims(good, seq=9)), sent, "was changed, or its key .* is not trusted"),
        (carrying(good | forged), sent, "was changed, or its key .* is not trusted"),
        (carrying(good | {"signatures": []}), sent, "has no signature"),
        (carrying("text"), sent, "is not a JWS"),
        (carrying(good | {"opening": None}), sent, "lacks the `opening`"),
        (carrying(receipt_of(other)), sent, "is for another task"),
        (opened(caller="bob"), sent, "caller or tenant was changed"),
        (opened(tenant="acme"), sent, "caller or tenant was changed"),
        (opened(skill="pay"), sent, "skill or messages were changed"),
        (replace(task, status=failed.status), sent, "ended COMPLETED, not FAILED"),
        (replace(task, artifacts=[]), sent, "another result"),
        (replace(task, artifacts=[replace(artifact, parts=[Part(text="ho")])]), sent, "result"),
        (replace(task, artifacts=[replace(artifact, name="x")]), sent, "another result"),
        (reworded, "fail", "another result"),
        (task, "ho", "content of message 1 differs"),
        (task, replace(sent, message_id="n"), "id or metadata of message 1 differs"),
        (task, replace(sent, metadata={"a": 2}), "id or metadata of message 1 differs"),
        (replace(task, metadata=None), sent, "no receipt: its agent gave none"),
        (asked, "Why?", "no receipt: it has not ended"),
    ]
    for held, message, reason in cases:
        with pytest.raises(UntrustedReceiptError, match=reason):
            await trust.check_receipt(held, message)


async def test_the_policy_holds_for_receipts(jwk, key_file, tmp_path):
    async with connected(key_file) as remote:
        task, card = await remote.send("hi", skill="echo"), await remote.card()
        await Trust(keys=public(jwk)).check_receipt(task, "hi", card=card)
    listed = tmp_path / "revoked.jws"
    listed.write_text(revocation.write([jwk["kid"]], read_keys(jwk)[0]))
    for trust, reason in [
        (Trust(keys=public(jwk), revoked=jwk["kid"]), "is revoked by the policy"),
        (Trust(keys=public(jwk), revocations=listed), "is revoked by the list"),
        (Trust(keys=public(jwk | {"exp": int(time.time()) - 99})), "dated after its key expired"),
        (Trust(allow_card_keys=True), "is not trusted"),
    ]:
        with pytest.raises(UntrustedReceiptError, match=reason):
            await trust.check_receipt(task, "hi")
    for demand in ({"countersigners": public(key())}, {"min_level": "domain-verified"}):
        with pytest.raises(SetupError, match="only a card can meet"):
            await Trust(keys=public(jwk), **demand).check_receipt(task, "hi")


async def test_the_public_chain_lets_nobody_confirm_a_guess(key_file):
    agent = clerk(auth=Bearer({"a" * 32: "alice"}))
    async with connected(key_file, agent, token="a" * 32) as remote:
        tasks = [await remote.send("secret", skill="echo", context_id="c") for _ in range(2)]
        chain = await chain_at(remote.url)
    one, two = map(claims_of, chain)
    assert all(one[name] != two[name] for name in ("task", "request", "caller", "result"))
    shown = json.dumps([chain, one, two])
    for hidden in ("secret", "alice", "echo", tasks[0].id, receipt_of(tasks[0])["opening"]["salt"]):
        assert hidden not in shown


def test_receipts_need_an_ed25519_key(tmp_path):
    for keys in ([], [saved(key("ES256"), tmp_path / "ec.jwk")]):
        with pytest.raises(SetupError, match="needs an Ed25519 --signing-key"):
            clerk().app(url="http://127.0.0.1:9", signing_key=keys)


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
async def test_the_documented_vector_verifies():
    vector = json.loads(re.findall(r"```json\n(.*?)```", DOC.read_text(), re.DOTALL)[-1])
    task = protojson.convert(vector["task"], Task)
    sent = protojson.convert(vector["message"], Message)
    receipt = await Trust(keys=vector["key"]).check_receipt(task, sent, caller="alice")
    assert receipt.hash == vector["hash"]
    plain = {name: receipt.document[name] for name in ("payload", "signatures")}
    assert jws.deserialize_json(plain, jose_keys.import_key(vector["key"]), ["EdDSA"]).payload


@unbuilt_on_3_15
async def test_a_sealed_task_has_its_receipt_inside_the_seal(jwk, key_file):
    trust = Trust(keys=public(jwk))
    async with connected(key_file, clerk(sealed=True), sealed=True, trust=trust) as remote:
        task = await remote.send("hi", skill="echo")
        events = [each async for each in remote.stream("hi", skill="odd")]
    assert [(await trust.check_receipt(each, "hi")).seq for each in (task, events)] == [1, 2]
