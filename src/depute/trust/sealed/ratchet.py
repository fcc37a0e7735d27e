"""X3DH and the Double Ratchet, as the libraries `x3dh` and `doubleratchet` are set up for us.

A session's two ends speak strictly in turn. So each message begins a new chain, no key is ever
skipped, and a message's header is only its ratchet key.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from depute.protocol.base64url import base64url, from_base64url
from depute.protocol.errors import needs_extra
from depute.protocol.extensions import SEALED
from depute.trust.sealed.frames import BrokenSealError

with needs_extra("sealed", "Sealing"):
    import doubleratchet as dr
    import x3dh
    from doubleratchet.recommended import (
        HashFunction,
        diffie_hellman_ratchet_curve25519,
        kdf_hkdf,
        kdf_separate_hmacs,
    )
    from x3dh.identity_key_pair import IdentityKeyPairPriv
    from xeddsa.bindings import XEdDSAException

KEY_BYTES = 32
_AGREEMENT = (x3dh.IdentityKeyFormat.CURVE_25519, x3dh.HashFunction.SHA_256, SEALED.encode())
_FAILURES = (
    InvalidTag,
    ValueError,
    XEdDSAException,
    x3dh.KeyAgreementException,
    dr.DuplicateMessageException,
)


class _Keys(x3dh.BaseState):
    @staticmethod
    def _encode_public_key(key_format: x3dh.IdentityKeyFormat, pub: bytes) -> bytes:
        return b"\x05" + pub


class _RootChain(kdf_hkdf.KDF):
    @staticmethod
    def _get_hash_function() -> HashFunction:
        return HashFunction.SHA_256

    @staticmethod
    def _get_info() -> bytes:
        return f"{SEALED} root".encode()


class _MessageChain(kdf_separate_hmacs.KDF):
    @staticmethod
    def _get_hash_function() -> HashFunction:
        return HashFunction.SHA_256


class _Cipher(dr.AEAD):
    """A message key is used once, so its nonce can be zero."""

    @staticmethod
    async def encrypt(plaintext: bytes, key: bytes, associated_data: bytes) -> bytes:
        return AESGCM(key).encrypt(bytes(12), plaintext, associated_data)

    @staticmethod
    async def decrypt(ciphertext: bytes, key: bytes, associated_data: bytes) -> bytes:
        return AESGCM(key).decrypt(bytes(12), ciphertext, associated_data)


class _Ratchet(dr.DoubleRatchet):
    @staticmethod
    def _build_associated_data(associated_data: bytes, header: dr.Header) -> bytes:
        return associated_data + header.ratchet_pub


_SUITE: dict[str, Any] = {
    "diffie_hellman_ratchet_class": diffie_hellman_ratchet_curve25519.DiffieHellmanRatchet,
    "root_chain_kdf": _RootChain,
    "message_chain_kdf": _MessageChain,
    # The next chain key, and then the message key.
    "message_chain_constant": b"\x02\x01",
    "dos_protection_threshold": 0,
    "max_num_skipped_message_keys": 0,
    "aead": _Cipher,
}


class Session:
    """One end of a session. `parties` is X3DH's associated data: both identity keys."""

    def __init__(self, ratchet: _Ratchet, parties: bytes) -> None:
        self._ratchet = ratchet
        self.parties = parties

    @property
    def client_key(self) -> bytes:
        return self.parties[1 : 1 + KEY_BYTES]

    async def seal(self, plain: bytes) -> bytes:
        return _written(await self._ratchet.encrypt_message(plain, self.parties))

    async def open(self, message: bytes) -> bytes:
        with _opening():
            return await self._ratchet.decrypt_message(_read(message), self.parties)

    def saved(self) -> bytes:
        return base64url(self.parties).encode() + b" " + _json(self._ratchet.model)

    @classmethod
    def restored(cls, saved: bytes) -> Self:
        parties, _, state = saved.partition(b" ")
        model = dr.DoubleRatchetModel.model_validate_json(state)
        return cls(_Ratchet.from_model(model, **_SUITE), from_base64url(parties.decode()))


class KeyAgreement:
    """The holder of an identity key and a signed prekey."""

    def __init__(self, keys: _Keys) -> None:
        self._keys = keys

    @classmethod
    def new(cls, secret: bytes | None = None) -> Self:
        identity = IdentityKeyPairPriv(secret or os.urandom(KEY_BYTES))
        return cls(_Keys.create(*_AGREEMENT, identity))

    def saved(self) -> bytes:
        return _json(self._keys.model)

    @classmethod
    def restored(cls, saved: bytes) -> Self:
        return cls(_Keys.from_model(x3dh.BaseStateModel.model_validate_json(saved), *_AGREEMENT))

    def published(self) -> dict[str, str]:
        """The parameters of the card's extension."""
        bundle = self._keys.bundle
        return {
            "identityKey": base64url(bundle.identity_key),
            "preKey": base64url(bundle.signed_pre_key),
            "preKeySignature": base64url(bundle.signed_pre_key_sig),
        }

    async def begin(self, published: dict[str, Any]) -> tuple[Session, bytes]:
        """A session with the agent that has published these keys, and the opening to send."""
        with _opening():
            names = ("identityKey", "preKey", "preKeySignature")
            identity, pre_key, signature = (
                from_base64url(str(published.get(name, "")), strict=False) for name in names
            )
            bundle = x3dh.Bundle(identity, pre_key, signature, frozenset())
            secret, parties, header = await self._keys.get_shared_secret_active(
                bundle, require_pre_key=False
            )
            # It is empty, so no content ever rests on the long-lived keys alone.
            ratchet, first = await _Ratchet.encrypt_initial_message(
                **_SUITE,
                shared_secret=secret,
                recipient_ratchet_pub=pre_key,
                message=b"",
                associated_data=parties,
            )
        opening = header.identity_key + header.ephemeral_key + pre_key + _written(first)
        return Session(ratchet, parties), opening

    async def accept(self, opening: bytes) -> Session:
        identity, ephemeral, pre_key = (opening[n : n + KEY_BYTES] for n in (0, 32, 64))
        with _opening():
            secret, parties, own = await self._keys.get_shared_secret_passive(
                x3dh.Header(identity, ephemeral, pre_key, None), require_pre_key=False
            )
            ratchet, _ = await _Ratchet.decrypt_initial_message(
                **_SUITE,
                shared_secret=secret,
                own_ratchet_priv=own.priv,
                message=_read(opening[3 * KEY_BYTES :]),
                associated_data=parties,
            )
        return Session(ratchet, parties)


@contextlib.contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except _FAILURES:
        raise BrokenSealError from None


def _json(model: dr.DoubleRatchetModel | x3dh.BaseStateModel) -> bytes:
    return model.model_dump_json().encode()


def _written(message: dr.EncryptedMessage) -> bytes:
    return message.header.ratchet_pub + message.ciphertext


def _read(message: bytes) -> dr.EncryptedMessage:
    return dr.EncryptedMessage(dr.Header(message[:KEY_BYTES], 0, 0), message[KEY_BYTES:])
