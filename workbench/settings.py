"""Every setting as a typed struct, and the one parser that reads them from TOML tables."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from workbench.errors import WorkbenchError, did_you_mean, reject_unknown_keys

T = TypeVar("T", bound=Struct)

# A description ends the sentence "`key` must be ...".
Text = Annotated[str | None, Meta(description="text in quotes")]
Name = Annotated[Annotated[str, Meta(min_length=1)] | None, Meta(description="a name in quotes")]
Names = Annotated[
    str | Annotated[tuple[str, ...], Meta(min_length=1)] | None, Meta(description="a column's name, or a list of them")
]
Flag = Annotated[bool | None, Meta(description="true or false")]
_Value = str | int | bool
Values = Annotated[
    dict[str, _Value | list[_Value]] | Literal[""] | None,
    Meta(description='columns with their values, as in { type = ["tombstone", "$*"] }'),
]
MetadataPaths = Annotated[
    tuple[Annotated[str, Meta(pattern=r"^[^.]+(\.[^.]+)*$")], ...],
    Meta(description='a list of paths in the metadata, such as ["user.ip"]'),
]


class PointerSettings(Struct, frozen=True):
    """One entry of `heads`, `snapshots` or `checkpoints` under `[layout]`."""

    table: Name = None
    stream_id: Names = None
    sequence: Name = None
    position: Name = None
    state: Name = None
    type: Name = None
    where: Annotated[dict[str, str], Meta(description='columns with their text, as in { source = "bank" }')] = {}


class JoinSettings(Struct, frozen=True):
    """One entry of `joins` under `[layout]`."""

    table: Name = None
    on: Annotated[dict[str, str], Meta(description='its columns with the events\', as in { id = "stream_id" }')] = {}
    where: Annotated[dict[str, _Value], Meta(description="columns with their values")] = {}
    first: Name = None


class LayoutSettings(Struct, frozen=True, omit_defaults=True):
    """`[layout]`. None means that a key is not given, and "" that the table has no such column."""

    table: Name = None
    stream_id: Names = None
    sequence: Text = None
    position: Text = None
    order: Names = None
    type: Text = None
    version: Text = None
    default_version: Annotated[int | str | None, Meta(description="a version")] = None
    data: Text = None
    metadata: Text = None
    recorded_at: Text = None
    event_id: Text = None
    archived: Text = None
    where: Values = None
    exclude: Values = None
    joins: list[JoinSettings] | None = None
    read_only: Flag = None
    heads: list[PointerSettings] | None = None
    snapshots: list[PointerSettings] | None = None
    checkpoints: list[PointerSettings] | None = None
    counter: Text = None
    ignore: Annotated[tuple[str, ...] | None, Meta(description="a list of names")] = None
    suspend: Annotated[tuple[str, ...] | None, Meta(description="a list of triggers and rules")] = None

    @property
    def given(self) -> dict[str, Any]:
        """The keys that are given, with their values."""
        return {key: value for key, value in msgspec.structs.asdict(self).items() if value is not None}


class CsvSettings(Struct, frozen=True):
    """`[csv]`, for logs and oracles."""

    encoding: Text = None
    separator: Annotated[Annotated[str, Meta(max_length=1)] | None, Meta(description="one character")] = None
    decimal: Annotated[Literal[".", ",", ""] | None, Meta(description='"." or ","')] = None
    time_format: Annotated[str | tuple[str, ...] | None, Meta(description="a format, or a list of them")] = None
    text: Annotated[tuple[str, ...], Meta(description="a list of columns")] = ()
    missing: Annotated[tuple[str, ...], Meta(description="a list of texts")] = ("NA", "N/A", "NULL", "NaN", r"\N")


class OracleSettings(Struct, frozen=True):
    """`[oracles.NAME]`."""

    query: Text = None
    store: Text = None  # where the query runs; by default, in the event store's database
    file: Text = None
    snapshots: Flag = None
    tables: Flag = None  # production's own tables of a `SqlProjection`
    checkpoint: Annotated[str | int | None, Meta(description="a position, or a query for one")] = None


class LookupSettings(Struct, frozen=True):
    """`[lookups.NAME]`."""

    query: Text = None
    store: Text = None  # where the query runs; by default, in the event store's database
    file: Text = None
    personal: Annotated[tuple[str, ...], Meta(description="a list of columns")] = ()


class StubSettings(Struct, frozen=True):
    """An entry of `[stubs]` that gives answers."""

    recording: Text = None
    lag: Annotated[float, Meta(ge=0, le=366 * 86_400, description="a number of seconds, from 0 to a year's")] = 0
    from_event: Annotated[
        Annotated[str, Meta(pattern=r"^(data|metadata)(\.[^.]+)+$")] | None,
        Meta(description='a path into data or metadata, such as "metadata.ids"'),
    ] = None


class ExampleSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of `examples` under `[steps.KIND]`."""

    given: Any
    gives: Any


class StepSettings(Struct, frozen=True):
    """`[steps.KIND]`: what is meant in the application's own upcaster from that kind."""

    discards: Annotated[tuple[str, ...], Meta(description="a list of fields")] = ()
    narrows: Annotated[tuple[str, ...], Meta(description="a list of fields")] = ()
    examples: Annotated[
        tuple[ExampleSettings, ...], Meta(description="a list of { given = {...}, gives = {...} }")
    ] = ()
    into: Annotated[tuple[str, ...], Meta(description="a list of types")] = ()  # only for a program
    dropped: Text = None  # why a program may make no event of one


class ProgramSettings(Struct, frozen=True):
    """`[program]`."""

    command: Annotated[tuple[str, ...], Meta(description='a list of words, such as ["node", "app.mjs"]')] = ()
    upcasts: Flag = None
    projections: Annotated[
        dict[str, tuple[str, ...]], Meta(description='names with the types that each takes, as in { carts = ["Paid"] }')
    ] = {}
    timeout: Annotated[float, Meta(gt=0, le=86_400, description="a number of seconds, up to a day's")] = 30


class UnwrittenSettings(Struct, frozen=True):
    """An entry of `[not_yet_written]`. With neither fields nor members, it is the whole type."""

    fields: Annotated[tuple[str, ...], Meta(description='a list of fields, such as ["coupon", "lines[].tax"]')] = ()
    members: Annotated[
        dict[str, Annotated[tuple[str | int | float | bool, ...], Meta(min_length=1)]],
        Meta(description='fields with their new members, as in { channel = ["app"], "payer.kind" = ["firm"] }'),
    ] = {}


class PrivacySettings(Struct, frozen=True):
    """`[privacy]`."""

    metadata: MetadataPaths = ()  # these count as `"x-personal": true`
    keep_metadata: MetadataPaths = ()  # and these as `false`
    forbid: Flag = None


class Settings(Struct, frozen=True, kw_only=True):
    """The keys of workbench.toml. A folder that is None is the default one, which may be missing."""

    store: Text = None
    scratch: Text = None
    keys: Text = None
    schemas: Text = None
    schema_files: Annotated[str | tuple[str, ...] | None, Meta(description="a pattern, or a list of them")] = None
    upcasters: Text = None
    projections: Text = None
    repairs: Text = None
    app: Text = None
    models: Text = None
    writes: Annotated[tuple[str, ...], Meta(description='a list of kinds, such as ["Paid.v1"]')] = ()
    not_yet_written: dict[str, UnwrittenSettings] = {}
    native_code_is_safe: Flag = None
    layout: LayoutSettings = LayoutSettings()
    csv: CsvSettings = CsvSettings()
    program: ProgramSettings = ProgramSettings()
    oracles: dict[str, OracleSettings] = {}
    lookups: dict[str, LookupSettings] = {}
    steps: dict[str, StepSettings] = {}
    stubs: dict[str, StubSettings | Literal["mute"]] = {}
    privacy: PrivacySettings = PrivacySettings()


def parse(table: Any, struct: type[T], where: str | Path, prefix: str = "") -> T:
    """Read a TOML table as a struct. An error names the table, the key, and what the key takes."""
    if not isinstance(table, dict):
        raise WorkbenchError(f"{where} must be a table, with the keys {', '.join(struct.__struct_fields__)}.")
    reject_unknown_keys(table, struct.__struct_fields__, str(where))
    values = {key: _parse_value(key, value, struct.__annotations__[key], where, prefix) for key, value in table.items()}
    return struct(**values)


def _parse_value(key: str, value: Any, wanted: Any, where: str | Path, prefix: str) -> Any:
    """Read one key's value as the type that its struct declares."""
    if hasattr(wanted, "__metadata__"):  # a plain value, with its description
        try:
            return msgspec.convert(value, wanted)
        except msgspec.ValidationError:
            raise WorkbenchError(f"{where}: `{key}` must be {wanted.__metadata__[-1].description}.") from None

    inner = f"{prefix} {key}" if prefix else f"[{key}]"
    if wanted == list[PointerSettings] | None:
        return _entries(value, PointerSettings, inner)
    if wanted == list[JoinSettings] | None:
        return _entries(value, JoinSettings, inner)

    if not isinstance(value, dict):
        raise WorkbenchError(f"{where}: `{key}` must be a table, [{key}].")
    if key in _NAMED_ENTRIES:
        return {name: _NAMED_ENTRIES[key](name, entry) for name, entry in value.items()}
    if key == "program":
        return _program(value)
    return parse(value, wanted, inner, inner)


def _entries(value: Any, struct: type[T], where: str) -> list[T]:
    """Read a list of tables. A single table may stand for the list, and "" for an empty one."""
    if value == "":
        return []
    tables = value if isinstance(value, list) else [value]
    return [parse(table, struct, where) for table in tables]


def _oracle(name: str, value: Any) -> OracleSettings:
    return parse(value, OracleSettings, f"[oracles.{name}]")


def _step(kind: str, value: Any) -> StepSettings:
    return parse(value, StepSettings, f'[steps."{kind}"]')


def _program(value: Any) -> ProgramSettings:
    program = parse(value, ProgramSettings, "[program]")
    if not program.command or not (program.upcasts or program.projections):
        raise WorkbenchError("[program] needs a `command`, and `upcasts = true` or `projections`.")
    return program


def _lookup(name: str, value: Any) -> LookupSettings:
    where = f"[lookups.{name}]"
    lookup = parse(value, LookupSettings, where)
    if bool(lookup.query) == bool(lookup.file) or (lookup.store and lookup.file):
        raise WorkbenchError(f"{where} needs either a `query`, perhaps with its `store`, or a `file`.")
    return lookup


def _unwritten(name: str, value: Any) -> UnwrittenSettings:
    where = f"[not_yet_written] {name}"
    if value is True:
        return UnwrittenSettings()
    if isinstance(value, dict):
        entry = parse(value, UnwrittenSettings, where)
        if entry.fields or entry.members:
            return entry
    raise WorkbenchError(
        f"{where} must be `true` for the whole type, or name `fields` or `members`. "
        "Remove the line if all of the type is written."
    )


def _stub(name: str, value: Any) -> StubSettings | str:
    where = f'[stubs] "{name}"'
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        meant = ":".join(name.rsplit(".", 1))
        hint = f" Did you mean '{meant}'?" if ":" in meant and ":" not in name else ""
        raise WorkbenchError(f'{where}: a name is a module and a function in quotes, such as "bank.mail:send".{hint}')
    if value == "mute":
        return "mute"
    if isinstance(value, dict):
        stub = parse(value, StubSettings, where)
        if value.keys() in ({"recording"}, {"recording", "lag"}, {"from_event"}):
            return stub
    raise WorkbenchError(
        f"{where}: this is no kind of stub.{did_you_mean(str(value), ['mute'])} "
        'Write "mute", { recording = "FILE" } or { from_event = "metadata.KEY" }.'
    )


# The tables whose keys the user chooses, each with the function that reads one entry.
_NAMED_ENTRIES: dict[str, Callable[[str, Any], Any]] = {
    "oracles": _oracle,
    "lookups": _lookup,
    "steps": _step,
    "not_yet_written": _unwritten,
    "stubs": _stub,
}
