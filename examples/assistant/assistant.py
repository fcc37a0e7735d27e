"""A streaming, tool-using chat agent on any OpenAI-compatible endpoint."""

import json
import os
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import groupby

from openai import AsyncOpenAI
from pydantic import TypeAdapter, ValidationError
from tools import TOOLS

from depute import Agent, Context, Fail, Role, SetupError

INSTRUCTIONS = "You are a concise assistant. Use the tools for arithmetic and for the time."
MAX_ROUNDS = 8
OFFERED = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": tool.__doc__,
            "parameters": TypeAdapter(tool).json_schema(),
        },
    }
    for name, tool in TOOLS.items()
]


@dataclass
class Call:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class Reply:
    text: str
    calls: list[Call]


@asynccontextmanager
async def lifespan():
    for name in ("OPENAI_MODEL", "OPENAI_API_KEY"):
        if not os.environ.get(name):
            raise SetupError(f"Set {name}: the README beside assistant.py says how.")
    async with AsyncOpenAI() as client:
        yield client


agent = Agent("Assistant", "Chats, does arithmetic and tells the time", lifespan=lifespan)


@agent.skill(examples=["What is 1234 times 5678?", "What time is it in Tokyo?"])
async def chat(text: str, ctx: Context) -> None:
    """Answer a message, in the light of the conversation so far."""
    messages = [{"role": "system", "content": INSTRUCTIONS}]
    turns = [(each.role, each.text) for each in await ctx.conversation()] + [(Role.USER, text)]
    # Some models insist that roles alternate, and after a failed or cancelled task they may not.
    for role, group in groupby(turns, key=lambda turn: turn[0]):
        content = "\n\n".join(said for _, said in group)
        messages.append({"role": "user" if role is Role.USER else "assistant", "content": content})

    # A replay rebuilds `messages` from the steps' records, and calls neither model nor tool.
    for number in range(1, MAX_ROUNDS + 1):
        reply = await ctx.step("model", call_model, ctx, messages, retries=1, timeout=600)
        if not reply.calls:
            await ctx.emit("", name="answer", append=True, last=True)
            return
        if number == MAX_ROUNDS:
            raise Fail(f"The model had no answer after {MAX_ROUNDS} rounds.")
        if reply.text:
            await ctx.emit("\n\n", name="answer", append=True, last=False)
        calls = [as_tool_call(call) for call in reply.calls]
        messages.append({"role": "assistant", "content": reply.text, "tool_calls": calls})
        for call in reply.calls:
            await ctx.progress(f"Calling {call.name}")
            result = await ctx.step("tool", call_tool, call)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def call_model(ctx: Context, messages: list[dict]) -> Reply:
    """One completion. Its tokens go to the caller as they come."""
    text, calls, finished = "", {}, False
    async with await ctx.state.chat.completions.create(
        model=os.environ["OPENAI_MODEL"], messages=messages, tools=OFFERED, stream=True
    ) as stream:
        async for chunk in stream:
            for choice in chunk.choices:
                finished = finished or bool(choice.finish_reason)
                if token := choice.delta.content or choice.delta.refusal:
                    text += token
                    await ctx.emit(token, name="answer", append=True, last=False)
                for piece in choice.delta.tool_calls or ():
                    call = calls.setdefault(piece.index, Call())
                    call.id = piece.id or call.id
                    if piece.function:
                        call.name = piece.function.name or call.name
                        call.arguments += piece.function.arguments or ""
    if not finished:
        raise ConnectionError("The model's stream ended in the middle of its reply.")
    return Reply(text, list(calls.values()))


async def call_tool(call: Call) -> str:
    """The tool's result, or what was wrong with the call, so that the model can try again."""
    if call.name not in TOOLS:
        return f"Error: there is no tool {call.name!r}. The tools are {', '.join(TOOLS)}."
    try:
        return await TypeAdapter(TOOLS[call.name]).validate_json(call.arguments or "{}")
    except ValidationError as error:
        return f"Error: the arguments do not fit: {error.json(include_url=False)}"
    except ValueError as error:
        return f"Error: {error}"


def as_tool_call(call: Call) -> dict:
    """The call as the next request repeats it."""
    # Servers that parse the arguments for a chat template refuse a request with broken ones.
    try:
        is_object = isinstance(json.loads(call.arguments), dict)
    except ValueError:
        is_object = False
    function = {"name": call.name, "arguments": call.arguments if is_object else "{}"}
    return {"id": call.id, "type": "function", "function": function}
