"""Turning the events that a repair gives into rows as the store's columns must hold them."""

from typing import Any

from msgspec.structs import replace

from workbench.events import Row
from workbench.guard.context import GuardContext
from workbench.migration.encrypt import encrypt_edited, require_marked
from workbench.migration.plan import PlanFacts
from workbench.migration.planner import pack, require_single_keys
from workbench.migration.preflight.obstacles import LAYOUT_NOT_REWRITABLE
from workbench.migration.repair.calling import REPAIR_FAILED, Caller
from workbench.migration.repair.edit_file import Edit
from workbench.migration.repair.unreadable import blanked, readable_rest
from workbench.migration.repair.upcast_rows import LenientUpcaster, Upcast, content_digest
from workbench.privacy.keyring import Keyring
from workbench.privacy.keys import KeyStore, NewKeys
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_names, personal_texts
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault
from workbench.upcasting.downcasting import Downcaster


class Packer:
    """Makes the edit of each stored row that a repair changes, and notes in `facts` what it writes."""

    def __init__(
        self, reader: Reader, guard: GuardContext, caller: Caller, new_keys: NewKeys, facts: PlanFacts
    ) -> None:
        project = self._project = reader.project
        self._reader = reader
        self._layout = reader.source.layout
        self._guard = guard
        self._caller = caller
        self._facts = facts
        self._upcaster = LenientUpcaster(project, guard)
        self._downcaster = Downcaster(project.chain, project.config.writes)
        is_encrypted = project.config.keys and KeyStore(project.config).exists()
        self.keyring = Keyring.of(project, new_keys) if is_encrypted else None

    def edit_for(self, upcast: Upcast, results: list[list[Row]]) -> tuple[Edit, list[Row]]:
        """Return the edit, and the events that a replay will get. `results` is what each of `upcast.rows` becomes."""
        given = upcast.rows or []
        rows = [row for result in results for row in result]
        if _differ_only_in_time(given, rows) and not upcast.before.held:
            return self._with_another_time(upcast, rows[0].recorded_at)
        for old, result in zip(given, results, strict=True):
            self._check_new_time(upcast, old, result)

        packed = self._packed(upcast, rows)
        for part, row in enumerate(rows):
            if row.recorded_at != given[0].recorded_at or self._has_lost_its_time(row, packed[part]):
                packed[part] = self._caller.times.put_into(packed[part], row.recorded_at)
                if not self._layout.recorded_at:  # the payload or the metadata may show it
                    rows[part] = self._as_replayed(packed[part], upcast)[0]
        digests = [[content_digest(row)] for row in rows]
        return Edit(upcast.stored.raw, packed, digests, heir=_heir(given, rows)), rows

    def _check_new_time(self, upcast: Upcast, old: Row, result: list[Row]) -> None:
        if not result:
            return
        time = result[_heir([old], result)].recorded_at
        if time != old.recorded_at:
            self._require_steps_ignore_time(upcast, time)

    def _has_lost_its_time(self, row: Row, packed: Row) -> bool:
        """A time that lies in the metadata goes when the repair gives other metadata."""
        is_in_envelope = self._layout.envelope and not self._layout.recorded_at and row.recorded_at is not None
        return bool(is_in_envelope) and self._reader.at_rest(packed).recorded_at is None

    def _with_another_time(self, upcast: Upcast, time: Any) -> tuple[Edit, list[Row]]:
        """The row keeps its version and its payload, so that its steps read the new time."""
        raw = upcast.stored.raw
        packed = self._caller.times.put_into(raw, time)
        rows = self._as_replayed(packed, upcast)
        return Edit(raw, [packed], [list(map(content_digest, rows))]), rows

    def _as_replayed(self, packed: Row, upcast: Upcast) -> list[Row]:
        row = self._reader.stored_event(packed).row
        return self._caller.valid(row, row, upcast.before)

    def _require_steps_ignore_time(self, upcast: Upcast, time: Any) -> None:
        """The repair was given what the steps made of the old time, and that would now be stored for good."""
        stored = upcast.stored
        if stored.fault or upcast.rows == [stored.row]:
            return
        with_new_time = self._upcaster.again(replace(stored.row, recorded_at=time), upcast.before)
        if with_new_time is not None and list(map(content_digest, with_new_time)) != upcast.digests:
            message = (
                f"{self._caller.name} changes the time of a {stored.row.kind} and more, and a step reads that time. "
                "Change only the time here, and the rest in a second repair."
            )
            raise Fault(REPAIR_FAILED, message)

    def _packed(self, upcast: Upcast, rows: list[Row]) -> list[Row]:
        stored = upcast.stored
        self._facts.rewritten.add((stored.row.type, stored.row.version))
        if not rows:
            return []
        old = list(map(readable_rest, [stored.row, *(upcast.rows or ())]))
        require_single_keys(old[0], rows)
        self._require_impersonal_names(stored.raw, old[1:], rows)

        # A release that is still running may not read the current version yet.
        written = [self._guard.call(row, self._downcaster.down, row, upcast.before) for row in rows]
        for new in written:
            self._facts.too_early.update(map(str, self._project.promise.broken_by(new)))
        self._facts.written |= {(row.type, row.version) for row in written if row.kind != stored.row.kind}
        if self.keyring:
            written = encrypt_edited(self.keyring, old, written)
        else:
            require_marked(marks_of(self._project), old, written)
        return [replace(self._pack(row, stored), stream_id=row.stream_id) for row in written]

    def _pack(self, row: Row, stored: StoredEvent) -> Row:
        try:
            return pack(self._layout, row, blanked(self._reader, stored))
        except ValueError:
            if not stored.fault:
                raise
            message = f"The {self._layout.name} layout cannot write an event in place of one that it cannot unpack."
            raise Fault(LAYOUT_NOT_REWRITABLE, message) from None

    def _require_impersonal_names(self, raw: Row, given: list[Row], rows: list[Row]) -> None:
        other_streams = {row.stream_id for row in rows} - {raw.stream_id}
        if not other_streams:
            return
        marks = marks_of(self._project)
        values = [(raw.stream_id, text) for row in (*given, *rows) for text in personal_texts(marks, row)]
        was_personal = any(personal_names({raw.stream_id}, values))
        if not was_personal and other_streams.intersection(personal_names(other_streams, values)):
            raise Fault(PERSONAL_DATA_UNMARKED, f"{self._caller.name} names a stream by a personal value.")


def _differ_only_in_time(given: list[Row], rows: list[Row]) -> bool:
    if not given or not rows or rows[0].recorded_at == given[0].recorded_at:
        return False
    return rows == [replace(old, recorded_at=rows[0].recorded_at) for old in given]


def _heir(given: list[Row], rows: list[Row]) -> int:
    """Return which of the rows is most like the event, and so keeps its id."""
    if not given or not rows:
        return 0
    parts = ("type", "data", "stream_id", "recorded_at")
    likeness = [[getattr(row, part) == getattr(given[0], part) for part in parts] for row in rows]
    return likeness.index(max(likeness))
