"""The examples that findings carry, with what is private hidden."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from workbench.events import Row
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.privacy.aliases import StoreKey
from workbench.privacy.marks import marks_of
from workbench.privacy.origins import ORDINARY, UNKNOWN, Origin
from workbench.privacy.redaction import Redactor
from workbench.replay.experiment import THE_END, Experiment, Moment, Origins, run_experiment
from workbench.replay.reader import Reader
from workbench.results.findings import Fault, Findings
from workbench.results.shown import Evidence, ShownText
from workbench.schemas.skeletons import is_name
from workbench.stores.source import StoreRef
from workbench.upcasting.lookups import MISSING_ROW, Misses, MissingRow
from workbench.workers.pool import Workers

FIELDS_SHOWN = 8


class Producer(NamedTuple):
    """The code and the events that some states were made from."""

    workers: Workers
    store: StoreRef
    moved_from: tuple[str, ...] = ()  # see `Experiment`
    new_keys: Any = None

    def origins(self, projection: str, streams: Sequence[str] = (), until: Moment = THE_END) -> Origins:
        """Find which fields of a projection depend on personal values: in some streams, or else in the whole log."""
        experiment = Experiment(
            store=self.store,
            projections=(projection,),
            streams=tuple(streams),
            until=until,
            moved_from=self.moved_from,
            new_keys=self.new_keys,
        )
        return self.workers.submit(run_experiment, experiment).result()


class ExampleBuilder:
    """Reads a stream again where that takes it, to learn which of its values are personal."""

    def __init__(self, reader: Reader, show_values: bool) -> None:
        self._reader = reader
        self._project = reader.project
        self._keyed_origins: dict[str, Origin] = {}
        self.rows_of = reader.rows_of
        self.redactor = Redactor(reader.project, show_values, reader.rows_of)

    @cached_property
    def producer(self) -> Producer:
        """The project's code, in this process, and the reader's store."""
        return Producer(Workers(self._project, 0), self._reader.source.pin())

    @cached_property
    def store_key(self) -> StoreKey:
        """The key of the aliases."""
        return StoreKey.of(self._reader.source)

    def redactor_for(self, stream_id: str, complete: bool = False) -> Redactor:
        """Return a redactor that knows a stream's values. `complete` says that no other stream has had a say."""
        return self.redactor.knowing(self._reader.rows_of(stream_id), complete)

    def of_fault(self, fault: Fault, row: Row, keyed: bool) -> Evidence:
        """Show where a fault was met. `keyed` says that states are made from other streams too."""
        example: Evidence = {
            "stream_id": row.stream_id or None,
            "position": row.position,
            "sequence": row.sequence,
            "kind": row.kind or None,
        }
        if isinstance(fault, MissingRow):
            example["looked_up"] = self.redactor_for(row.stream_id).value_of(row, fault.key)
        shows_data = self.redactor.show_values and row.type
        if not (fault.path or fault.__cause__ or shows_data):
            return example
        redactor = self.redactor_for(row.stream_id, complete=not keyed)
        example["path"] = redactor.path(fault.path) or None
        if fault.__cause__:
            example["error"] = redactor.exception(fault.__cause__)
        if shows_data:
            example["data"] = redactor.payload(row)
        return example

    def of_misses(self, misses: Misses) -> Findings:
        """Count the events that took a default, and show the first. Each entry's message is a lookup's name."""
        found = Findings()
        for name, first in misses.first.items():
            for row, key in first:
                looked_up = self.redactor_for(row.stream_id).value_of(row, key)
                found.add(MISSING_ROW, name, looked_up=looked_up, **row.where)
            found.add(MISSING_ROW, name, count=misses.counts[name] - len(first))
        return found

    def origin_of(self, projection: str, key: str, keyed: bool, until: Moment = THE_END) -> Origin:
        """Find which fields of one state depend on personal values."""
        if not marks_of(self._project).any_personal:
            return ORDINARY
        if keyed:
            if projection not in self._keyed_origins:
                self._keyed_origins[projection] = self.producer.origins(projection, until=until).of(projection)
            return self._keyed_origins[projection]
        if not self._has_stream(key):
            return UNKNOWN
        return self.producer.origins(projection, [key], until).of(projection, key)

    def origin_of_events(self, stream_id: str) -> Origin:
        """Return the origin of something that was made from a stream, and that no experiment can make again."""
        return UNKNOWN if self.redactor_for(stream_id, complete=True).may_be_personal else ORDINARY

    def of_difference(
        self,
        key: str,
        keyed: bool,
        found: Sequence[FieldDiff],
        sides: Sequence[str],
        origins: tuple[Origin, Origin | None],
    ) -> Evidence:
        """Show the fields in which two sides differ for a stream, or with `keyed` for a projection's own key.

        The right side has no origin if it is production's.
        """
        left, right = origins
        found = found[:FIELDS_SHOWN]
        if keyed:
            redactor = self.redactor.knowing([], complete=False)
            example: Evidence = {"key": self.shown_key(key, left | right if right else left)}
        else:
            redactor = self.redactor_for(key, complete=self._has_stream(key))
            redactor.own_texts |= self._lost_fields(found, key)
            example = {"stream_id": key}

        if differences := [redactor.difference(each, left, right) for each in found]:
            example["path"] = differences[0]["path"]
            example["sides"] = list(sides)
            example["differences"] = differences
        return example

    def shown_key(self, key: str, origin: Origin) -> ShownText:
        """Return a projection's own key, or else its alias."""
        return self.redactor.key(key, origin) or self._stand_in(key)

    def listed_key(self, key: str, origin: Origin) -> ShownText:
        """Like `shown_key`, for a file that lists the keys to rebuild. Free text is of use there."""
        return self.redactor.key(key, origin, may_be_free_text=True) or self._stand_in(key)

    def _stand_in(self, key: str) -> ShownText:
        table, _, rest = key.partition("/")
        is_row = any(table in projection.table_names for projection in self._project.projections)
        if all(map(self._has_stream, rest.split("/") if is_row else [key])):
            return self.redactor.stream_ids(key)
        return self.redactor.alias(key, self.store_key, table if is_row else "")

    def stored_row(self, upcast: Row) -> Row:
        """Return the stored event that an upcast one was made from."""
        rows = self._reader.rows_of(upcast.stream_id)
        return next(row for row in rows if (row.position, row.sequence) == (upcast.position, upcast.sequence))

    def _has_stream(self, stream_id: str) -> bool:
        return next(self._reader.stream(stream_id), None) is not None

    def _lost_fields(self, found: Sequence[FieldDiff], stream_id: str) -> set[str]:
        """Name the fields that only production has, and that may be shown: the stream holds no word of their names."""
        names = set(filter(_looks_like_a_field, _only_on_the_right(found)))
        if not names or not self._has_stream(stream_id):
            return set()
        for row in self._reader.rows_of(stream_id):
            text = (row.data + (row.metadata or b"") + stream_id.encode()).lower()
            names = {name for name in names if not any(word in text for word in _words_of(name))}
        return names


def _words_of(name: str) -> list[bytes]:
    return [word.encode() for word in name.lower().split("_") if word]


def _only_on_the_right(found: Sequence[FieldDiff]) -> list[str]:
    return [str(pair.path[0]) for pair in found if pair.left is ABSENT and len(pair.path) == 1]


def _looks_like_a_field(name: str) -> bool:
    return is_name(name) and name.isascii()
