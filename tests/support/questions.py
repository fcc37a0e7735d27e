"""Agents that ask, and the parts of the Structured Input draft as another vendor writes them."""

from depute import Context, Part
from tests.support.scripted import CARD_PATH, task

URI = "https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1"
APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}


async def order(text: str, ctx: Context) -> str:
    try:
        wrap = await ctx.ask("Gift wrap?", into=bool, timeout=60)
    except TimeoutError:
        wrap = None
    return f"wrap {wrap}, cancel {await ctx.ask('Cancel the order?', into=bool)}"


async def deploy(text: str, ctx: Context) -> str:
    needs_a_person = Part(**tagged("input_schema", {}, answer_from="person"))
    return f"deploy {await ctx.ask(['Deploy?', needs_a_person], into=bool)}"


def tagged(kind, data, **properties):
    return {"data": data, "metadata": {URI: {"type": kind, **properties}}}


def parts_of(kind, message):
    """The data and the tag of each part of a kind, in a message as JSON."""
    tags = ((part, part.get("metadata", {}).get(URI, {})) for part in message["parts"])
    return [(part["data"], tag) for part, tag in tags if tag.get("type") == kind]


def asking(*parts):
    message = {"messageId": "q", "role": "ROLE_AGENT", "parts": [{"text": "Deploy?"}, *parts]}
    return task("INPUT_REQUIRED", status={"state": "TASK_STATE_INPUT_REQUIRED", "message": message})


def ask_once(other, *parts):
    """Have a scripted agent ask with these parts, and complete at the next message."""
    capabilities = {"streaming": False, "extensions": [{"uri": URI}]}
    other.on(CARD_PATH, other.card(capabilities=capabilities))
    other.on("SendMessage", {"task": asking(*parts)}, {"task": task("COMPLETED", "done")})
    other.on("GetTask", asking(*parts))


def last_sent(other):
    return other.asked("SendMessage")[-1][1]["params"]["message"]
