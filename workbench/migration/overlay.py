"""Reading a store as a plan would leave it, without making a copy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import asdict

from workbench.events import Row
from workbench.migration.plan import Plan
from workbench.stores.source import Partition, Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import parameter

_NEW = ("parts", "type", "version", "data", "metadata", "sequence", "position")


class PlannedStore(StoreRef, frozen=True):
    """A store, and the finished plan to read it through."""

    plan_file: str = ""
    key: tuple[str, ...] = ()  # the columns that find a row in the plan, unless the position does
    key_columns: tuple[str, ...] = ()  # and their names there

    @classmethod
    def of(cls, store: Source, plan: Plan) -> "PlannedStore":
        """Lay a plan over a pinned store."""
        key = () if plan.key_columns == ["old_position"] else plan.key
        by_key = sa.Index("by_key", *(plan.changes.c[name] for name in plan.key_columns))
        plan.db.run(sa.schema.CreateIndex(by_key, if_not_exists=True))
        return cls(**asdict(store.pin()), plan_file=plan.db.location, key=key, key_columns=tuple(plan.key_columns))

    @contextmanager
    def open(self, writable: bool = False) -> Iterator[Source]:
        """Connect to the store and to the plan."""
        with super().open() as source, private_database(self.plan_file) as plan:
            changes = plan.table("changes")
            new_stream = changes.c.get("new_stream", sa.null())
            new_time = changes.c.get("recorded_at", sa.null())
            query = sa.select(new_stream, *(changes.c[name] for name in _NEW), new_time).order_by(changes.c.part)
            query = query.where(*(changes.c[name] == parameter(name) for name in self.key_columns))
            yield _PlannedSource(source, self.key, plan.prepared(query))


class _PlannedSource(Source):
    def __init__(self, source: Source, key: tuple[str, ...], look_up: Any) -> None:
        super().__init__(source.db, source.layout, source.last_position)
        self.gaps = source.gaps
        self._key = key
        self._look_up = look_up

    def partition(self, selection: Selection, log_order: bool = False, *_: Any, **__: Any) -> Partition:
        return super().partition(selection, log_order, self._key)

    def rows(self, partition: Partition) -> Iterator[Row]:
        for raw in super().rows(partition):
            changes = self._look_up(*(raw.extra or (raw.position,))).fetchall()
            if not changes:
                yield raw
            for new_stream, parts, *new in changes:
                # Stream by stream, a row that has moved would turn up among those of the stream that it left.
                if parts and (partition.log_order or new_stream is None):
                    yield _changed(raw, new_stream, new)


def _changed(raw: Row, new_stream: str | None, new: Sequence[Any]) -> Row:
    old = raw.type, raw.version, raw.data, raw.metadata, raw.sequence, raw.position, raw.recorded_at
    values: list[Any] = [was if value is None else value for was, value in zip(old, new, strict=True)]
    type, version, data, metadata, sequence, position, time = values
    return Row(new_stream or raw.stream_id, type, data, version, sequence, position, metadata, time)
