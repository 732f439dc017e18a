"""The options of all commands. Each means the same wherever it is used."""

from pathlib import Path
from typing import Any

from click import BadParameter, Choice, FloatRange, IntRange, Option
from click import Path as PathType

from workbench.json_values import codec
from workbench.reports import FORMATS


def flag(name: str, help: str) -> Option:
    """Define an option without a value."""
    return Option([name], is_flag=True, help=help)


def ignored(name: str) -> Option:
    """Define a flag that a command takes only so that a script can pass it to every command."""
    return Option([name], is_flag=True, hidden=True, expose_value=False)


def _value(names: str, metavar: str, help: str, **more: Any) -> Option:
    return Option(names.split(), metavar=metavar, help=help, **more)


def _file(names: str, help: str) -> Option:
    return Option(names.split(), type=PathType(dir_okay=False, path_type=Path), help=help)


def _storable(text: str) -> str:
    """A terminal in another encoding hands over bytes that no database or JSON file takes."""
    if codec.first_non_json(text):
        raise BadParameter("It is not valid UTF-8.")
    return text


_POSITIVE, _SECONDS, _PERCENT = IntRange(min=1), FloatRange(min=0), FloatRange(0, 100, min_open=True)

format = Option(["--format"], type=Choice(FORMATS), default="text", envvar="WB_FORMAT", help="Default: text.")
output = _file("--output", "Write the report to this file.")
verbose = flag("--verbose", "Also show the tables of details.")
project = _value(
    "--project folder_of_project",
    "FOLDER",
    "The project's folder. Default: the current one, or one above it.",
    type=PathType(exists=True, file_okay=False, path_type=Path),
    envvar="WB_PROJECT",
)
store = _value("--store", "URL", "A database URL, or a path to SQLite, .jsonl or .jsonl.gz.")
table = _value("--table", "NAME", "The event table, where a database has several.")
app = _value("--app", "MODULE:NAME", "An eventsourcing application or a Protean domain.")
models = _value("--models", "MODULE", "Your pydantic models, msgspec structs or dataclasses.")
show_values = flag("--show-values", "Show free text from events. Personal fields stay hidden.")
yes = flag("--yes", "Do not ask first.")

check_base = _value("--base", "REF", "The deployed release: a git ref, or the folder of another checkout.")
locked = flag("--locked", "Fail on a schema or a step that is not locked.")
no_store = flag("--no-store", "Leave the store out.")
examples = _value("--examples", "N", "Random inputs for each step. Default: 25.", type=IntRange(min=0))
seed = _value("--seed", "N", "Try other random inputs. Default: 0.", type=int)
lineage = flag("--lineage", "Show the lineage of locked steps too.")
retire = _value("--retire", "KIND", "Let this old version go, or all `unused` ones. Repeatable.", multiple=True)
widen = _value("--widen", "KIND", "Take a change to this kind that keeps its events valid. Repeatable.", multiple=True)
head = _value("--head", "REVISION", "The head to follow, where the history has several.", default="head")

stream = _value("--stream streams", "ID", "Only this stream. Repeatable.", multiple=True)
until = _value("--until", "TIME", "Only the log up to this day, time or position.")
sample = _value("--sample percent", "PERCENT", "Only this share of the streams, the same each time.", type=_PERCENT)
workers = _value(
    "--workers",
    "N",
    "Processes to split the streams over. Default: as many as pay off.",
    type=_POSITIVE,
    envvar="WB_WORKERS",
)
scheduler = _value("--scheduler", "ADDRESS", "Run on this Dask cluster.", envvar="WB_SCHEDULER")
against = _file("--against", "Use these states as the oracle: JSON Lines, or CSV with `key`.")
states = _file("--states", "Write every final state to this file, as JSON Lines.")
repeat = _value("--repeat", "N", "Time each route N times, instead of five.", type=_POSITIVE)
base = _value("--base", "REF", "A git ref, or the folder of another checkout.", required=True)
witness_base = _value("--base", "REF", "Also require the same states as this git ref, or folder, gives.")
changes = _file("--changes", "Write every changed key and field to this file, as CSV.")
required_reason = _value("--reason", "TEXT", "Why these are all right, for reviewers.", type=_storable, required=True)

dry_run = flag("--dry-run", "Rehearse on a copy, and write nothing to the store.")
encrypt = flag("--encrypt", "Also encrypt every personal field, with a key per subject.")
only = _value("--only", "TYPE", "Only this type, or up to this kind. Repeatable.", multiple=True)
keep_changes = flag("--keep-changes", "Leave rows that were changed or deleted since the migration as they are.")
offline = flag("--offline", "Your word that writers and followers are stopped.")
reason = _value("--reason", "TEXT", "Why, for `wb history`.", type=_storable)
map_file = _file("--map map_file", "Write the old and new numbers to this JSON Lines file.")
lock_timeout = _value(
    "--lock-timeout",
    "SECONDS",
    "How long to wait for a lock, or for a writer's open transaction. Default: 5.",
    type=_SECONDS,
)
batches = [
    _value("--batch-size", "N", "Rows per transaction. Default: 1000.", type=_POSITIVE),
    _value("--throttle", "SECONDS", "Rest after each batch.", type=_SECONDS),
    lock_timeout,
]
export = _file("--export", "Write each event before and after a migration to this JSON Lines file.")
migration = _value("--migration number", "N", "The migration to export. Default: the latest.", type=int)
overwrite = flag("--overwrite", "Also erase marked values that are not encrypted, in place and for good.")
purpose = _value("--purpose", "NAME", "Forget only what is marked with this purpose.")
excepted = _value(
    "--except excepted",
    "PLACE",
    "This place may keep their values: TYPE.FIELD, a column or `stream_id`, with @POSITION for one event or "
    "@stream=ID for one stream. Repeatable.",
    multiple=True,
)
down = _value(
    "--down", "KIND", "Take later versions back to this kind, by their steps' `down`. Repeatable.", multiple=True
)
archive = _file("--archive", "Write the removed events to this new JSON Lines file.")
readers_deployed = flag("--readers-deployed", "Your word that all running code reads the new versions.")
upcast = flag("--upcast", "Write every event at its current version.")
anonymize = flag("--anonymize", "Replace personal and unmarked text, and move times. Keyed by WB_ANONYMIZE_SECRET.")
stream_ids = flag("--stream-ids", "With --anonymize: replace stream ids too.")
