"""Giving a repair its events, and checking what it returns. One worker does this, once, in the log's order."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace

from workbench.events import Event, Kind, Row, family_of
from workbench.findings import Code, Fault, Findings, place_of
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.migration.encrypt import encrypt_edited, require_marked
from workbench.migration.families import families_of
from workbench.migration.plan import PlanFacts
from workbench.migration.planner import pack, require_single_keys
from workbench.migration.repair.edit_file import Edit, EditFile, key_of
from workbench.migration.repair.upcast_rows import LenientUpcaster, Upcast, content_digest
from workbench.privacy.keyring import Keyring
from workbench.privacy.keys import KeyStore, NewKeys
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_names, personal_texts
from workbench.project import Project
from workbench.reader import Reader, StoredEvent
from workbench.replay.examples import ExampleBuilder
from workbench.shown import Shown
from workbench.stores.source import Partition, StoreRef
from workbench.upcasting.downcasting import Downcaster
from workbench.upcasting.executor import Stream

REPAIR_FAILED = Code(
    "repair-failed",
    "A repair raised an exception, or gave something other than valid events.",
    "Return an event, a list of them, or nothing. Change only `data`, `metadata`, `type` and `stream_id`.",
)
SHOWN = 20


class ShownEvent(NamedTuple):
    """An event for the review, fit to be shown."""

    stream_id: str
    kind: str
    values: list[Shown]  # its payload, and its metadata if that changes


class Edits(msgspec.Struct):
    """What a repair makes of a log. The edits themselves are in a file."""

    counts: Counter[str] = msgspec.field(default_factory=Counter)
    findings: Findings = msgspec.field(default_factory=Findings)
    facts: PlanFacts = msgspec.field(default_factory=PlanFacts)
    personal: set[tuple[str, str]] = set()  # the values that it takes out or puts in, each after its stream
    shown: list[tuple[Row, list[ShownEvent], list[ShownEvent]]] = []  # the first raw rows, each before and after


class Request(NamedTuple):
    """What a worker needs to run a repair."""

    id: str
    store: StoreRef
    log: Partition  # in the log's order, with the key's columns as `extra`
    file: str
    already_repaired: frozenset[str]  # the keys of rows that it is not given
    new_keys: NewKeys
    show_values: bool


def find_edits(project: Project, request: Request) -> Edits:
    """In a worker: run a repair over a store."""
    project.repair(request.id)  # which imports it, before the guard is entered
    with request.store.open() as source, EditFile(request.file) as file, project.guarded() as guard:
        file.create()
        reader = Reader(project, source)
        edits = _Repairer(reader, guard, request, file).run(reader.read(request.log))
        file.finish()
    return edits


class _Repairer:
    def __init__(self, reader: Reader, guard: GuardContext, request: Request, file: EditFile) -> None:
        project = self._project = reader.project
        self._layout = reader.source.layout
        self._guard = guard
        self._request = request
        self._file = file
        self._repair = project.repair(request.id)
        self._name = f"The repair {request.id}"
        self._found = Edits()
        self._examples = ExampleBuilder(reader, request.show_values)
        self._upcaster = LenientUpcaster(project, guard)
        self._downcaster = Downcaster(project.chain, project.config.writes)
        is_encrypted = project.config.keys and KeyStore(project.config).exists()
        self._keyring = Keyring.of(project, request.new_keys) if is_encrypted else None
        self._is_wanted = cache(self._wants)
        self._is_simple = cache(self._needs_no_step)

    def run(self, events: Iterable[StoredEvent]) -> Edits:
        """Give the repair each event of its types."""
        remembering = self._upcaster.remembering
        can_hurry = not self._request.already_repaired
        stream = Stream(self._upcaster.strict)
        given = 0
        read = 0
        for stored in events:
            read += 1
            row = stored.row
            # Nearly every event is current and stays as it is, so that case gets as little work as it can.
            is_plain = can_hurry and not (stored.fault or stored.fitting) and row.stream_id not in remembering
            if is_plain and self._is_simple(row.type, row.version) and (event := self._readable(row)):
                given += 1
                self._repair_current(stored, event, stream)
            else:
                for group in self._upcaster.push(stored):
                    self._repair_group(group)
        for group in self._upcaster.finish():
            self._repair_group(group)

        self._found.counts.update(events_given=given, events_read=read)
        if self._keyring:
            self._found.facts.new_subjects = self._keyring.new_subjects
        return self._found

    def _wants(self, type: str, version: Any) -> bool:
        """An event that no step can take is given at its own version, if its type would have become one of these."""
        kinds = [kind for kind in self._project.catalog.versions(type) if kind.version == version]
        families = families_of(self._project, kinds[0]) if kinds else {family_of(type)}
        return not families.isdisjoint(map(family_of, self._repair.types))

    def _needs_no_step(self, type: str, version: Any) -> bool:
        with suppress(Fault):  # no schema has this version
            node = self._upcaster.strict.node(type, version)
            return node.step is None and not node.needed and self._wants(type, version)
        return False

    def _readable(self, row: Row) -> Event | None:
        decode = self._project.decode
        try:
            return row.as_event(decode(row.data), decode)
        except (ValueError, RecursionError):
            return None

    def _repair_current(self, stored: StoredEvent, event: Event, stream: Stream) -> None:
        row = stored.row
        try:
            was = _fingerprint(event)
            result = self._call(row, event)
            if (result is None or result is event) and _fingerprint(event) == was:
                return
            rows = self._rows_from(result, event, row, stream)
            if rows != [row]:
                self._note(Upcast(stored, [row], stream), [rows], None)
        except Fault as fault:
            self._report(fault, row)

    def _repair_group(self, group: list[Upcast]) -> None:
        """The parts of a merge are written together, if any of them is."""
        counts = self._found.counts
        if any(self._key_of(each.stored.raw) in self._request.already_repaired for each in group):
            counts["events_already_repaired"] += len(group)
            return
        try:
            results = [[self._repaired(row, each.before) for row in each.rows or ()] for each in group]
            if results == [[[row] for row in each.rows or ()] for each in group]:
                unreadable = [each.stored.row for each in group if each.rows is None]
                counts["events_unreadable"] += sum(self._is_wanted(row.type, row.version) for row in unreadable)
                return
            following = [each.stored.raw.position for each in group[1:]]
            for each, result, open_until in zip(group, results, [*following, None], strict=True):
                self._note(each, result, open_until)
        except Fault as fault:
            self._report(fault, group[-1].stored.row)

    def _key_of(self, raw: Row) -> str:
        return key_of(raw, len(raw.extra))

    def _report(self, fault: Fault, row: Row) -> None:
        fault.place = fault.place or self._repair.place
        self._found.findings.add_fault(fault, partial(self._examples.of_fault, fault, row, keyed=True))

    def _repaired(self, row: Row, before: Stream) -> list[Row]:
        if not self._is_wanted(row.type, row.version):
            return [row]
        event = self._readable(row)
        if event is None:
            self._found.counts["events_unreadable"] += 1
            return [row]
        self._found.counts["events_given"] += 1
        return self._rows_from(self._call(row, event), event, row, before)

    def _call(self, row: Row, event: Event) -> Any:
        """Return nothing, an event or a list. A generator's body is the repair's code too."""
        try:
            result = self._guard.call(row, self._repair.function, event)
            return result if result is None or isinstance(result, Event) else self._guard.call(row, list, result)
        except Fault:
            raise
        except Exception as error:
            raise Fault(REPAIR_FAILED, f"{self._name} raised {type(error).__name__}.", place_of(error)) from error

    def _rows_from(self, result: Any, given: Event, old: Row, before: Stream) -> list[Row]:
        events = result if isinstance(result, list) else [result or given]
        if not all(isinstance(event, Event) for event in events):
            raise Fault(REPAIR_FAILED, f"{self._name} returned something that is not an `Event`.")
        rows = [self._row_of(event, old, event is given) for event in events]
        return rows if rows == [old] else [valid for row in rows for valid in self._valid(row, old, before)]

    def _row_of(self, event: Event, old: Row, is_given: bool) -> Row:
        """Whatever has the same value keeps its bytes."""
        self._require_same_envelope(event, old)
        stream_id = str(event.stream_id) if isinstance(event.stream_id, int | UUID) else event.stream_id
        if not all(isinstance(name, str) and name for name in (stream_id, event.type)):
            raise Fault(REPAIR_FAILED, f"{self._name} gives an event without a `stream_id` or a `type`.")
        with suppress(TypeError, ValueError, RecursionError):
            event.data = self._project.chain.as_json(event.data)
        if found := codec.first_non_json([event.data, event.metadata]):
            path, what = found
            raise Fault(REPAIR_FAILED, f"{self._name} gives {what}, which cannot be stored as it is.", path=path[1:])

        row = replace(old, stream_id=self._layout.spelled_like(stream_id, old.stream_id), type=event.type)
        current = self._project.chain.current(event.type)
        if current and (event.type, event.version) != (old.type, old.version):
            row = replace(row, type=current.type, version=current.version)
        data = codec.encode(event.data)
        if codec.canonical(data) != codec.canonical(old.data):
            row = replace(row, data=data)
        metadata = codec.encode(event.metadata)
        inherits = event.metadata is None and not is_given
        if not inherits and codec.canonical(metadata) != codec.canonical(old.metadata or b"null"):
            row = replace(row, metadata=metadata)
        return row

    def _require_same_envelope(self, event: Event, old: Row) -> None:
        was = old.as_event(None)
        for part in ("sequence", "position", "recorded_at"):
            if getattr(event, part) not in (None, getattr(was, part)):
                raise Fault(REPAIR_FAILED, f"{self._name} changes an event's `{part}`, which it cannot.")

    def _valid(self, row: Row, old: Row, before: Stream) -> list[Row]:
        """Return a row at its current version. Raises `Fault` unless it is valid."""
        chain = self._project.chain
        if row.type != old.type and (problem := chain.why_not_current(row.type)):
            shown = row.type if row.type in self._examples.redactor.own_texts else "type"
            raise Fault(REPAIR_FAILED, f"{self._name} gives a {shown}, {problem}")
        if not chain.catalog.versions(row.type):
            return [row]
        if violation := chain.catalog[Kind(row.type, row.version)].violation(row.data):
            message = f"{self._name} gives an invalid {row.kind}: {violation.rule}."
            raise Fault(REPAIR_FAILED, message, path=violation.path)
        stream = before.fork()
        stream.held = ()
        rows = [current for current, _ in self._guard.call(row, stream.push, row)]
        return [row] if stream.held else rows

    def _note(self, each: Upcast, results: list[list[Row]], open_until: int | None) -> None:
        """Keep what a stored row becomes. `results` has the rows for each of those that it stands for."""
        stored = each.stored
        raw = stored.raw
        given = each.rows or []
        rows = [row for result in results for row in result]
        if rows:
            require_single_keys(stored.row, rows)
        self._require_impersonal_names(raw, given, rows)

        # A release that is still running may not read the current version yet.
        written = [self._guard.call(row, self._downcaster.down, row, each.before) for row in rows]
        for new in written:
            self._found.facts.too_early.update(map(str, self._project.promise.broken_by(new)))
        if self._keyring:
            written = encrypt_edited(self._keyring, [stored.row, *given], written)
        else:
            require_marked(marks_of(self._project), [stored.row, *given], written)
        packed = [replace(pack(self._layout, row, stored), stream_id=row.stream_id) for row in written]
        edit = Edit(raw, packed, list(map(content_digest, rows)), open_until, _heir(given, rows))
        self._file.add(self._key_of(raw), edit)

        self._found.facts.rewritten.add((stored.row.type, stored.row.version))
        self._found.facts.written |= {(row.type, row.version) for row in written if row.kind != stored.row.kind}
        self._found.counts.update(
            events_changed=1,
            events_edited=sum(result != [old] for old, result in zip(given, results, strict=True)),
            events_removed=sum(not result for result in results),
            events_added=sum(max(len(result) - 1, 0) for result in results),
            events_moved=sum(row.stream_id != raw.stream_id for row in rows),
        )
        self._note_personal_values(raw.stream_id, [stored.row, *given], rows)
        self._keep_removed(each, [old for old, result in zip(given, results, strict=True) if not result])
        if given and len(self._found.shown) < SHOWN:
            self._show(stored, given, rows)

    def _require_impersonal_names(self, raw: Row, given: list[Row], rows: list[Row]) -> None:
        other_streams = {row.stream_id for row in rows} - {raw.stream_id}
        if not other_streams:
            return
        values = [(raw.stream_id, text) for old in given for text in personal_texts(marks_of(self._project), old)]
        was_personal = any(personal_names({raw.stream_id}, values))
        if not was_personal and other_streams.intersection(personal_names(other_streams, values)):
            raise Fault(PERSONAL_DATA_UNMARKED, f"{self._name} names a stream by a personal value.")

    def _note_personal_values(self, stream_id: str, old: list[Row], new: list[Row]) -> None:
        """The store never has both the old and the new value, so it cannot tell which ids and keys hold one."""
        marks = marks_of(self._project)
        before, after = ({text for row in rows for text in personal_texts(marks, row)} for rows in (old, new))
        self._found.personal.update((stream_id, text) for text in before ^ after)

    def _keep_removed(self, each: Upcast, gone: list[Row]) -> None:
        stored = each.stored
        if gone and len(each.rows or ()) == 1 and not each.before.held:
            self._file.add_removed(replace(stored.at_rest, version=stored.row.version))
            return
        for row in gone:  # what is stored stands for more than that
            self._file.add_removed(self._keyring.encrypt(row) if self._keyring else row)

    def _show(self, stored: StoredEvent, given: list[Row], rows: list[Row]) -> None:
        redactor = self._examples.redactor.knowing([stored.row, *given, *rows], complete=False)
        changes_metadata = len({row.metadata for row in (*given, *rows)}) > 1

        def shown(row: Row, before: list[Row]) -> ShownEvent:
            values = [redactor.payload(row, before)]
            if changes_metadata:
                values.append(redactor.metadata(row, before))
            return ShownEvent(row.stream_id, row.kind, values)

        self._found.shown.append((stored.raw, [shown(row, []) for row in given], [shown(row, given) for row in rows]))


def _fingerprint(event: Event) -> object:
    """Return what changes with any part of an event. One that cannot be encoded is like no other."""
    try:
        return codec.encode(event)
    except (TypeError, ValueError, RecursionError, OverflowError):
        return object()


def _heir(given: list[Row], rows: list[Row]) -> int:
    """Return which of the rows is most like the event, and so keeps its id."""
    if not given or not rows:
        return 0
    old = given[0]
    likeness = [(row.type == old.type, row.data == old.data, row.stream_id == old.stream_id) for row in rows]
    return likeness.index(max(likeness))
