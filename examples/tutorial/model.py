import os
import random


async def write_reply(complaint: str) -> str:
    print("Calling the model", flush=True)
    if "OPENAI_MODEL" not in os.environ:
        # A stand-in. Like a real model, it gives a different reply each time.
        return f"We are sorry. Please accept voucher {random.randrange(10**6):06}."

    from openai import AsyncOpenAI

    async with AsyncOpenAI() as client:
        completion = await client.chat.completions.create(
            model=os.environ["OPENAI_MODEL"],
            messages=[{"role": "user", "content": f"Reply briefly to this complaint: {complaint}"}],
        )
    return completion.choices[0].message.content
