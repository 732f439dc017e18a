"""Certificates for a test's own server."""

import datetime
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
DAY = datetime.timedelta(days=1)


class Certificate:
    """A certificate and its key. Without an issuer, it is an authority."""

    def __init__(self, name, issuer=None):
        now = datetime.datetime.now(datetime.UTC)
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.serial = x509.random_serial_number()
        signer = issuer or self
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.key.public_key(), self.serial, now - DAY, now + DAY
        )
        builder = builder.add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        self.pem = builder.sign(signer.key, hashes.SHA256()).public_bytes(PEM)
        self.key_pem = self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    def revoking(self, certificate):
        """Return a revocation list."""
        now = datetime.datetime.now(datetime.UTC)
        revoked = x509.RevokedCertificateBuilder(certificate.serial, now - DAY).build()
        builder = x509.CertificateRevocationListBuilder(self.name, now - DAY, now + DAY)
        return builder.add_revoked_certificate(revoked).sign(self.key, hashes.SHA256()).public_bytes(PEM)


@contextmanager
def certificates(owner=None):
    """Yield a folder of PEM files. The server's certificate is for `localhost`, so `127.0.0.1` is a wrong name."""
    authority = Certificate("authority")
    server = Certificate("localhost", authority)
    client = Certificate("client", authority)
    files = {
        "authority.pem": authority.pem,
        "stranger.pem": Certificate("stranger").pem,
        "revoked.pem": authority.revoking(server),
        "server.pem": server.pem,
        "server.key": server.key_pem,
        "client.pem": client.pem,
        "client.key": client.key_pem,
        "client-with-key.pem": client.pem + client.key_pem,
    }
    with tempfile.TemporaryDirectory(prefix="tls-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for file, content in files.items():
            (folder / file).write_bytes(content)
        (folder / "server.key").chmod(0o600)
        if owner and os.geteuid() == 0:
            shutil.chown(folder / "server.key", owner)
        yield folder
