"""What a bearer JWT that has been seen before adds to the echo."""

import os
import sys

from aiohttp import ClientSession

from benchmarks.load import HEADERS, WrongReply
from benchmarks.measure import Scale, serving
from benchmarks.servers import depute
from benchmarks.turns import compared
from tests.support.provider import Provider


def command(port: int) -> list[str]:
    return [sys.executable, "-m", "depute", "serve", "benchmarks.guarded", "--port", str(port)]


async def run(scale: Scale) -> list[tuple[str, ...]]:
    provider = Provider()
    try:
        provider.rotate(rsa=True)
        provider.lifetime = 86400
        os.environ["BENCHMARK_ISSUER"] = provider.issuer
        token = provider.token(scope="echo", aud="benchmark", email="caller@example.com")
        return await _rounds(token, scale)
    finally:
        provider.stop()


async def _rounds(token: str, scale: Scale) -> list[tuple[str, ...]]:
    async with (
        serving(depute) as bare,
        serving(sys.modules[__name__]) as checked,
        ClientSession(headers=HEADERS) as nobody,
        ClientSession(headers=HEADERS | {"Authorization": f"Bearer {token}"}) as bearer,
    ):
        async with nobody.post(checked[0]) as response:
            if response.status != 401:
                raise WrongReply(f"a request without a token got {response.status}")
        return await compared(
            ("No `auth`", nobody, *bare), ("`OIDC`, RS256", bearer, *checked), scale
        )
