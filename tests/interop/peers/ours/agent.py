"""The agent on depute."""

import asyncio

from depute import Agent, Context, File

agent = Agent("depute", "Does what the first word says")


@agent.skill
async def obey(text: str, file: File | None, ctx: Context) -> str | File | None:
    """Obeys."""
    match text.split():
        case ["echo", *words]:
            return " ".join(words)
        case ["count", count, pause]:
            for n in range(int(count)):
                await ctx.emit(f"{n},", name="count", append=n > 0, last=n == int(count) - 1)
                await asyncio.sleep(int(pause) / 1000)
        case ["ask"]:
            return f"Hello, {await ctx.ask('Who is there?')}"
        case ["hex"]:
            return (await file.read()).hex()
        case ["bytes"]:
            return File(bytes(range(256)), "é.png", "image/png")
        case ["mirror"]:
            return file
        case ["wait"]:
            await asyncio.Event().wait()
    return None
