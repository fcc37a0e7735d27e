"""The console does not seal, and so sends nothing to an agent that requires it."""

from depute.protocol.extensions import SEALED
from tests.support.scripted import CARD_PATH, scripted
from tests.support.served import message


async def test_a_message_for_a_sealed_agent_does_not_leave(console, ask):
    async with scripted() as other:
        capabilities = {"streaming": True, "extensions": [{"uri": SEALED, "required": True}]}
        other.on(CARD_PATH, other.card() | {"capabilities": capabilities})
        sent = await ask(await console("-a", other.url), "send", message=message("hi"))
        assert "nothing was sent" in sent["error"][0]["message"]
        assert other.asked("SendStreamingMessage") == []
