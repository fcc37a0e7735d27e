"""Reads the user's CA file and client certificate, for HTTP and for gRPC."""

import os
import ssl
from pathlib import Path

from depute.auth.credentials import WithCertificate
from depute.protocol.errors import SetupError

_PEM = "It must be PEM, in UTF-8, with LF or CRLF line ends."


def agent_context(verify: bool | str, own: WithCertificate | None = None) -> ssl.SSLContext:
    context = _trusting(verify) if isinstance(verify, str) else ssl.create_default_context()
    if verify is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if own:
        pem_pair(own)  # whose errors say more than OpenSSL's
        try:
            context.load_cert_chain(*_paths(own), lambda: own.password or "")
        except OSError as error:
            raise SetupError(
                f"The certificate {own.certificate} cannot be used: {error}. {_PEM}"
            ) from None
    return context


def provider_context(verify: bool | str) -> ssl.SSLContext:
    """A provider is always verified: by the system's authorities, or by the agent's."""
    if not isinstance(verify, str):
        return ssl.create_default_context()
    context = _trusting(verify)
    context.load_default_certs()
    return context


def pem_pair(own: WithCertificate) -> tuple[bytes, bytes]:
    """The key, not encrypted, and the chain of certificates."""
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as s

    chain_file, key_file = _paths(own)
    try:
        chain = x509.load_pem_x509_certificates(_read(chain_file))
    except ValueError:
        raise SetupError(
            f"{chain_file} holds no PEM certificate; convert DER or PKCS #12 with openssl, and "
            "save the file as UTF-8."
        ) from None
    try:
        key = s.load_pem_private_key(
            _read(key_file), own.password.encode() if own.password else None
        )
    except TypeError:
        state = "is not encrypted; give no" if own.password else "is encrypted; give its"
        raise SetupError(f"The key in {key_file} {state} password.") from None
    except (ValueError, UnsupportedAlgorithm):
        advice = "or its password is wrong" if own.password else "so name the file that does"
        raise SetupError(f"{key_file} holds no PEM private key, {advice}.") from None
    if key.public_key() != chain[0].public_key():
        raise SetupError(
            f"The key in {key_file} is not that of the first certificate in {chain_file}."
        )
    plain = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    return plain, b"".join(each.public_bytes(s.Encoding.PEM) for each in chain)


def _trusting(authority: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise SetupError(f"The CA file {authority} cannot be used: {error}. {_PEM}") from None


def _paths(own: WithCertificate) -> tuple[str, str]:
    return os.path.expanduser(own.certificate), os.path.expanduser(own.key or own.certificate)


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        # What was given may be the key itself, which no error may show.
        if "-----" in path or len(path) > 200:
            raise SetupError(
                "A certificate and its key are paths of files, not contents."
            ) from None
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
