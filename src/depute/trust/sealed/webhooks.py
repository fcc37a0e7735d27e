"""Seals a webhook's bodies, under a key that its owner derives from its token."""

import os
import re

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec.structs import replace

from depute.protocol import protojson
from depute.protocol.base64url import from_base64url
from depute.protocol.extensions import SEALED
from depute.protocol.model import Role, StreamResponse, TaskStatus, TaskStatusUpdateEvent
from depute.protocol.requests import TaskPushNotificationConfig
from depute.protocol.webhooks import read_webhook
from depute.trust.sealed.frames import BrokenSealError, message_for, sealed_in

_NONCE_BYTES = 12
# The agent keeps the key at the head of the token, so the store encrypts the two together.
_WITH_KEY = re.compile(SEALED + r" ([\w-]{43}):(.*)")


def webhook_key(secret: bytes, token: str) -> bytes:
    return HKDF(SHA256(), 32, None, f"{SEALED} webhook {token}".encode()).derive(secret)


def with_key(config: TaskPushNotificationConfig, key: str) -> TaskPushNotificationConfig:
    return replace(config, token=f"{SEALED} {key}:{config.token}")


def without_key(config: TaskPushNotificationConfig) -> tuple[TaskPushNotificationConfig, str]:
    found = _WITH_KEY.fullmatch(config.token)
    return (replace(config, token=found[2]), found[1]) if found else (config, "")


def for_posting(
    stored: TaskPushNotificationConfig, delivery_id: str, body: bytes
) -> tuple[TaskPushNotificationConfig, bytes]:
    """The configuration as it was given and, if it came sealed, the body sealed too."""
    config, key = without_key(stored)
    if not key:
        return config, body
    nonce = os.urandom(_NONCE_BYTES)
    sealed = nonce + AESGCM(from_base64url(key, strict=False)).encrypt(
        nonce, body, delivery_id.encode()
    )
    message, event = message_for(sealed, Role.AGENT), read_webhook(body)
    if not (holder := event.status_update or event.task):
        return config, protojson.encode(StreamResponse(message=message))
    # The state shows, so that a receiver can tell what is urgent before it opens anything.
    status = TaskStatus(state=holder.state, message=message)
    update = TaskStatusUpdateEvent(task_id="sealed", context_id="sealed", status=status)
    return config, protojson.encode(StreamResponse(status_update=update))


def open_webhook(key: bytes, delivery_id: str, carrier: object) -> bytes:
    """The body that an event carries."""
    message = carrier.status.message if isinstance(carrier, TaskStatusUpdateEvent) else carrier
    sealed = sealed_in(getattr(message, "parts", [])) or b""
    try:
        return AESGCM(key).decrypt(
            sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], delivery_id.encode()
        )
    except (InvalidTag, ValueError):
        raise BrokenSealError from None
