"""Reads the files that the TLS settings name, and says what is wrong with them."""

from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from depute.protocol.errors import SetupError, quoted
from depute.settings import Settings

_PEM = serialization.Encoding.PEM
_ARMOUR = b"-----BEGIN "


class TlsFiles(NamedTuple):
    """The certificates are in plain PEM, whatever form they were saved in."""

    chain: bytes
    key: PrivateKeyTypes
    client_ca: bytes | None

    def key_pem(self, password: bytes = b"") -> bytes:
        encryption = serialization.BestAvailableEncryption(password) if password else None
        form = serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(_PEM, form, encryption or serialization.NoEncryption())


def read_tls(settings: Settings) -> TlsFiles:
    if not settings.tls_cert:
        raise SetupError("--tls-key and --tls-client-ca need --tls-cert, the server's certificate.")
    chain = _certificates("--tls-cert", settings.tls_cert)
    if settings.tls_key:
        key = _key("--tls-key", settings.tls_key, "give the key of --tls-cert, in PEM or DER")
    else:
        key = _key("--tls-cert", settings.tls_cert, "add --tls-key")
    # TLS wants the server's own certificate first, and bundles come in either order.
    chain.sort(key=lambda each: each.public_key() != key.public_key())
    if chain[0].public_key() != key.public_key():
        raise SetupError("The TLS key is not that of any certificate in --tls-cert; give its pair.")
    client_ca = settings.tls_client_ca
    authorities = _pem(_certificates("--tls-client-ca", client_ca)) if client_ca else None
    return TlsFiles(_pem(chain), key, authorities)


def _pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(_PEM) for each in certificates)


def _certificates(flag: str, path: str) -> list[x509.Certificate]:
    data = _read(flag, path)
    try:
        if _ARMOUR in data:
            return x509.load_pem_x509_certificates(data)
        return [x509.load_der_x509_certificate(data)]
    except ValueError:
        found = "a private key, but no" if b"PRIVATE KEY-----" in data else "no readable"
        raise SetupError(
            f"{flag} {quoted(path)} holds {found} certificate; give one in PEM (as UTF-8) or DER."
        ) from None


def _key(flag: str, path: str, remedy: str) -> PrivateKeyTypes:
    data = _read(flag, path)
    try:
        if _ARMOUR in data:
            return serialization.load_pem_private_key(data, None)
        return serialization.load_der_private_key(data, None)
    except TypeError:
        raise SetupError(
            f"The key in {flag} {quoted(path)} has a passphrase; take that off with "
            "openssl pkey -in OLD -out NEW."
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise SetupError(f"{flag} {quoted(path)} holds no readable key; {remedy}.") from None


def _read(flag: str, path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        # What was given may be the key itself, and so is shown only if it looks like a path.
        if "-----" in path or len(path) > 200:
            raise SetupError(f"{flag} takes the path of a file, not its content.") from None
        raise SetupError(f"Cannot read {flag} {quoted(path)}: {error.strerror}.") from None
