"""Layouts that are data: a file in `descriptions/` for each framework or export, with the keys of `[layout]`."""

import dataclasses
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, Self, cast

import msgspec

from workbench.events import Kind
from workbench.settings import LayoutSettings, parse
from workbench.stores.layout import Join, Layout
from workbench.stores.layout_keys import configured
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database

_NOT_COLUMNS = ("table", "default_version", "read_only", "ignore", "suspend")


class Description(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One form of a framework's table, or of an export's lines."""

    name: str
    layout: dict[str, Any]
    export: bool = False
    signs: tuple[str, ...] = ()  # further columns, or keys, that it is recognized by
    sample: dict[str, str] = {}  # columns or paths, each with a pattern that some row at an end of the table matches
    optional: tuple[str, ...] = ()  # keys of `layout` that are dropped where their column is missing
    refuses: str = ""  # why even a one-to-one migration is refused
    logic: str = ""  # a class in this package, for what `layout` cannot say
    variants: tuple[dict[str, Any], ...] = ()  # each changes the above, and is tried if that does not fit


@cache
def descriptions() -> list[Description]:
    """List the built-in descriptions, each followed by its variants."""
    found = []
    for file in sorted(Path(__file__).with_name("descriptions").glob("*.toml")):
        first = tomllib.loads(file.read_text(encoding="utf-8"))
        for changes in (dict[str, Any](), *first.get("variants", ())):
            layout = first["layout"] | changes.get("layout", {})
            found.append(msgspec.convert(first | changes | {"layout": layout}, Description))
    return found


def logic_of(description: Description, default: type) -> Any:
    """Return the class that a description names, or a default."""
    return resolve_name(f"{__package__}.{description.logic}") if description.logic else default


@dataclass(frozen=True)
class Described(Layout):
    """A framework's table, as its description has it. What holds its numbers is not known, so it is not renumbered."""

    can_move = False
    framework: str = ""
    refusal: str = ""

    @property
    def name(self) -> str:  # type: ignore[override]
        """The framework's name."""
        return self.framework

    def completed(self, db: Database) -> Self:
        """Return the layout with what only this store can say."""
        return self

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if self.read_only and self.refusal:
            return self.refusal
        if renumbers and not self.all_listed:
            return f"{self.name} keeps events' numbers in places that a split, merge or drop would leave wrong."
        return super().why_not_rewritable(renumbers)

    def why_not_written(self, db: Database, kinds: Collection[tuple[str, Any]]) -> str | None:
        """The owner compares versions as text, so 2 must not be written where it writes 2.0."""
        table = db.table(self.table)
        if self.marker or self.type not in db.columns(self.table) or self.version not in db.columns(self.table):
            return None

        stored = sa.select(*(db.as_text(table.c[str(name)]) for name in (self.type, self.version))).distinct()
        spellings: dict[Kind, set[str]] = {}
        for type, text in db.all(stored):
            with suppress(ValueError):
                spellings.setdefault(Kind(type, text), set()).add(text)

        for type, version in kinds:
            texts = spellings.get(Kind(type, version))
            if texts and str(version) not in texts:
                return (
                    f"{self.name} has {type} at version {min(texts)}, and its schema's file says {version}. Rename it."
                )
        return None


class _Match(NamedTuple):
    """A table that a description fits."""

    layout: Layout
    has_usual_name: bool


def recognize_described(db: Database, table: str | None) -> list[Layout]:
    """Return a layout for this table, or for each one, that a description fits. Tables are often renamed."""
    names = [table] if table else db.tables()
    matches = {name: match for name in names if (match := _first_match(db, name))}.values()
    # Beside a table with its usual name, one with the same columns is a backup or an archive.
    usual = {match.layout.name for match in matches if match.has_usual_name}
    return [match.layout for match in matches if match.has_usual_name or match.layout.name not in usual]


def _first_match(db: Database, table: str) -> _Match | None:
    bare_name = db.split_name(table)[1]
    columns = {_plain(name): name for name in db.columns(table)}
    if bare_name.startswith("wb_"):
        return None

    for description in descriptions():
        if description.export:
            continue
        if layout := _fitted(db, description, table, columns):
            usual_name = description.layout.get("table", "")
            return _Match(layout, has_usual_name=_plain(bare_name) == _plain(usual_name))
    return None


def _plain(name: str) -> str:
    return name.lower().replace("_", "")  # as in globalIndex and global_index


class _Speller:
    """Spells a description's names as one table does. Its methods raise KeyError for a column that the table lacks."""

    def __init__(self, description: Description, columns: dict[str, str]) -> None:
        """`columns` has the table's columns by their plain names."""
        self._description = description
        self._columns = columns
        self._joined_tables = {join["table"] for join in description.layout.get("joins", [])}

    def spell(self, value: Any) -> Any:
        """Spell a name, the names in a list, or the keys of a dictionary."""
        if isinstance(value, list):
            return list(map(self.spell, value))
        if isinstance(value, dict):
            return {self.spell(name): item for name, item in value.items()}
        head, dot, rest = value.partition(".")
        if not value or "{" in value or head in self._joined_tables:
            return value
        return self._columns[_plain(head)] + dot + rest

    def settings(self, db: Database, table: str) -> dict[str, Any]:
        """Return the description's keys of `[layout]`, for this table."""
        settings: dict[str, Any] = {"table": table}
        for key, value in self._description.layout.items():
            if key == "joins":
                value = self._joins(db, table, value)
            elif key in self._description.optional and _plain(value) not in self._columns:
                value = ""
            elif key not in _NOT_COLUMNS:
                value = self.spell(value)
            settings.setdefault(key, value)
        return settings

    def _joins(self, db: Database, table: str, joins: list[dict[str, Any]]) -> list[dict[str, Any]]:
        links = [{theirs: self.spell(ours) for theirs, ours in join["on"].items()} for join in joins]
        return [
            join | {"table": db.beside(table, join["table"]), "on": link}
            for join, link in zip(joins, links, strict=True)
        ]


def _fitted(db: Database, description: Description, table: str, columns: dict[str, str]) -> Layout | None:
    """Return the description's layout for a table, or None if its columns, joins or sample do not fit."""
    speller = _Speller(description, columns)
    try:
        speller.spell(list(description.signs))
        settings = speller.settings(db, table)
        patterns = speller.spell(description.sample)
    except KeyError:
        return None

    layout = _layout_of(description, settings)
    if not all(_has_joined_columns(db, layout, join) for join in layout.joins):
        return None
    for name, pattern in patterns.items():
        if not any(re.search(pattern, text) for text in _sample(db, layout, name)):
            return None
    return dataclasses.replace(layout, refusal=description.refuses, read_only=bool(description.refuses)).completed(db)


def _layout_of(description: Description, settings: dict[str, Any]) -> Described:
    blank = dict.fromkeys(("sequence", "position", "version", "metadata", "recorded_at", "heads", "snapshots"))
    base = logic_of(description, Described)(**blank, checkpoints=None, framework=description.name)
    return cast(Described, configured(base, parse(settings, LayoutSettings, description.name).given))


def _has_joined_columns(db: Database, layout: Layout, join: Join) -> bool:
    prefix = f"{db.split_name(join.table)[1]}."
    selected = {name.removeprefix(prefix) for name in layout.columns if name.startswith(prefix)}
    needed = selected | dict(join.on).keys()
    return needed <= db.columns(join.table).keys()


def _sample(db: Database, layout: Layout, name: str) -> Iterator[str]:
    """Yield the texts of a column or a path in the newest rows, and then in the oldest."""
    table = db.table(layout.table)
    column, *path = name.split(".")
    value = db.json_text(table.c[column], *path) if path else db.as_text(table.c[column])
    position = table.c[str(layout.position)]
    for order in (position.desc(), position):
        yield from (text for (text,) in db.all(sa.select(value).order_by(order).limit(500)) if text)
