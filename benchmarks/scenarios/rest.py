"""The echo over HTTP+JSON, at 32 connections."""

import msgspec
from aiohttp import ClientSession

from benchmarks.load import HEADERS, WrongReply, message
from benchmarks.measure import Sample, Scale, contender
from benchmarks.scenarios import echo

CONTENDERS = ("depute", "sdk")
COLUMNS = echo.COLUMNS


async def sample(name: str, scale: Scale) -> Sample:
    async def send(text: str) -> dict:
        body = msgspec.json.encode({"message": message(text, "echo")})
        async with session.post(f"{url}message:send", data=body) as response:
            reply = await response.read()
        if response.status != 200:
            raise WrongReply(reply)
        return msgspec.json.decode(reply)["task"]

    async with contender(name) as (url, process), ClientSession(headers=HEADERS) as session:
        return await echo.measured(process, [send] * echo.CONNECTIONS, scale)
