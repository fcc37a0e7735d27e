"""An ASGI app in this process, asked without a socket, whose every reply is checked."""

import asyncio
import contextlib
import json
import logging
import re
from urllib.parse import quote, unquote

from depute.client.transports.sse import Parser

# No rule at all, so that the guard looks up no host that a mutation names.
SETTINGS = {"store": "memory", "allow_outbound": ",", "keep_alive": 0.002, "grace": 0}


class _Idle(Exception):
    """Leaves a stream that waits for somebody else."""


class _Faults(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.errors = []

    def emit(self, record):
        error, text = record.exc_info and record.exc_info[1], record.getMessage()
        if error or not re.search("is given up: the host .* is not allowed", text):
            self.errors.append(error or AssertionError(text))


@contextlib.contextmanager
def serving(app):
    """Gives `ask(texts, body)`. The texts are headers, and `:verb`, `:path` and `?` with a name."""
    assert not app.settings.allow_outbound
    faults, life = _Faults(), contextlib.AsyncExitStack()

    def ask(texts, body=b""):
        faults.errors.clear()
        status, reply = runner.run(asyncio.wait_for(_exchange(app, texts, body), 8))
        for error in faults.errors:
            raise error
        assert status < 500, (status, reply)
        assert b'"reason":"INTERNAL' not in reply and b'"code":-32603,' not in reply, reply
        return reply

    with asyncio.Runner() as runner:
        runner.run(life.enter_async_context(app.lifespan()))
        logging.getLogger().addHandler(faults)
        try:
            yield ask
        finally:
            logging.getLogger().removeHandler(faults)
            runner.run(life.aclose())


def on_the_wire(text):
    """A header's value as an HTTP server would pass it on."""
    data = text.encode("latin-1" if max(text, default="") <= "\xff" else "utf-8", "surrogatepass")
    return re.sub(rb"[\x00-\x08\x0a-\x1f\x7f]", b"", data).strip()


def _scope(texts):
    path = quote(on_the_wire(texts.get(":path", "/")), safe="/:%")
    query = [name[1:] + "=" + text for name, text in texts.items() if name[0] == "?"]
    headers = {"host": "127.0.0.1:8000"} | texts
    return {
        "type": "http",
        "method": texts.get(":verb") if texts.get(":verb") in ("GET", "DELETE") else "POST",
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": quote("&".join(query), safe="=&%+", errors="surrogatepass").encode(),
        "headers": [(k.encode(), on_the_wire(v)) for k, v in headers.items() if k[0] not in ":?"],
        "client": ("127.0.0.1", 50000),
        "server": ("127.0.0.1", 8000),
    }


async def _exchange(app, texts, body):
    unread, sent = [{"type": "http.request", "body": body}], []

    async def receive():
        return unread.pop() if unread else await asyncio.Future()

    async def send(event):
        sent.append(event)
        if len(sent) > 3 and sent[-1].get("body") == sent[-2].get("body") == b": keep-alive\n\n":
            raise _Idle

    with contextlib.suppress(_Idle):
        await app(_scope(texts), receive, send)
    headers, reply = dict(sent[0]["headers"]), b"".join(each["body"] for each in sent[1:])
    assert not any(re.search(rb"[\x00\r\n]", value) for value in headers.values()), headers
    kind = headers.get(b"content-type", b"")
    if kind == b"text/event-stream":
        for frame in Parser().feed(reply):
            json.loads(frame.data)
    elif kind.endswith(b"json"):
        json.loads(reply)
    return sent[0]["status"], reply
