"""What a bearer JWT that has been seen before adds to the echo."""

import os
import sys

import psutil
from aiohttp import ClientSession

from benchmarks.figures import spread
from benchmarks.load import HEADERS, WrongReply
from benchmarks.measure import WARM_UP_SECONDS, Sample, cpu_seconds, serving
from benchmarks.scenarios import echo
from benchmarks.servers import depute
from benchmarks.studies import Scale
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
        bare, checked = await _rounds(token, scale)
    finally:
        provider.stop()
    rows = [("", "requests a second", "server CPU, µs a request")]
    for name, samples in (("no auth", bare), ("OIDC, RS256", checked)):
        rows.append((name, *map(spread, zip(*samples, strict=True))))
    pairs = list(zip(bare, checked, strict=True))
    time = [100 * (a.per_second / b.per_second - 1) for a, b in pairs]
    cpu = [100 * (b.cpu_microseconds / a.cpu_microseconds - 1) for a, b in pairs]
    return [*rows, ("% added to a request", spread(time), spread(cpu))]


async def _rounds(token: str, scale: Scale) -> tuple[list[Sample], list[Sample]]:
    """Both servers stay up and take turns, so that a noisy moment touches both."""
    async with (
        serving(depute) as bare,
        serving(sys.modules[__name__]) as checked,
        ClientSession(headers=HEADERS) as nobody,
        ClientSession(headers=HEADERS | {"Authorization": f"Bearer {token}"}) as bearer,
    ):
        async with nobody.post(checked[0]) as response:
            if response.status != 401:
                raise WrongReply(f"a request without a token got {response.status}")
        turns = [(nobody, *bare, []), (bearer, *checked, [])]
        for session, url, _, _ in turns:
            await echo.run(session, url, WARM_UP_SECONDS)
        for number in range(scale.rounds):
            for session, url, process, samples in turns[:: -1 if number % 2 else 1]:
                samples.append(await _sample(session, url, process, scale.seconds))
    return turns[0][-1], turns[1][-1]


async def _sample(
    session: ClientSession, url: str, server: psutil.Process, seconds: float
) -> Sample:
    before = cpu_seconds(server)
    load = await echo.run(session, url, seconds)
    return Sample(load.units / load.seconds, (cpu_seconds(server) - before) / load.units * 1e6)
