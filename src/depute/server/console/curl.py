"""A request as a command for a shell, with a variable wherever a secret goes."""

import base64
import re
import shlex
from urllib.parse import quote

from yarl import URL

from depute.client.origins import Secrets


def curl(verb: str, url: URL, headers: dict[str, str], secrets: Secrets, body: bytes) -> str:
    words = ["curl -N -X", verb, shlex.quote(str(url)), *_options(headers, secrets)]
    return " ".join([*words, "--data-raw", shlex.quote(body.decode())] if body else words)


def curl_of_grpc(url: URL, headers: dict[str, str], secrets: Secrets, body: bytes) -> str:
    """curl speaks gRPC if it is given the framed message. protoc can decode what it prints."""
    framed = base64.b64encode(b"\0" + len(body).to_bytes(4) + body).decode()
    headers = {"content-type": "application/grpc", "te": "trailers", **headers}
    options = _options(headers, Secrets(secrets.query | secrets.headers, {}))
    start = f"echo {framed} | base64 -d | curl -N --http2-prior-knowledge"
    return " ".join([start, shlex.quote(str(url)), *options, "--data-binary @- --output -"])


def _options(headers: dict[str, str], secrets: Secrets) -> list[str]:
    words = [f"-H {shlex.quote(f'{name}: {value}')}" for name, value in headers.items()]
    # The card chooses these names, and to curl an @ in one would name a file to send.
    for name, value in secrets.headers.items():
        scheme = re.match(r"(?i)(bearer|basic) ", value) if name == "authorization" else None
        start = shlex.quote(f"{quote(name)}: {scheme[0] if scheme else ''}")
        words.append(f"-H {start}{_variable('token' if scheme else name)}")
    words += [
        f"--url-query {shlex.quote(f'{quote(name)}=')}{_variable(name)}" for name in secrets.query
    ]
    return words


def _variable(name: str) -> str:
    # The card chooses the name, and must not choose which of the user's variables is sent.
    return f'"$AGENT_{re.sub("[^A-Z0-9]", "_", name.upper())}"'
