"""The certificate authority with which the proxy intercepts TLS to a domain that has a secret.

The authority's key is derived from the daemon's secret key, so it is not stored, and survives a restart.
"""

import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from .keys import Keys

PEM = serialization.Encoding.PEM
NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sandboxd proxy")])
BACKDATED = timedelta(days=365)  # a sandbox's clock may be behind ours, or go back
SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # and CRLs


class Authority:
    """Issues server certificates. Sandboxes trust `certificate`, which is the authority's own, in PEM."""

    def __init__(self, keys: Keys) -> None:
        self._key = ec.derive_private_key(1 + int.from_bytes(keys.derive("authority")[:31]), ec.SECP256R1())
        root = self._builder(NAME, self._key, timedelta(days=3650))
        root = root.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        self.certificate = self._sign(root.add_extension(SIGNS_CERTIFICATES, critical=True)).decode()
        self._context = lru_cache(256)(self._new_context)

    def context(self, host: str) -> ssl.SSLContext:
        """Return a server-side TLS context with a certificate for `host`. It is cached for the day."""
        return self._context(host, date.today())

    def _new_context(self, host: str, _: date) -> ssl.SSLContext:
        name: x509.GeneralName = x509.DNSName(host)
        with suppress(ValueError):
            name = x509.IPAddress(ip_address(host))
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host[:64])])
        leaf = self._builder(subject, key, timedelta(days=30))
        leaf = leaf.add_extension(x509.SubjectAlternativeName([name]), critical=False)
        leaf = leaf.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files
            private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            file.write(private + self._sign(leaf))
            context.load_cert_chain(file.name)
        return context

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
    ) -> x509.CertificateBuilder:
        """Start a certificate for `subject` and its `key`, issued by this authority."""
        now, public = datetime.now(UTC), key.public_key()
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(NAME, subject, public, serial, now - BACKDATED, now + lifetime)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        return builder.add_extension(issuer, critical=False)

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)
