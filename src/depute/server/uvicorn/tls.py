"""Puts TLS on uvicorn, and shows each request the client certificate of its connection."""

import asyncio
import secrets
import ssl
import tempfile
from pathlib import Path
from typing import Any, cast

import uvicorn

from depute.protocol.errors import SetupError
from depute.server.tls_files import TlsFiles, read_tls
from depute.server.uvicorn.connections import Connection
from depute.server.uvicorn.transports import SlicingTransport
from depute.settings import Settings


class TlsConnection(Connection):
    """Adds the certificate as ASGI's TLS extension has it, which uvicorn does not."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._slicer = SlicingTransport(transport)
        super().connection_made(cast(asyncio.Transport, self._slicer))
        # The handshake is over, and would have failed on a certificate that it could not verify.
        der = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        self._tls = {"client_cert_chain": [ssl.DER_cert_to_PEM_cert(der)] if der else []}

    def pause_writing(self) -> None:
        self._slicer.pause()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._slicer.resume()
        if not self._slicer.is_paused:
            super().resume_writing()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        scope: Any = self.scope
        scope.setdefault("extensions", {})["tls"] = self._tls


def use_tls(config: uvicorn.Config, settings: Settings) -> None:
    config.load()
    config.ssl = _context(read_tls(settings))


def _context(files: TlsFiles) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if files.client_ca:
        context.load_verify_locations(cadata=files.client_ca.decode())
        # Not required, so that the card and health checks stay open. Admission refuses the rest.
        context.verify_mode = ssl.CERT_OPTIONAL
    # `ssl` takes a key only from a file, so it gets one under a password that is kept nowhere.
    password = secrets.token_hex(32).encode()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tls.pem")
        path.write_bytes(files.chain + files.key_pem(password))
        try:
            context.load_cert_chain(path, password=password)
        except ssl.SSLError as error:
            raise SetupError(f"OpenSSL will not serve --tls-cert ({error.reason}).") from None
    return context
