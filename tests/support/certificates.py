"""A certificate authority for one test, and the certificates that it issues, as files."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM


class Issued(NamedTuple):
    cert: Path
    key: Path


class Authority:
    """`ca` is the path of its own certificate. With a `parent` it is an intermediate."""

    def __init__(self, folder, name="Test CA", parent=None):
        self._folder = Path(folder) / name.replace(" ", "-")
        self._folder.mkdir(parents=True)
        self._key, self._name = ec.generate_private_key(ec.SECP256R1()), _name(name)
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        extensions = [(x509.BasicConstraints(True, None), True), (usage, True)]
        self.ca = self._folder / "ca.pem"
        self.ca.write_bytes((parent or self)._sign(self._name, self._key, extensions, 1))
        self._chain = self.ca.read_bytes() if parent else b""

    def server(self):
        addresses = [x509.IPAddress(ip_address(each)) for each in ("127.0.0.1", "::1")]
        names = [x509.DNSName("localhost"), *addresses]
        return self._issue("localhost", ExtendedKeyUsageOID.SERVER_AUTH, names, 1)

    def client(self, name, *, uri=None, days=1):
        """Negative `days` give one that has expired."""
        names = [x509.UniformResourceIdentifier(uri)] if uri else []
        return self._issue(name, ExtendedKeyUsageOID.CLIENT_AUTH, names, days)

    def settings(self):
        """For a server that takes this authority's clients."""
        cert, key = self.server()
        return {"tls_cert": str(cert), "tls_key": str(key), "tls_client_ca": str(self.ca)}

    def context(self, client=None):
        """For a client that trusts this authority, and shows the certificate `client`."""
        context = ssl.create_default_context(cafile=self.ca)
        if client:
            context.load_cert_chain(*client)
        return context

    def _issue(self, name, purpose, names, days):
        key = ec.generate_private_key(ec.SECP256R1())
        extensions = [(x509.ExtendedKeyUsage([purpose]), False)]
        if names:
            extensions.append((x509.SubjectAlternativeName(names), not name))
        stem = len(list(self._folder.iterdir()))
        issued = Issued(self._folder / f"{stem}.pem", self._folder / f"{stem}.key")
        issued.cert.write_bytes(self._sign(_name(name), key, extensions, days) + self._chain)
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        issued.key.write_bytes(key.private_bytes(PEM, *plain))
        return issued

    def _sign(self, subject, key, extensions, days):
        now, public = datetime.now(UTC), key.public_key()
        period = now - timedelta(days=7), now + timedelta(days=days)
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), *period
        )
        identifiers = [
            (x509.SubjectKeyIdentifier.from_public_key(public), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ]
        for extension, critical in extensions + identifiers:
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)


def _name(text):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)] if text else [])


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)
