"""Lets uvicorn answer a request that offers to upgrade, as if it had made no offer."""

import sys

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class WithoutUpgrades(HttpToolsProtocol):
    """httptools drops such a request's body, and Java's HttpClient offers h2c by default."""

    _resume_at = 0

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        while self._resume_at:
            data, self._resume_at = self._plain_head() + data[self._resume_at :], 0
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
            super().data_received(data)

    def _should_upgrade(self) -> bool:
        # Asked only where the parser has stopped. On a yes, uvicorn calls the method below.
        return self.scope["method"] != "CONNECT"

    def handle_websocket_upgrade(self) -> None:
        offer = sys.exception()
        assert isinstance(offer, httptools.HttpParserUpgrade)
        self._resume_at = offer.args[0]

    def _plain_head(self) -> bytes:
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
        lines += [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])
