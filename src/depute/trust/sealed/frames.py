"""What is inside a sealed request and its reply, and the part that carries them."""

from typing import Self

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Raw, Struct

from depute.protocol import protojson
from depute.protocol.errors import ERRORS, A2AError, InternalError, UnavailableError
from depute.protocol.ids import new_id
from depute.protocol.model import Message, Part, Role

MEDIA_TYPE = "application/vnd.depute.sealed"
# The first byte of a request.
OPENING, REQUEST = b"\x01", b"\x02"
SESSION_ID_BYTES = 16
# A ratchet message that holds a reply's key: the ratchet key, that key, and the tag.
KEY_MESSAGE_BYTES = 80
# How the clear refusal of what does not open begins. 0.3 has no other place to say which it is.
STALE_KEY, STALE_SESSION = "SEALED_KEY", "SEALED_SESSION"


class BrokenSealError(Exception):
    """A ciphertext does not open where it stands."""


class RequestHeader(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """The first line of a sealed request: what a clear one says in its method and headers."""

    operation: str
    extensions: str = ""
    last_event_id: str | None = None
    webhook_key: str = ""


class ErrorFrame(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    reason: str
    status: int
    message: str
    field: str = ""
    metadata: dict[str, str] = {}
    challenges: tuple[str, ...] = ()
    retry_after: float | None = None

    @classmethod
    def of(cls, error: A2AError) -> Self:
        return cls(
            reason=error.codes.reason,
            status=error.codes.http,
            message=error.message,
            field=error.field,
            metadata=error.metadata,
            challenges=error.challenges,
            retry_after=getattr(error, "retry_after", None),
        )

    def error(self) -> A2AError:
        kinds = (k for k, c in ERRORS.items() if (c.reason, c.http) == (self.reason, self.status))
        # It may reach a terminal or a log.
        text = "".join(each if each.isprintable() else " " for each in self.message[:2000])
        error = next(kinds, InternalError)(text, field=self.field, metadata=self.metadata)
        error.challenges = self.challenges
        if isinstance(error, UnavailableError):
            error.retry_after = self.retry_after
        return error


class Frame(Struct, kw_only=True, omit_defaults=True):
    """A response, an event with its id, or an error. One with none of them ends a stream."""

    result: Raw = Raw()
    id: str = ""
    error: ErrorFrame | None = None


class Frames:
    """The frames of one reply. Each one's number is its nonce, so it opens only in its place."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)
        self._count = 0

    def seal(self, frame: Frame) -> bytes:
        return self._cipher.encrypt(self._nonce(), protojson.encode(frame), None)

    def open(self, sealed: bytes) -> Frame:
        try:
            return msgspec.json.decode(
                self._cipher.decrypt(self._nonce(), sealed, None), type=Frame
            )
        except (InvalidTag, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise BrokenSealError from None

    def _nonce(self) -> bytes:
        self._count += 1
        return (self._count - 1).to_bytes(12)


def parts_for(sealed: bytes) -> list[Part]:
    return [Part(raw=sealed, media_type=MEDIA_TYPE)]


def message_for(sealed: bytes, role: Role) -> Message:
    return Message(message_id=new_id(), role=role, parts=parts_for(sealed))


def sealed_in(parts: list[Part]) -> bytes | None:
    return parts[0].raw if len(parts) == 1 and parts[0].media_type == MEDIA_TYPE else None
