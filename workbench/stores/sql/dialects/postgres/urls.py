"""Reading a PostgreSQL URL."""

import re
from typing import Any
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from workbench.errors import WorkbenchError, did_you_mean, without_passwords

# Options of asyncpg and of SQLAlchemy's drivers: libpq's name for each, or None if it only tunes that driver.
_OTHER_DRIVERS_OPTIONS = {
    "ssl": "sslmode",
    "timeout": "connect_timeout",
    "database": "dbname",
    **dict.fromkeys(("prepared_statement_cache_size", "statement_cache_size", "command_timeout", "prepare_threshold")),
}


def connection_options(location: str) -> dict[str, Any]:
    """Read a URL of libpq's or of SQLAlchemy's. Theirs may hold a password with characters that libpq wants escaped."""
    parts = re.fullmatch(r"(?s)[^/]*//(?:([^:/?]*):(?!\d+[/?,])([^@]*)@)?([^?]*)\??(.*)", location)
    assert parts
    login = "" if parts[1] is None else f"{parts[1]}:{quote(unquote(parts[2]), safe='')}@"
    try:
        options: dict[str, Any] = conninfo_to_dict(f"postgresql://{login}{parts[3]}")
    except psycopg.Error:
        options = {"port": "invalid"}
    if "@" in options.get("host", "")[1:] or not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise WorkbenchError(
            f"{without_passwords(location)} is not a valid URL. Write postgresql://user@host:port/database, "
            "and percent-encode special characters in a password."
        )
    known = [it.keyword.decode() for it in psycopg.pq.Conninfo.get_defaults()]
    hosts = []
    for name, has_value, value in (pair.partition("=") for pair in parts[4].split("&") if pair):
        if not has_value:  # it may be the rest of a password
            raise WorkbenchError("The URL has an option without a value. In a password, write & as %26.")
        # SQLAlchemy writes a space as "+", where libpq takes a "+" as it is.
        value = unquote(value.replace("+", " ") if "+" in location.partition(":")[0] else value)
        if name == "host" and (address := re.fullmatch(r"([^,:]+):(\d+)", value)):
            hosts.append(address.groups())
        elif option := _OTHER_DRIVERS_OPTIONS.get(name, name):
            if option not in known:
                hint = did_you_mean(name, known) or " Remove it, or use psql's option for the same."
                raise WorkbenchError(f"The URL has the option '{name}', which psql does not know.{hint}")
            options[option] = (
                {"true": "require", "false": "disable"}.get(value.lower(), value) if name == "ssl" else value
            )
    if hosts:
        options["host"], options["port"] = map(",".join, zip(*hosts, strict=True))
    return options
