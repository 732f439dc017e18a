"""What the preflight refuses, and the lines of [layout] with which a user answers it."""

import json
from collections.abc import Iterable, Sequence

from workbench.results.findings import Code, Fault
from workbench.stores.layout import Layout

NEEDS_OFFLINE = Code(
    "needs-offline",
    "Splits, merges and drops renumber events, which a running writer or follower would not notice.",
    "Stop writers and followers and pass `--offline`, or migrate the other types with `--only`.",
)
LAYOUT_NOT_REWRITABLE = Code(
    "layout-not-rewritable",
    "The framework that owns the store relies on data that a rewrite would leave inconsistent.",
    "Go on upcasting on the fly, which needs no rewrite. To repair or erase values, use the framework's own tools.",
)
NOT_A_TABLE = Code(
    "not-a-table",
    "The events are behind a view or in a special table, so a rewrite might not complete, or could not be undone.",
    "Set `table` under [layout] to a plain table with transactions, or go on upcasting on the fly.",
)
STORE_IS_READ_ONLY = Code(
    "store-is-read-only",
    "The server or the database takes no writes, as on a replica, so the real run would fail.",
    "Name the primary server as the store, or let it take writes again. `wb verify` works on a replica.",
)
NO_POSITION = Code(
    "no-position",
    "Splits, merges and drops renumber events, and this table has no integer position to renumber.",
    "Migrate the other types with `--only`, and go on upcasting these on the fly.",
)
UNKNOWN_COUNTER = Code(
    "unknown-counter",
    "A split takes new positions, and the application's database sequence may hand out the same positions later.",
    "Name that sequence as `counter` under [layout], and the migration advances it.",
)
UNLISTED_DEPENDANTS = Code(
    "unlisted-dependants",
    "A column may hold this log's sequences or positions, and [layout] does not say whether it does.",
    "If a whole column holds the last number that a follower has seen, list it under `heads`, `snapshots` or "
    "`checkpoints` in [layout], and it moves with the events. List any other column under `ignore`, "
    "and update it yourself from the file that `--map FILE` writes.",
)
TRIGGER_IN_THE_WAY = Code(
    "trigger-in-the-way",
    "A trigger or rule forbids, or would react to, the statements of a rewrite.",
    "Under [layout], `suspend` switches it off for the rewrite's own statements, and `ignore` lets it fire.",
)
FOREIGN_KEY_IN_THE_WAY = Code(
    "foreign-key-in-the-way",
    "A foreign key points at an event that would be removed, or at a value that would change.",
    "Delete the rows that point at removed events, or have them point at an earlier one. If the key is to a number "
    "that changes, list its table under `checkpoints` or `snapshots` in [layout], or drop the key.",
)
PUBLICATION_IN_THE_WAY = Code(
    "publication-in-the-way",
    "A publication would make the server refuse the rewrite, or would stop or corrupt a logical replica.",
    "Publish the tables by name, with all statements, and without a row filter or a column list. Give each table a "
    "primary key that is not DEFERRABLE, and REPLICA IDENTITY DEFAULT.",
)
OWN_TABLES_BARRED = Code(
    "own-tables-barred",
    "The server does not let `wb` create or drop its tables: those for the originals, or those that a rollback uses.",
    "Grant the right that the server names. If an event trigger objects, have it pass tables whose names begin with "
    "`wb_`, temporary ones too, or disable it for the run.",
)
TOO_FEW_CONNECTIONS = Code(
    "too-few-connections",
    "The server does not take as many connections at once as the real run needs.",
    "Raise the role's or the server's limit, close other connections, or pass a lower `--workers`.",
)


class Obstacle(Fault):
    """A refusal that a declaration can answer. `condition` begins the sentence that offers it, as in "If it may"."""

    def __init__(self, code: Code, message: str, condition: str, key: str, names: Sequence[str]) -> None:
        super().__init__(code, message)
        self.condition = condition
        self.key = key  # of [layout]
        self.names = names


class NeedsSql(Fault):
    """A refusal that is answered in the database. The statements are parted by `//`, since they hold semicolons."""

    def __init__(self, code: Code, message: str, sql: str) -> None:
        super().__init__(code, message)
        self.sql = sql


def lines_to_paste(layout: Layout, obstacles: Iterable[Obstacle]) -> list[str]:
    """Return the lines that answer all of these obstacles. Each takes the place of the user's line with that key."""
    values: dict[str, list[str]] = {}
    for obstacle in obstacles:
        declared = {"ignore": layout.ignore, "suspend": layout.suspend}.get(obstacle.key, ())
        values.setdefault(obstacle.key, list(declared)).extend(obstacle.names)
    return [_line(key, names) for key, names in values.items()]


def how_to_ignore(layout: Layout, name: str) -> str:
    """Return the end of a sentence with the line that tells the preflight to pass over something."""
    return f"put `{_line('ignore', [*layout.ignore, name])}` under [layout]."


def _line(key: str, names: list[str]) -> str:
    value = names[0] if key == "counter" else list(dict.fromkeys(names))
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"
