"""Giving a repair its events, and keeping what it makes of them. One worker does this, once, in the log's order."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from workbench.events import Event, Row, family_of
from workbench.guard.context import GuardContext
from workbench.migration.families import families_of
from workbench.migration.plan import PlanFacts
from workbench.migration.repair.calling import Caller
from workbench.migration.repair.carried_values import EventId, NewValues, digests_of_new_values
from workbench.migration.repair.edit_file import EditFile, key_of
from workbench.migration.repair.leaks import RepairLeaks
from workbench.migration.repair.packing import Packer
from workbench.migration.repair.unreadable import readable_rest, salvaged
from workbench.migration.repair.upcast_rows import LenientUpcaster, Upcast
from workbench.privacy.keys import NewKeys
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_texts
from workbench.replay.examples import ExampleBuilder
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault, Findings
from workbench.results.shown import Shown
from workbench.stores.source import Partition, StoreRef
from workbench.upcasting.executor import Stream

SHOWN = 20


class ShownEvent(NamedTuple):
    """An event for the review, fit to be shown."""

    stream_id: str
    kind: str
    data: Shown
    changed: dict[str, Shown]  # its "metadata" and its "time", if the repair changes them


class Edits(msgspec.Struct):
    """What a repair makes of a log. The edits themselves are in a file."""

    counts: Counter[str] = msgspec.field(default_factory=Counter)
    findings: Findings = msgspec.field(default_factory=Findings)
    defaults: Findings = msgspec.field(default_factory=Findings)  # the events that found no row
    facts: PlanFacts = msgspec.field(default_factory=PlanFacts)
    personal: set[tuple[str, str]] = set()  # the values that it takes out or puts in, each after its stream
    new_values: NewValues = {}
    sets_time_column: bool = False
    shown: list[tuple[Row, list[ShownEvent], list[ShownEvent]]] = []  # the first raw rows, each before and after


class RepairRequest(NamedTuple):
    """What a worker needs to run a repair."""

    id: str
    store: StoreRef
    log: Partition  # in the log's order, with the key's columns as `extra`
    file: str
    already_repaired: frozenset[str]  # the keys of rows that it is not given
    new_keys: NewKeys
    show_values: bool
    without_twin: frozenset[EventId] = frozenset()  # the events that stay as they are in a run on twins


class Repairer:
    """One run of a repair."""

    def __init__(self, reader: Reader, guard: GuardContext, request: RepairRequest, file: EditFile) -> None:
        project = self._project = reader.project
        self._reader = reader
        self._request = request
        self._file = file
        self._repair = project.repair(request.id)
        self._found = Edits()
        self._examples = ExampleBuilder(reader, request.show_values)
        self._upcaster = LenientUpcaster(project, guard)
        self.caller = Caller(self._repair, reader, guard)
        self._packer = Packer(reader, guard, self.caller, request.new_keys, self._found.facts)
        self._guard = guard
        self.leaks = RepairLeaks(project, self.caller, self._repair.lookups)
        self._is_wanted = cache(self._wants)
        self._is_simple = cache(self._needs_no_step)

    def run(self, events: Iterable[StoredEvent]) -> Edits:
        """Give the repair each event of its types."""
        remembering = self._upcaster.remembering
        can_hurry = not self._request.already_repaired and not self._repair.unreadable
        stream = Stream(self._upcaster.strict)
        given = 0
        read = 0
        for stored in events:
            read += 1
            row = stored.row
            # Nearly every event is current and stays as it is, so that case gets as little work as it can.
            is_plain = can_hurry and not (stored.fault or stored.fitting) and row.stream_id not in remembering
            is_current = is_plain and self._is_simple(row.type, row.version)
            if is_current and (event := self.caller.event_for(row)):
                given += 1
                self._repair_current(stored, event, stream)
            else:
                for group in self._upcaster.push(stored):
                    self._repair_group(group)
        for group in self._upcaster.finish():
            self._repair_group(group)

        self._found.counts.update(events_given=given, events_read=read)
        self._found.defaults = self._examples.of_misses(self.caller.misses)
        if not self._found.findings:
            self._look_for_leaks()
        if self._packer.keyring:
            self._found.facts.new_subjects = self._packer.keyring.new_subjects
        return self._found

    def _look_for_leaks(self) -> None:
        self._guard.is_experiment = True
        for fault, row in self.leaks.faults():
            self._found.findings.add(fault.code, fault.message, self._repair.place, **row.where)

    def _wants(self, type: str, version: Any) -> bool:
        """An event that no step can take is given at its own version, if its type would have become one of these."""
        if not type:  # it lay in a column that cannot be read
            return self._repair.unreadable
        kinds = [kind for kind in self._project.catalog.versions(type) if kind.version == version]
        families = families_of(self._project, kinds[0]) if kinds else {family_of(type)}
        return not families.isdisjoint(map(family_of, self._repair.types))

    def _needs_no_step(self, type: str, version: Any) -> bool:
        with suppress(Fault):  # no schema has this version
            node = self._upcaster.strict.node(type, version)
            return node.step is None and not node.needed and self._wants(type, version)
        return False

    def _repair_current(self, stored: StoredEvent, event: Event, stream: Stream) -> None:
        row = stored.row
        try:
            rows = self.caller.repaired(event, row, stream)
            if rows != [row]:
                self._note(Upcast(stored, [row], stream), [rows], None)
        except Fault as fault:
            self._report(fault, row)

    def _repair_group(self, group: list[Upcast]) -> None:
        """The parts of a merge are written together, if any of them is."""
        already_repaired = self._request.already_repaired
        if already_repaired and any(self._key_of(upcast.stored.raw) in already_repaired for upcast in group):
            self._found.counts["events_already_repaired"] += len(group)
            return
        if self._repair.unreadable:
            group = list(map(self._with_unreadable_row, group))
        try:
            self._repair_and_note(group)
        except Fault as fault:
            self._report(fault, group[-1].stored.row)

    def _repair_and_note(self, group: list[Upcast]) -> None:
        results = [[self._repaired(row, upcast.before) for row in upcast.rows or ()] for upcast in group]
        if results == [[[row] for row in upcast.rows or ()] for upcast in group]:
            unreadable = [upcast.stored.row for upcast in group if upcast.rows is None]
            self._found.counts["events_unreadable"] += sum(self._is_wanted(row.type, row.version) for row in unreadable)
            return
        following = [upcast.stored.raw.position for upcast in group[1:]]
        for upcast, result, open_until in zip(group, results, [*following, None], strict=True):
            self._note(upcast, result, open_until)

    def _with_unreadable_row(self, upcast: Upcast) -> Upcast:
        row = salvaged(self._reader, upcast.stored) if upcast.rows is None else None
        return upcast._replace(rows=[row]) if row else upcast

    def _key_of(self, raw: Row) -> str:
        return key_of(raw, len(raw.extra))

    def _report(self, fault: Fault, row: Row) -> None:
        fault.place = fault.place or self._repair.place
        self._found.findings.add_fault(fault, partial(self._examples.of_fault, fault, row, keyed=True))

    def _repaired(self, row: Row, before: Stream) -> list[Row]:
        if not self._is_wanted(row.type, row.version):
            return [row]
        event = self.caller.event_for(row)
        if event is None:
            self._found.counts["events_unreadable"] += 1
            return [row]
        self._found.counts["events_given"] += 1
        return self.caller.repaired(event, row, before)

    def _note(self, upcast: Upcast, results: list[list[Row]], open_until: int | None) -> None:
        """Keep what a stored row becomes. `results` has the rows for each of those that it stands for."""
        raw = upcast.stored.raw
        given = upcast.rows or []
        edit, rows = self._packer.edit_for(upcast, results)
        self._file.add(self._key_of(raw), edit._replace(open_until=open_until))
        self._found.sets_time_column |= any(row.recorded_at != raw.recorded_at for row in edit.packed)
        self._found.counts.update(
            events_changed=1,
            events_edited=sum(result != [old] for old, result in zip(given, results, strict=True)),
            events_removed=sum(not result for result in results),
            events_added=sum(max(len(result) - 1, 0) for result in results),
            events_moved=sum(row.stream_id != raw.stream_id for row in rows),
        )
        for old, result in zip(given, results, strict=True):
            self.leaks.note(old, result, upcast.before)
        self._note_new_values(upcast, results)
        self._note_personal_values(raw.stream_id, [upcast.stored.row, *given], rows)
        self._keep_removed(upcast, [old for old, result in zip(given, results, strict=True) if not result])
        if given and len(self._found.shown) < SHOWN:
            self._show(upcast.stored, given, rows)

    def _note_new_values(self, upcast: Upcast, results: list[list[Row]]) -> None:
        marks = marks_of(self._project)
        if marks.any_personal:
            digests = digests_of_new_values(marks, upcast.rows or [], results)
            self._found.new_values[EventId.of(upcast.stored.row)] = digests

    def _note_personal_values(self, stream_id: str, old: list[Row], new: list[Row]) -> None:
        """The store never has both the old and the new value, so it cannot tell which ids and keys hold one."""
        marks = marks_of(self._project)
        before = {text for row in old for text in personal_texts(marks, readable_rest(row))}
        after = {text for row in new for text in personal_texts(marks, row)}
        self._found.personal.update((stream_id, text) for text in before ^ after)

    def _keep_removed(self, upcast: Upcast, gone: list[Row]) -> None:
        stored = upcast.stored
        keyring = self._packer.keyring
        if gone and len(upcast.rows or ()) == 1 and not upcast.before.held:
            self._file.add_removed(replace(stored.at_rest, version=stored.row.version))
            return
        for row in gone:  # what is stored stands for more than that
            self._file.add_removed(keyring.encrypt(row) if keyring else row)

    def _show(self, stored: StoredEvent, given: list[Row], rows: list[Row]) -> None:
        redactor = self._examples.redactor.knowing(map(readable_rest, [stored.row, *given, *rows]), complete=False)
        changes_metadata = len({row.metadata for row in (*given, *rows)}) > 1
        changes_time = any(row.recorded_at != given[0].recorded_at for row in rows)

        def shown(row: Row, before: list[Row]) -> ShownEvent:
            changed = {}
            if changes_metadata:
                changed["metadata"] = redactor.metadata(row, before)
            if changes_time:
                changed["time"] = redactor.time(row)
            return ShownEvent(row.stream_id, row.kind, redactor.payload(row, before), changed)

        self._found.shown.append((stored.raw, [shown(row, []) for row in given], [shown(row, given) for row in rows]))
