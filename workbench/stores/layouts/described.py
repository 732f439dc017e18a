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
from typing import Any, Self

import msgspec

from workbench.events import Kind
from workbench.settings import LayoutSettings, parse
from workbench.stores.layout import Layout
from workbench.stores.mapping import configured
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
        stored = sa.select(*(db.as_text(table.c[str(it)]) for it in (self.type, self.version))).distinct()
        spellings: dict[Kind, set[str]] = {}
        for type, text in db.all(stored):
            with suppress(ValueError):
                spellings.setdefault(Kind(type, text), set()).add(text)
        for type, version in kinds:
            if (texts := spellings.get(Kind(type, version))) and str(version) not in texts:
                return (
                    f"{self.name} has {type} at version {min(texts)}, and its schema's file says {version}. Rename it."
                )
        return None


def recognize_described(db: Database, table: str | None) -> list[Layout]:
    """Return a layout for this table, or for each one, that a description fits. Tables are often renamed."""
    found: dict[str, tuple[bool, Layout]] = {}
    for name in [table] if table else db.tables():
        bare, columns = db.split_name(name)[1], _by_plain_name(db, name)
        for description in () if bare.startswith("wb_") else descriptions():
            if not description.export and (layout := _fitted(db, description, name, columns)):
                found[name] = _plain(bare) == _plain(description.layout.get("table", "")), layout
                break
    # Beside a table with its usual name, one with the same columns is a backup or an archive.
    usual = {layout.name for is_usual, layout in found.values() if is_usual}
    return [layout for is_usual, layout in found.values() if is_usual or layout.name not in usual]


def _plain(name: str) -> str:
    return name.lower().replace("_", "")  # as in globalIndex and global_index


def _by_plain_name(db: Database, table: str) -> dict[str, str]:
    return {_plain(name): name for name in db.columns(table)}


def _fitted(db: Database, description: Description, table: str, columns: dict[str, str]) -> Layout | None:
    joins = description.layout.get("joins", [])
    joined = {it["table"] for it in joins}

    def spelt(value: Any) -> Any:
        """Raises KeyError for a column that the table lacks."""
        if isinstance(value, list):
            return list(map(spelt, value))
        if isinstance(value, dict):
            return {spelt(name): it for name, it in value.items()}
        head, dot, rest = value.partition(".")
        return value if not value or "{" in value or head in joined else columns[_plain(head)] + dot + rest

    settings: dict[str, Any] = {"table": table}
    try:
        spelt(list(description.signs))
        for key, value in description.layout.items():
            if key == "joins":
                on = [{theirs: spelt(ours) for theirs, ours in it["on"].items()} for it in joins]
                value = [
                    it | {"table": db.beside(table, it["table"]), "on": by} for it, by in zip(joins, on, strict=True)
                ]
            elif key in description.optional and _plain(value) not in columns:
                value = ""
            elif key not in _NOT_COLUMNS:
                value = spelt(value)
            settings.setdefault(key, value)
        patterns = spelt(description.sample)
    except KeyError:
        return None
    blank = dict.fromkeys(("sequence", "position", "version", "metadata", "recorded_at", "heads", "snapshots"))
    base = logic_of(description, Described)(**blank, checkpoints=None, framework=description.name)
    layout: Described = configured(base, parse(settings, LayoutSettings, description.name).given)  # type: ignore[assignment]
    for join in layout.joins:
        prefix = f"{db.split_name(join.table)[1]}."
        needed = {it.removeprefix(prefix) for it in layout.columns if it.startswith(prefix)} | dict(join.on).keys()
        if not needed <= db.columns(join.table).keys():
            return None
    if not all(any(re.search(it, text) for text in _sample(db, layout, name)) for name, it in patterns.items()):
        return None
    return dataclasses.replace(layout, refusal=description.refuses, read_only=bool(description.refuses)).completed(db)


def _sample(db: Database, layout: Layout, name: str) -> Iterator[str]:
    table, (column, *path) = db.table(layout.table), name.split(".")
    value = db.json_text(table.c[column], *path) if path else db.as_text(table.c[column])
    position = table.c[str(layout.position)]
    for order in (position.desc(), position):
        yield from (text for (text,) in db.all(sa.select(value).order_by(order).limit(500)) if text)
