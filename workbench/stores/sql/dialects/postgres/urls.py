"""Reading a PostgreSQL URL."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from workbench.errors import WorkbenchError, did_you_mean, without_passwords

# Options of asyncpg, SQLAlchemy's drivers and an old libpq: today's name for each, or None if it only tunes a driver.
_OTHER_DRIVERS_OPTIONS = {
    "ssl": "sslmode",
    "requiressl": "sslmode",
    "timeout": "connect_timeout",
    "database": "dbname",
    **dict.fromkeys(("prepared_statement_cache_size", "statement_cache_size", "command_timeout", "prepare_threshold")),
}
_SERVER = r"([^@/?]*(?:/[^?@]*|/[^?/]*)?)(?:\?(.*))?"
# The second is for a password with characters that should have been escaped.
_URLS = [
    rf"(?s)[^/]*//(?:([^:/?\[]*)(?::(?!\d+[/?,])([^@]*))?@)?{_SERVER}",
    rf"(?s)[^/]*//([^:/?]*):(.*)@{_SERVER}",
]


def connection_options(location: str) -> dict[str, Any]:
    """Read a URL of libpq's or of SQLAlchemy's. Theirs may hold a password with characters that libpq wants escaped."""
    parts = next(filter(None, (re.fullmatch(pattern, location) for pattern in _URLS)), None)
    options = _before_query(*parts.groups("")[:3]) if parts else None
    if not parts or options is None:
        raise WorkbenchError(
            f"{without_passwords(location)} is not a valid URL. Write postgresql://user@host:port/database, "
            "and percent-encode special characters in a password."
        )
    driver = location.partition(":")[0].partition("+")[2]
    pairs = list(_pairs(parts[4] or "", driver))
    options |= _in_query(pairs, driver)
    return options | _hosts([value for name, value in pairs if name == "host"], driver)


def _before_query(user: str, password: str, server: str) -> dict[str, Any] | None:
    login = ":".join(quote(unquote(part), safe="") for part in (user, password))
    try:
        options: dict[str, Any] = conninfo_to_dict(f"postgresql://{login}@{server}")
    except psycopg.Error:
        return None
    return options if re.fullmatch(r"[\d,]*", options.get("port", "")) else None


def _pairs(query: str, driver: str) -> Iterator[tuple[str, str]]:
    for pair in filter(None, query.split("&")):
        name, has_value, value = pair.partition("=")
        if not has_value:  # it may be the rest of a password
            raise WorkbenchError("The URL has an option without a value. In a password, write & as %26.")
        # SQLAlchemy writes a space as "+", where libpq takes a "+" as it is.
        yield name, unquote(value.replace("+", " ") if driver else value)


def _in_query(pairs: list[tuple[str, str]], driver: str) -> dict[str, str]:
    known = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    options: dict[str, str] = {}
    written_as: dict[str, str] = {}
    for name, written in pairs:
        option = _OTHER_DRIVERS_OPTIONS.get(name, name)
        if not option:
            continue
        if option not in known:
            hint = did_you_mean(name, known) or " Remove it, or use psql's option for the same."
            raise WorkbenchError(f"The URL has the option '{name}', which psql does not know.{hint}")
        value = _value(name, written, driver)
        if written_as.setdefault(option, name) != name and options[option] != value:
            raise WorkbenchError(f"The URL's options '{written_as[option]}' and '{name}' disagree. Remove one.")
        options[option] = value
    return options


def _value(name: str, written: str, driver: str) -> str:
    if name == "requiressl":
        return "require" if written.startswith("1") else "prefer"
    return _ssl_mode(written, driver) if name == "ssl" else written


def _ssl_mode(value: str, driver: str) -> str:
    """Return the `sslmode` for a value of `ssl`. To asyncpg, unlike libpq, true means that the server is checked."""
    when_true = "verify-full" if driver == "asyncpg" else "require"
    return {"true": when_true, "false": "disable"}.get(value.lower(), value.replace("_", "-"))


def _hosts(values: list[str], driver: str) -> dict[str, str]:
    """SQLAlchemy repeats the option `host` to name several servers, each with or without its port."""
    addresses = [re.fullmatch(r"([^,:]+):(\d+)", value) or (value, value, "") for value in values]
    hosts = ",".join(address[1] for address in addresses)
    ports = [address[2] for address in addresses]
    if any(ports):
        return {"host": hosts, "port": ",".join(ports)}
    return {"host": hosts} if hosts and driver else {}
