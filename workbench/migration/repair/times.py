"""Writing the times that a repair sets, as the store writes its own."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

from workbench.events import Row, instant
from workbench.migration.dependants import mentions
from workbench.replay.reader import Reader
from workbench.results.findings import Code, Fault
from workbench.stores.layout import Layout
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.time_forms import ISO_FORMS, Form, form_of, form_of_type, written_exactly

TIME_NOT_WRITABLE = Code(
    "time-not-writable",
    "A repair sets `recorded_at`, and the store keeps no time, or relies on it to order, find or place its rows.",
    "Have the repair put the true time into the payload or the metadata, and read it from there.",
)
TIME_DOES_NOT_FIT = Code(
    "time-does-not-fit",
    "A repair sets a time that has no zone, or that the store would give back as another.",
    "Set a `datetime` with a `tzinfo`, and no finer than the store's times, as with `.replace(microsecond=0)`.",
)
OLD_TIME = "the time that the repair changes"
_EXAMPLES = 200  # from each end of the log


class TimeWriter:
    """Spells times for one store, and puts them into its rows."""

    def __init__(self, reader: Reader, name: str) -> None:
        """`name` begins a sentence about the repair."""
        self._reader = reader
        self._store = reader.source
        self._layout = reader.source.layout
        self._name = name

    def spelled(self, moment: object, old: Any) -> Any:
        """Return a time as it is to be stored in place of an old one. Raises `Fault` if it cannot be."""
        if not isinstance(moment, datetime):
            raise Fault(TIME_DOES_NOT_FIT, f"{self._name} sets `recorded_at` to something that is not a `datetime`.")
        if moment.utcoffset() is None:
            raise Fault(TIME_DOES_NOT_FIT, f"{self._name} sets a time without a zone.")
        if self._obstacle:
            raise Fault(TIME_NOT_WRITABLE, f"{self._name} sets a time, and {self._obstacle}.")
        is_blob = isinstance(old, bytes) and form_of(old) is not None
        for form in self._forms(old):
            written = written_exactly(moment, form)
            if written is not None:
                return written.encode() if is_blob and isinstance(written, str) else written
        problem = f"is finer than the times in {self._layout.table}, or out of their range"
        raise Fault(TIME_DOES_NOT_FIT, f"{self._name} sets a time that {problem}.")

    def put_into(self, raw: Row, time: Any) -> Row:
        """Return a raw row with a spelled time. The reader judges whether that has worked."""
        try:
            new = self._layout.with_time(raw, time)
        except TypeError:  # its path leads through a value that is not an object
            new = raw
        if self._reader.at_rest(new).recorded_at != time:
            message = f"{self._name} sets `recorded_at`, but this event's JSON has no object at that path of [layout]."
            raise Fault(TIME_NOT_WRITABLE, message)
        return new

    @cached_property
    def _obstacle(self) -> str | None:
        return _why_not_writable(self._store)

    def _forms(self, old: Any) -> Iterator[Form]:
        """The row's own form comes first. Other rows may show that the store's writers use more digits too."""
        if self._native_form:
            yield self._native_form
            return
        own = form_of(old)
        if own:
            yield own
        yield from self._usual_forms
        if not own and not self._usual_forms:
            yield from self._forms_without_example()

    @cached_property
    def _type(self) -> str:
        name = self._layout.recorded_at
        return self._store.columns[name].type.lower() if name else "text"

    @cached_property
    def _native_form(self) -> Form | None:
        return form_of_type(self._type) if self._store.db.typed_columns else None

    @cached_property
    def _usual_forms(self) -> list[Form]:
        forms = (form_of(self._reader.at_rest(raw).recorded_at) for raw in _rows_at_both_ends(self._store))
        return list(dict.fromkeys(filter(None, forms)))

    def _forms_without_example(self) -> tuple[Form, ...]:
        if re.search("int|real|floa|doub|numeric|decimal", self._type):
            problem = f"no row shows in which unit {self._layout.table}.{self._layout.recorded_at} counts"
            raise Fault(TIME_NOT_WRITABLE, f"{self._name} sets a time, and {problem}.")
        return ISO_FORMS


def _why_not_writable(store: Source) -> str | None:
    layout = store.layout
    name = layout.recorded_at
    if not layout.keeps_time:
        return f"{layout.table} keeps none. If a column has it, name that as `recorded_at` under [layout]"
    if name is None:
        return _why_not_writable_in_json(layout)
    if layout.is_derived(name):
        return f"`{name}` lies neither in a column of its own nor in that of the payload or the metadata"
    if store.columns[name].generated:
        return f"the database computes {layout.table}.{name}"
    if name in (*layout.order, layout.position, layout.sequence):
        return f"{layout.table}.{name} orders the events, so they could change places"
    if mentions(store.db.relation(layout.table).partition_key, [name]):
        return f"{layout.table} is partitioned by {name}"
    joined_on = [ours for join in layout.joins for _, ours in join.on]
    if name in (*store.key, *layout.stream_id, layout.archived, *dict(layout.where + layout.exclude), *joined_on):
        return f"the rows of {layout.table} are found by {name}"
    return None


def _why_not_writable_in_json(layout: Layout) -> str | None:
    """The time lies in the payload or the metadata, and [layout] may use that path for something else too."""
    place = layout.envelope and layout.envelope.place_of("recorded_at")
    for derived in layout.derived:
        if place and derived.path == place.path:
            return f"[layout] orders or selects the events by `{derived.name}`"
    return None


def _rows_at_both_ends(store: Source) -> Iterator[Row]:
    """The latest come first, since the application writes so today."""
    query = sa.select(*store.row_fields(store.table)).limit(_EXAMPLES)
    if store.layout.recorded_at:
        query = query.where(store.table.c[store.layout.recorded_at].is_not(None))
    key = [store.column(store.table, name) for name in store.key]
    for order in ([part.desc() for part in key], key):
        yield from (Row(*values) for values in store.db.all(query.order_by(*order)))


def repeating_the_time(old: Any, new: Any, columns: dict[str, Any]) -> Iterator[str]:
    """Yield the further columns that hold a row's old time, or its day, and would not hold the new."""
    before = _readable(old)
    after = _readable(new)
    if before is None or after is None or before == after:
        return
    for name, value in columns.items():
        is_old_day = value == before.date().isoformat() and before.date() != after.date()
        if is_old_day or _readable(value) == before:
            yield name


def _readable(stored: Any) -> datetime | None:
    try:
        return instant(stored)
    except ValueError:
        return None
