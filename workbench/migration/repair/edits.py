"""Giving a repair its events, and checking what it returns. One worker does this, in the log's order."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace

from workbench.events import Event, Kind, Row, family_of
from workbench.findings import Code, Fault, Findings, place_of
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.paths import walk
from workbench.migration.encrypt import encrypt_edited
from workbench.migration.planner import DUPLICATE_KEYS, pack
from workbench.migration.preflight import how_to_ignore
from workbench.migration.repair.upcast_rows import Upcast, content_digest, upcast_groups
from workbench.migration.repeats import STALE_VALUE, Found, Repeats
from workbench.privacy.keyring import Keyring
from workbench.privacy.keys import KeyStore, NewKeys, Owner
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_names, personal_texts
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.examples import ExampleBuilder
from workbench.replay.observer import Change
from workbench.schemas.skeletons import is_name
from workbench.stores.source import EVERYTHING, StoreRef
from workbench.upcasting.executor import Stream
from workbench.upcasting.repairs import Repair

REPAIR_FAILED = Code(
    "repair-failed",
    "A repair raised an exception, or gave something other than valid events.",
    "Return an event, a list of them, or nothing. Change only `data`, `metadata`, `type` and `stream_id`.",
)
SHOWN = 20


class Edit(NamedTuple):
    """A raw row, and the rows that take its place, each in the stream that it names."""

    raw: Row
    packed: list[Row]
    digests: list[bytes]  # of those, as a replay must get them
    open_until: int | None  # see `numbering.py`
    heir: int  # the part that keeps the event's id


class Edits(msgspec.Struct):
    """What a repair makes of a log."""

    edits: list[Edit] = []
    removed: list[Row] = []  # as they are at rest
    counts: Counter[str] = msgspec.field(default_factory=Counter)
    findings: Findings = msgspec.field(default_factory=Findings)
    repeats: Found = {}
    written: set[tuple[str, Any]] = set()  # the types and versions that events get anew
    new_subjects: set[Owner] = set()
    shown: list[tuple[Row, list[list[Any]], list[list[Any]]]] = []  # streams, kinds and payloads, before and after


class Request(NamedTuple):
    """What a worker needs to run a repair. Rows get the columns of `extra`, of which `further` are not mapped."""

    id: str
    store: StoreRef
    extra: tuple[str, ...]
    further: list[str]
    new_keys: NewKeys
    show_values: bool


def find_edits(project: Project, request: Request) -> Edits:
    """In a worker, run a repair over a whole store."""
    repair = project.repair(request.id)
    with request.store.open() as source, project.guarded() as guard:
        reader = Reader(project, source)
        repairer = _Repairer(reader, guard, repair, request)
        events = reader.read(source.partition(EVERYTHING, log_order=True, extra=request.extra))
        for group in upcast_groups(project, guard, events):
            repairer.repair(group)
    return repairer.result()


class _Repairer:
    def __init__(self, reader: Reader, guard: GuardContext, repair: Repair, request: Request) -> None:
        self._project, self._layout, self._guard, self._repair = reader.project, reader.source.layout, guard, repair
        self._families, self._found = set(map(family_of, repair.types)), Edits()
        self._wanted: dict[tuple[str, Any], bool] = {}
        self._examples = ExampleBuilder(reader, request.show_values)
        self._columns = {name: request.extra.index(name) for name in request.further}
        self._repeats = Repeats(None, self._columns, False)
        encrypted = self._project.config.keys and KeyStore(self._project.config).exists()
        self._keyring = Keyring.of(self._project, request.new_keys) if encrypted else None

    def result(self) -> Edits:
        self._found.repeats = self._repeats.result()
        self._found.new_subjects = self._keyring.new_subjects if self._keyring else set()
        return self._found

    def repair(self, group: list[Upcast]) -> None:
        """The parts of a merge are written together, if any of them is."""
        last = group[-1].stored.row
        self._found.counts["events_read"] += len(group)
        try:
            results = [[self._repaired(row, each.before) for row in each.rows or ()] for each in group]
            if all(
                new == [old]
                for each, news in zip(group, results, strict=True)
                for old, new in zip(each.rows or (), news, strict=True)
            ):
                for each in group:
                    self._found.counts["events_unreadable"] += each.rows is None and self._is_wanted(each.stored.row)
                    if not each.stored.fault and each.rows is not None:
                        self._repeats.on_change(Change(each.stored, [each.stored.row], "unchanged"))
                return
            for each, following, news in zip(group, [*group[1:], None], results, strict=True):
                self._note(each, news, following.stored.raw.position if following else None)
        except Fault as fault:
            fault.place = fault.place or self._repair.place
            self._found.findings.add_fault(fault, partial(self._examples.of_fault, fault, last, keyed=True))

    def _is_wanted(self, row: Row) -> bool:
        """An event that no step can take is given at its own version, if its type would have become one of these."""
        chain = self._project.chain
        versions = chain.catalog.versions(row.type)
        later = {
            it.family
            for kind in versions
            if kind.version == row.version
            for step in chain.steps_from(kind)
            for it in step.targets
        }
        return not self._families.isdisjoint({family_of(row.type), *later})

    def _repaired(self, row: Row, before: Stream) -> list[Row]:
        key = row.type, row.version
        if key not in self._wanted:
            self._wanted[key] = self._is_wanted(row)
        if not self._wanted[key]:
            return [row]
        self._found.counts["events_given"] += 1
        decode, name = self._project.decode, f"The repair {self._repair.id}"
        try:
            event = row.as_event(decode(row.data), decode)
            result = self._guard.call(row, self._repair, event)
            events = (
                [event]
                if result is None
                else [result]
                if isinstance(result, Event)
                else self._guard.call(row, list, result)
            )
        except Fault:
            raise
        except Exception as error:
            raise Fault(REPAIR_FAILED, f"{name} raised {type(error).__name__}.", place_of(error)) from error
        if not all(isinstance(it, Event) for it in events):
            raise Fault(REPAIR_FAILED, f"{name} returned something that is not an `Event`.")
        rows = [self._row_of(it, row, it is event) for it in events]
        return rows if rows == [row] else [new for it in rows for new in self._valid(it, row, before)]

    def _row_of(self, event: Event, old: Row, is_given: bool) -> Row:
        """Whatever has the same value keeps its bytes."""
        name, was = f"The repair {self._repair.id}", old.as_event(None)
        for part in ("sequence", "position", "recorded_at"):
            if getattr(event, part) not in (None, getattr(was, part)):
                raise Fault(REPAIR_FAILED, f"{name} changes an event's `{part}`, which it cannot.")
        stream_id = str(event.stream_id) if isinstance(event.stream_id, int | UUID) else event.stream_id
        if not all(isinstance(it, str) and it for it in (stream_id, event.type)):
            raise Fault(REPAIR_FAILED, f"{name} gives an event without a `stream_id` or a `type`.")
        with suppress(TypeError, ValueError, RecursionError):
            event.data = self._project.chain.as_json(event.data)
        if found := codec.first_non_json([event.data, event.metadata]):
            raise Fault(REPAIR_FAILED, f"{name} gives {found[1]}, which cannot be stored as it is.", path=found[0][1:])
        data, metadata = codec.encode(event.data), codec.encode(event.metadata)
        inherits = (event.metadata is None and not is_given) or codec.canonical(metadata) == codec.canonical(
            old.metadata or b"null"
        )
        same_kind = event.type == old.type and event.version == old.version
        current = self._project.chain.current(event.type)
        return replace(
            old,
            stream_id=self._layout.spelled_like(stream_id, old.stream_id),
            type=current.type if current and not same_kind else event.type,
            version=current.version if current and not same_kind else old.version,
            data=old.data if codec.canonical(data) == codec.canonical(old.data) else data,
            metadata=old.metadata if inherits else metadata,
        )

    def _valid(self, row: Row, old: Row, before: Stream) -> list[Row]:
        chain, name = self._project.chain, f"The repair {self._repair.id}"
        if row.type != old.type and (problem := chain.why_not_current(row.type)):
            shown = row.type if row.type in self._examples.redactor.safe_texts else "type"
            raise Fault(REPAIR_FAILED, f"{name} gives a {shown}, {problem}")
        if not chain.catalog.versions(row.type):
            return [row]
        if violation := chain.catalog[Kind(row.type, row.version)].violation(row.data):
            raise Fault(REPAIR_FAILED, f"{name} gives an invalid {row.kind}: {violation.rule}.", path=violation.path)
        stream = before.fork()
        stream.held = ()
        rows = [it for it, _ in self._guard.call(row, stream.push, row)]
        return [row] if stream.held else rows

    def _note(self, each: Upcast, news: list[list[Row]], open_until: int | None) -> None:
        stored, found, olds = each.stored, self._found, each.rows or []
        raw, rows = stored.raw, [row for new in news for row in new]
        if codec.has_duplicate_keys(stored.row.data) and rows:
            raise Fault(DUPLICATE_KEYS, f"A stored {stored.row.kind} holds a key twice.")
        for row in (it for it in rows if it.stream_id != raw.stream_id):
            for name in (it for it in self._repeating_the_stream(row, raw) if not self._layout.passes_over(it)):
                problem = f"`{name}` holds the id of the stream that an event leaves."
                raise Fault(STALE_VALUE, f"{problem} If nothing relies on that, {how_to_ignore(self._layout, name)}")
        if self._keyring and (ids := {it.stream_id for it in rows} - {raw.stream_id}):
            values = [(raw.stream_id, it) for old in olds for it in personal_texts(marks_of(self._project), old)]
            if ids.intersection(personal_names(ids, values)) and not any(personal_names({raw.stream_id}, values)):
                raise Fault(PERSONAL_DATA_UNMARKED, f"The repair {self._repair.id} names a stream by a personal value.")
        self._repeats.on_change(Change(stored, rows, "edited"))
        written = encrypt_edited(self._keyring, [stored.row, *olds], rows) if self._keyring else rows
        packed = [replace(pack(self._layout, it, stored), stream_id=it.stream_id) for it in written]
        likeness = [
            (it.type == old.type, it.data == old.data, it.stream_id == old.stream_id) for it in rows for old in olds[:1]
        ]
        heir = likeness.index(max(likeness)) if likeness else 0
        found.written |= {(it.type, it.version) for it in rows if it.kind != stored.row.kind}
        found.edits.append(Edit(raw, packed, list(map(content_digest, rows)), open_until, heir))
        found.counts.update(
            events_changed=1,
            events_edited=sum(new != [old] for old, new in zip(olds, news, strict=True)),
            events_removed=sum(not new for new in news),
            events_added=sum(max(len(new) - 1, 0) for new in news),
            events_moved=sum(row.stream_id != raw.stream_id for row in rows),
        )
        gone = [old for old, new in zip(olds, news, strict=True) if not new]
        if gone and len(olds) == 1 and not each.before.held:
            found.removed.append(replace(stored.at_rest, version=stored.row.version))
        else:  # what is stored stands for more than that
            found.removed += map(self._keyring.encrypt, gone) if self._keyring else gone
        if olds and len(found.shown) < SHOWN:
            redactor = self._examples.redactor.knowing([stored.row, *olds, *rows], complete=False)
            metadata = len({it.metadata for it in (*olds, *rows)}) > 1  # shown only where it changes

            def shown(row: Row) -> list[Any]:
                more = [redactor.value(codec.decode(row.metadata or b"null"))] if metadata else []
                return [row.stream_id, row.kind, redactor.payload(row), *more]

            before, after = (list(map(shown, side)) for side in (olds, rows))
            found.shown.append((raw, before, after))

    def _repeating_the_stream(self, row: Row, raw: Row) -> Iterator[str]:
        def repeats(value: Any) -> bool:
            return isinstance(value, str) and (
                value == raw.stream_id or (len(raw.stream_id) > 7 and raw.stream_id in value)
            )

        yield from (name for name, at in self._columns.items() if repeats(raw.extra[at]))
        for path, value in walk(codec.decode(row.metadata or b"null")):
            if repeats(value) and re.search("stream|aggregate|originator|entity", str(path[-1:]).lower()):
                yield ".".join(["metadata", *(it if is_name(it) else "*" for it in path if isinstance(it, str))])
