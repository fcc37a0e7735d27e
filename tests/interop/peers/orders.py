"""The loop of a caller that is a Python process."""

import asyncio
import json
import sys
import traceback

PATIENCE = 20


async def obey(call):
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            async with asyncio.timeout(PATIENCE):
                reply = {"results": await call(**json.loads(line))}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), flush=True)
