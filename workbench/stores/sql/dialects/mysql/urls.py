"""Reading a MySQL URL into PyMySQL's options."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from workbench.errors import WorkbenchError, did_you_mean, without_passwords

_URL = r"(?s)[^/]*//(?:([^:/?]*)(?::(?!\d+[/?])([^@]*))?@)?(\[[^]]*]|[^:/?@]*)(?::(\d{1,5}))?(?:/([^?@]*))?(?:\?(.*))?"
_TEXTS = ("user", "password", "database", "unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "read_default_file")
_FLAGS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
_OTHER_NAMES = {"socket": "unix_socket", "ssl_check_hostname": "ssl_verify_identity", "sslmode": "ssl_mode"}
# These only tune another client.
_IGNORED = ("charset", "collation", "use_unicode", "binary_prefix", "autocommit", "serverversion", "local_infile")
_SSL_MODES: dict[str, dict[str, Any]] = {
    "disabled": {"ssl_disabled": True},
    "preferred": {},
    "required": {"ssl": {"check_hostname": False}},
    "verify_ca": {"ssl_verify_cert": True},
    "verify_identity": {"ssl_verify_cert": True, "ssl_verify_identity": True},
}


def connection_options(location: str) -> dict[str, Any]:
    """Return the options that a URL gives. A password may also come from MYSQL_PWD or ~/.my.cnf."""
    if not (parts := re.fullmatch(_URL, location)):
        raise WorkbenchError(
            f"{without_passwords(location)} is not a valid URL. Write mysql://user@host:port/database, "
            "and percent-encode special characters in a password."
        )
    user, password, host, port, database, query = (unquote(it or "") for it in parts.groups())
    given = {"user": user, "password": password or os.environ.get("MYSQL_PWD"), "database": database}
    given |= {"host": host.strip("[]")}
    options: dict[str, Any] = {name: it for name, it in given.items() if it} | ({"port": int(port)} if port else {})
    options |= {"charset": "utf8mb4", "connect_timeout": 10, "binary_prefix": True}
    if (defaults := Path.home() / ".my.cnf").is_file():
        options["read_default_file"] = str(defaults)
    if any("=" not in pair for pair in (parts[6] or "").split("&") if pair):  # it may be the rest of a password
        raise WorkbenchError("The URL has an option without a value. In a password, write & as %26.")
    for name, value in parse_qsl(parts[6]) if query else ():
        options |= _option(name, value)
    return options


def _option(written: str, value: str) -> dict[str, Any]:
    name = written.lower().replace("-", "_")
    name = _OTHER_NAMES.get(name, name)
    if name in _TEXTS:
        return {name: value}
    if name in _FLAGS:
        return {name: value.lower() in ("1", "true", "yes", "on")}
    if name == "ssl_mode" and value.lower() in _SSL_MODES:
        return _SSL_MODES[value.lower()]
    if name == "connect_timeout" and value.isdecimal():
        return {name: int(value)}
    if name in _IGNORED:
        return {}
    hint = did_you_mean(name, {*_TEXTS, *_FLAGS, "ssl_mode"} - {name}) or " Remove it, or correct its value."
    raise WorkbenchError(f"The URL has the option '{written}', which is not understood.{hint}")
