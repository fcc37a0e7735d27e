"""A sound agent behind a proxy that breaks it on purpose, and a way to examine either."""

import asyncio
import contextlib
import json

import aiohttp
from aiohttp import web

from depute import Agent, Client, Context
from depute.conformance.probe import CheckOptions
from depute.conformance.suite import run_checks
from depute.protocol.model import Part
from depute.testing import connect
from tests.support.internals import connection_of


def sound(**options):
    agent = Agent("Sound", "Does what the text says", **options)

    @agent.skill
    async def obey(text: str, ctx: Context):
        """Ask, wait or count."""
        if text == "ask":
            await ctx.ask("Who is there?")
        if text == "wait":
            await asyncio.Event().wait()
        yield "one "
        yield "two"

    return agent


async def report_on(url, text=None, client=None, **plan):
    plan = (
        {"answer_timeout": 20, "budget": 60} | ({"parts": [Part(text=text)]} if text else {}) | plan
    )
    async with Client(url, **client or {}) as remote:
        await remote.card()
        return await run_checks(connection_of(remote), CheckOptions(**plan))


def checks(report, *outcomes):
    return {each.check for each in report.results if each.outcome in outcomes}


def findings(report):
    return [each for each in report.results if each.outcome in ("failed", "warning")]


class Exchange:
    """One request. `method` is JSON-RPC's, or `card`, or the verb and path."""

    def __init__(self, request, body, session, upstream):
        self._request, self._session, self._upstream = request, session, upstream
        self.body, self.call = body, {}
        with contextlib.suppress(ValueError):
            self.call = json.loads(body)
        self.params = self.call.get("params", {})
        self.headers = {k.lower(): v for k, v in request.headers.items() if k != "Content-Length"}
        is_card = request.path.endswith("agent-card.json")
        route = f"{request.method} {request.path}"
        self.method = "card" if is_card else self.call.get("method", route)
        self.status, self.type, self.replies = 200, "application/json", None
        self.reply_headers, self.stays_open = {}, False

    async def forward(self):
        if self.replies is not None:
            return
        body = json.dumps(self.call) if self.call else self.body
        url, verb = self._upstream + self._request.path_qs, self._request.method
        async with self._session.request(verb, url, data=body, headers=self.headers) as response:
            self.status, self.type = response.status, response.content_type
            kept = ("ETag", "Cache-Control", "WWW-Authenticate")
            self.reply_headers = {k: response.headers[k] for k in kept if k in response.headers}
            if self.type != "text/event-stream":
                self.replies = [json.loads(await response.read() or "{}")]
                return
            self.replies = []
            async for line in response.content:
                if line.startswith(b"data:"):
                    self.replies.append(json.loads(line[5:]))
                    if "subscribe" in self.method.lower():
                        return

    def refuse(self, code):
        error = {"code": code, "message": "No"}
        self.replies = [{"jsonrpc": "2.0", "id": self.call.get("id"), "error": error}]

    async def respond(self, ending):
        response = web.StreamResponse(status=self.status, headers=self.reply_headers)
        response.content_type = self.type
        await response.prepare(self._request)
        frame = "data: {}\n\n" if self.type == "text/event-stream" else "{}"
        with contextlib.suppress(ConnectionError):
            for reply in self.replies:
                await response.write(frame.format(json.dumps(reply)).encode())
        if self.stays_open:
            await ending.wait()
        return response


@contextlib.asynccontextmanager
async def tampered(tamper, agent=None, **settings):
    """The proxy's address. `tamper` may change an `Exchange` before and after it forwards it."""
    ending = asyncio.Event()
    async with (
        connect(agent or sound(), store="memory", **settings) as remote,
        aiohttp.ClientSession() as session,
    ):

        async def handle(request):
            exchange = Exchange(request, await request.read(), session, remote.url)
            await tamper(exchange)
            await exchange.forward()
            return await exchange.respond(ending)

        runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            ending.set()
            await runner.cleanup()
