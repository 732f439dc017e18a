"""Encrypting a connection to MySQL, and checking the server's certificate as far as was asked."""

import ssl
from typing import Any

import pymysql
from pymysql.constants import CLIENT, CR

from workbench.errors import WorkbenchError

MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")  # each asks for more than the last
FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_crl", "ssl_cipher")


def driver_options(mode: str, files: dict[str, str]) -> dict[str, Any]:
    """Return PyMySQL's options. Its own reading of a mode differs from release to release, so it gets a context."""
    if mode == "disabled":
        return {"ssl_disabled": True}
    if mode == "preferred":
        return {}
    try:
        return {"ssl": _context(mode, files)}
    except OSError as error:
        raise WorkbenchError(f"{', '.join(files)} cannot be used: {error}.") from None


def _context(mode: str, files: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=files.get("ssl_ca"), capath=files.get("ssl_capath"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes for itself fail
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    if "ssl_cert" in files:
        context.load_cert_chain(files["ssl_cert"], files.get("ssl_key"))
    if "ssl_crl" in files:
        context.load_verify_locations(files["ssl_crl"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if "ssl_cipher" in files:
        context.set_ciphers(files["ssl_cipher"])
    return context


class Connection(pymysql.Connection):
    """Older releases of PyMySQL go on in the clear if the server offers no encryption."""

    def __init__(self, **options: Any) -> None:
        self._needs_tls = "ssl" in options
        super().__init__(**options)

    def _request_authentication(self) -> None:
        if self._needs_tls and not self.server_capabilities & CLIENT.SSL:  # type: ignore[attr-defined]
            raise pymysql.OperationalError(CR.CR_SSL_CONNECTION_ERROR, "the server offers no encryption")
        super()._request_authentication()  # type: ignore[misc]
