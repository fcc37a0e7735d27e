"""What a sealed agent needs in a test: a signed card, and so a key and an address."""

import dataclasses
import json
import socket
from pathlib import Path

from depute.settings import Settings
from depute.trust import Trust
from depute.trust.keys import new_jwk


def with_own_key(settings: Settings, folder: str) -> tuple[Settings, Trust]:
    key = Path(folder, "signing.jwk")
    key.write_text(json.dumps(new_jwk("Ed25519")))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = settings.port or free.getsockname()[1]
    url = settings.url or f"http{'s' * settings.uses_tls}://127.0.0.1:{port}"
    signed = dataclasses.replace(settings, signing_key=(str(key),), port=port, url=url)
    return signed, Trust(keys=key)
