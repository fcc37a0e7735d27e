"""A signed echo, whose nonce goes to disk, beside an unsigned one on depute and on the SDK."""

import json
import os
import sys
from contextlib import AsyncExitStack

from aiohttp import ClientSession

from benchmarks.contest import ratios
from benchmarks.figures import spread
from benchmarks.load import HEADERS, WrongReply
from benchmarks.measure import Sample, Scale, cost, serving
from benchmarks.scenarios import echo
from benchmarks.servers import depute, sdk
from depute.trust import Signer
from depute.trust.keys import key_set, new_jwk

KINDS = ("Ed25519", "ES256")
SDK = "SDK in memory, unsigned"


def command(port: int) -> list[str]:
    return [sys.executable, "-m", "depute", "serve", "benchmarks.signed", "--port", str(port)]


async def run(scale: Scale) -> list[tuple[str, ...]]:
    samples = await _rounds(scale)
    rows = [("", "Server CPU, µs a request", "SDK divided by depute")]
    cpu = {name: tuple(each.cpu_microseconds for each in own) for name, own in samples.items()}
    for name, own in cpu.items():
        less = ratios(cpu[SDK], own)
        rows.append((name, spread(own), "" if name == SDK else spread(less)))
    return rows


async def _rounds(scale: Scale) -> dict[str, list[Sample]]:
    """The servers stay up and take turns, so that a noisy moment touches them all."""
    signers = {kind: Signer(new_jwk(kind)) for kind in KINDS}
    os.environ["BENCHMARK_KEYS"] = json.dumps(key_set(each.key for each in signers.values()))
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        nobody = await enter(ClientSession(headers=HEADERS))
        checked = await enter(serving(sys.modules[__name__]))
        async with nobody.post(checked[0]) as response:
            if response.status != 401:
                raise WrongReply(f"a request without a signature got {response.status}")
        turns = {
            SDK: (nobody, *await enter(serving(sdk))),
            "depute, unsigned": (nobody, *await enter(serving(depute))),
        }
        for kind, signer in signers.items():
            turns[f"depute, {kind}"] = (await enter(_signing(signer)), *checked)
        for session, url, _ in turns.values():
            await echo.run(session, url, scale.warm_up)
        samples: dict[str, list[Sample]] = {name: [] for name in turns}
        for number in range(scale.rounds):
            for name in list(turns)[:: -1 if number % 2 else 1]:
                session, url, server = turns[name]
                samples[name].append(await cost(server, echo.run(session, url, scale.seconds)))
    return samples


def _signing(signer: Signer) -> ClientSession:
    async def sign(request, send):
        body = await request.body.as_bytes()
        request.headers.update(signer.sign(request.method, str(request.url), request.headers, body))
        return await send(request)

    return ClientSession(headers=HEADERS, middlewares=[sign])
