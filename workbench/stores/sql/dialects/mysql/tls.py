"""Encrypting a connection to MySQL, and checking the server's certificate as far as was asked."""

import ssl
from typing import Any

import pymysql
from pymysql.constants import CLIENT, CR

from workbench.errors import WorkbenchError

MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")  # each asks for more than the last
FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_crl", "ssl_cipher")


def driver_options(mode: str, files: dict[str, str]) -> dict[str, Any]:
    """Return the options for `Connection`. PyMySQL's releases differ on what a mode means, so it gets a context."""
    if mode == "disabled":
        return {"ssl_disabled": True}
    try:
        return {"ssl": _context(mode, files), "needs_tls": mode != "preferred"}
    except OSError as error:
        raise WorkbenchError(f"{', '.join(files)} cannot be used: {error}.") from None


def _context(mode: str, files: dict[str, str]) -> ssl.SSLContext:
    if mode in ("preferred", "required"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # without the system's authorities, which are slow to load
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    else:
        context = ssl.create_default_context(cafile=files.get("ssl_ca"), capath=files.get("ssl_capath"))
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes for itself fail
        context.check_hostname = mode == "verify_identity"
    if certificate := files.get("ssl_cert") or files.get("ssl_key"):  # one file may hold both
        context.load_cert_chain(certificate, files.get("ssl_key"))
    if "ssl_crl" in files:
        context.load_verify_locations(files["ssl_crl"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if "ssl_cipher" in files:
        context.set_ciphers(files["ssl_cipher"])
    return context


def checks_certificate(context: object) -> bool:
    """Tell whether a driver's TLS context, if it has any, checks the server's certificate."""
    return isinstance(context, ssl.SSLContext) and context.verify_mode == ssl.CERT_REQUIRED


class Connection(pymysql.Connection):
    """If the server offers no encryption, some releases of PyMySQL always go on in the clear, and others never."""

    server_capabilities: int

    def __init__(self, needs_tls: bool = False, **options: Any) -> None:
        self._needs_tls = needs_tls
        super().__init__(**options)

    def _request_authentication(self) -> None:
        if not self.server_capabilities & CLIENT.SSL:
            if self._needs_tls:
                raise pymysql.OperationalError(CR.CR_SSL_CONNECTION_ERROR, "the server offers no encryption")
            self.ssl = False
            self.client_flag &= ~CLIENT.SSL
        super()._request_authentication()  # type: ignore[misc]
