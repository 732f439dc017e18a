"""Reading a MySQL URL into PyMySQL's options. What the URL does not say may come from ~/.my.cnf."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from workbench.errors import WorkbenchError, did_you_mean, without_passwords
from workbench.stores.sql.dialects.mysql import tls
from workbench.stores.sql.dialects.mysql.option_files import client_options

_SERVER = r"(\[[^]]*]|[^:/?@]*)(?::(\d{1,5}))?(?:/([^?@]*))?(?:\?(.*))?"
# The second is for a password with characters that should have been escaped.
_URLS = [rf"(?s)[^/]*//(?:([^:/?]*)(?::(?!\d+[/?])([^@]*))?@)?{_SERVER}", rf"(?s)[^/]*//([^:/?]*):(.*)@{_SERVER}"]
_TEXTS = ("user", "password", "database", "unix_socket", "read_default_file", *tls.FILES)
# The mode that each asks for, when it is on and when it is off.
_FLAGS = {
    "ssl": ("required", "disabled"),
    "ssl_disabled": ("disabled", None),
    "skip_ssl": ("disabled", None),
    "ssl_verify_cert": ("verify_ca", None),
    "ssl_verify_identity": ("verify_identity", None),
}
_IS_ON = dict.fromkeys(("", "1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_OTHER_NAMES = {"socket": "unix_socket", "sslmode": "ssl_mode"}
_OTHER_NAMES |= dict.fromkeys(("ssl_check_hostname", "ssl_verify_server_cert"), "ssl_verify_identity")
# These only tune another client.
_IGNORED = ("charset", "collation", "use_unicode", "binary_prefix", "autocommit", "serverversion", "local_infile")
_KNOWN = (*_TEXTS, *_FLAGS, "ssl_mode", "connect_timeout")


def connection_options(location: str) -> dict[str, Any]:
    """Return the options for `tls.Connection`."""
    in_url = _in_url(location)
    in_file = _in_file(in_url.get("read_default_file"))
    if "unix_socket" in in_url:
        in_file.pop("host", None)
    elif "port" in in_url or (in_file | in_url).get("host", "localhost") != "localhost":
        in_file.pop("unix_socket", None)  # it would lead to this machine's own server instead
    given = {"password": os.environ.get("MYSQL_PWD", "")} | in_file | in_url

    options: dict[str, Any] = {"charset": "utf8mb4", "binary_prefix": True}
    options |= {name: given[name] for name in ("host", "user", "database", "unix_socket") if given.get(name)}
    options["password"] = given["password"].encode(errors="surrogateescape")  # the driver would use Latin-1
    options["port"] = _number("port", given.get("port", "3306"))
    if options["port"] > 65_535:  # the system would wrap it round to another
        raise WorkbenchError("A port is at most 65535.")
    options["connect_timeout"] = _number("connect_timeout", given.get("connect_timeout", "10")) or 10
    files = {name: os.path.expanduser(given[name]) for name in tls.FILES if given.get(name)}
    return options | tls.driver_options(_tls_mode(in_url, in_file, files), files)


def with_escaped_password(location: str) -> str:
    """Return the URL in a form that SQLAlchemy reads as we do."""
    parts = _parts(location)
    if not parts[2]:
        return location
    return location[: parts.start(2)] + quote(unquote(parts[2]), safe="") + location[parts.end(2) :]


def _parts(location: str) -> re.Match[str]:
    parts = next(filter(None, (re.fullmatch(pattern, location) for pattern in _URLS)), None)
    if not parts:
        raise WorkbenchError(
            f"{without_passwords(location)} is not a valid URL. Write mysql://user@host:port/database, "
            "and percent-encode special characters in a password."
        )
    return parts


def _in_url(location: str) -> dict[str, str]:
    parts = _parts(location)
    found = dict(zip(("user", "password", "host", "port", "database"), parts.groups(""), strict=False))
    found["host"] = found["host"].strip("[]")
    return {name: unquote(value) for name, value in found.items() if value} | dict(_in_query(parts[6] or ""))


def _in_query(query: str) -> Iterator[tuple[str, str]]:
    for pair in filter(None, query.split("&")):
        written, has_value, value = pair.partition("=")
        if not has_value:  # it may be the rest of a password
            raise WorkbenchError("The URL has an option without a value. In a password, write & as %26.")
        name = written.lower().replace("-", "_")
        name = _OTHER_NAMES.get(name, name)
        if name in _KNOWN:
            # SQLAlchemy writes a space in a path as "+". In a password that is more likely a plus.
            yield name, unquote(value if name == "password" else value.replace("+", " "))
        elif name not in _IGNORED:
            hint = did_you_mean(name, _KNOWN) or " Remove it."
            raise WorkbenchError(f"The URL has the option '{written}', which is not understood.{hint}")


def _in_file(named: str | None) -> dict[str, str]:
    file = Path(named).expanduser() if named else Path.home() / ".my.cnf"
    if not named and not file.is_file():
        return {}
    found = {_OTHER_NAMES.get(name, name): value for name, value in client_options(file).items()}
    for name in found.keys() - {*_KNOWN}:
        if name.startswith(("ssl_", "tls_")):  # any other only tunes the client
            advice = "Name a file without it as `read_default_file` in the URL."
            raise WorkbenchError(f"{file} has the option '{name}', which wb cannot pass on. {advice}")
    if found.get("protocol", "").lower() == "tcp":
        found.pop("unix_socket", None)
    return {name: value for name, value in found.items() if value or name in _FLAGS}


def _number(name: str, text: str) -> int:
    if not text.isdecimal():
        raise WorkbenchError(f"The option '{name}' takes a whole number.")
    return int(text)


def _tls_mode(in_url: dict[str, str], in_file: dict[str, str], files: dict[str, str]) -> str:
    """Return the strictest mode that is asked for. As for MySQL's client, naming an authority asks for its check."""
    asked = _modes_in(in_url)
    # Merely asking for encryption does not take back a check that the file asks for.
    if "disabled" not in asked and not in_url.keys() & {"ssl_mode", "ssl_verify_cert", "ssl_verify_identity"}:
        from_file = _modes_in(in_file)
        if asked or in_url.keys() & {*tls.FILES}:
            from_file.discard("disabled")
        asked |= from_file
    if "disabled" in asked:
        if asked != {"disabled"}:
            raise WorkbenchError("The connection's options both ask for encryption and switch it off.")
        return "disabled"
    if files:
        asked.add("verify_ca" if files.keys() & {"ssl_ca", "ssl_capath"} else "required")
    return next((mode for mode in reversed(tls.MODES) if mode in asked), "preferred")


def _modes_in(given: dict[str, str]) -> set[str]:
    modes = (_mode_of(name, value.lower()) for name, value in given.items() if name in (*_FLAGS, "ssl_mode"))
    return {mode for mode in modes if mode}


def _mode_of(name: str, value: str) -> str | None:
    if name == "ssl_mode" and value in tls.MODES:
        return value
    if name in _FLAGS and value in _IS_ON:
        when_on, when_off = _FLAGS[name]
        return when_on if _IS_ON[value] else when_off
    allowed = ", ".join(tls.MODES) if name == "ssl_mode" else "true or false"
    raise WorkbenchError(f"The option '{name}' has a value that is not understood. It takes {allowed}.")
