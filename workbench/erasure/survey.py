"""A look at a whole store before it is anonymized: which unmarked fields are personal, and which hold ids."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from workbench.events import Row
from workbench.findings import Fault
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.privacy.anonymizer import FieldOf, Survey
from workbench.privacy.detect import LONG_NUMBER, content_of, name_looks_personal, names_a_stream, number_looks_personal
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_names, texts_of
from workbench.privacy.pseudonyms import is_number, is_replaceable, text_of
from workbench.project import Project
from workbench.reader import Reader, StoredEvent
from workbench.schemas.fields import FieldPath, Spot, show_field
from workbench.upcasting.executor import Executor, Hop, Stream
from workbench.workers.progress import progress

_STREAMS_TRIED = 20  # for each field that steps may move
_KEPT = bool, int, float, codec.Number
_SHORTEST = 4  # a number with fewer digits equals another by chance


def survey(reader: Reader, events: Iterable[StoredEvent]) -> Survey:
    """Survey a store's events, which must come stream by stream."""
    streams = set(reader.source.stream_ids())
    with reader.project.guarded() as guard, progress("Surveying", reader.source.count()) as advance:
        surveyor = _Surveyor(reader.project, guard, streams)
        rows = (it.row for it in events if not it.fault)

        def values() -> Iterator[tuple[str, str]]:
            for _, group in groupby(rows, lambda row: row.stream_id):
                yield from surveyor.look_at(stream := list(group))
                advance(len(stream))

        named = sum(1 for _ in personal_names(streams, values(), hashed=True))
    # Plain numbers are ids only by their field's name: every code of four digits may be some stream's.
    references = {
        field
        for field, count in surveyor.ids.items()
        if names_a_stream(field[1]) or (count >= 0.9 * surveyor.texts[field] and field not in surveyor.doubtful)
    }
    return Survey(streams, surveyor.personal, references, bool(named) or any(any(content_of(it)) for it in streams))


class _Surveyor:
    def __init__(self, project: Project, guard: GuardContext, streams: set[str]) -> None:
        self._marks, self._guard, self._streams = marks_of(project), guard, streams
        self._executor = Executor(project.chain, project.decode)
        self._executor.on_hop = [self._on_hop]
        self._outputs: list[Row] = []
        self._tried = Counter[FieldOf]()
        self.personal, self.doubtful = set[FieldOf](), set[FieldOf]()
        self.ids, self.texts = Counter[FieldOf](), Counter[FieldOf]()
        kinds = project.catalog
        self._moving = {
            it
            for it in kinds
            for step in project.chain.steps_from(it)
            if any(self._marks.of(to).holds_personal for to in step.targets)
        }

    def look_at(self, rows: list[Row]) -> Iterator[tuple[str, str]]:
        """Note the fields of one stream, and yield its id with each of its personal values."""
        moves = any(not self._moving.isdisjoint(self._marks.kinds(row)) for row in rows)
        moved = self._made_by_steps(rows) if moves else []
        made, stored, unmarked = len(self._outputs), set[str](), defaultdict[tuple[str, FieldPath], list[Spot]](list)
        for row in rows:
            with suppress(ValueError, RecursionError):
                for part, root in self._marks.parts(row):
                    spots, kind = root.walk(codec.decode(getattr(row, part))), row.kind if part == "data" else part
                    stored.update(texts_of([it for it in spots if it.personal]))
                    for spot in spots:
                        if not (spot.personal or spot.cleared):
                            unmarked[kind, spot.field_path].append(spot)
                stored.update(texts_of(self._marks.marked_later(row).values()))
        values = stored | set(moved)
        numbers = {float(it) for it in values if is_number(it)}
        kept: dict[FieldOf, Spot] = {}
        for (kind, path), spots in unmarked.items():
            field = kind, show_field(path)
            self._note_texts(field, spots)
            if (last := self._note_kept(field, spots, values, numbers)) and kind != "metadata":
                kept[field] = last
        for field, spot in kept.items() if moves else ():
            if field not in self.personal and self._tried[field] < _STREAMS_TRIED:
                self._tried[field] += 1
                others = self._made_by_steps(
                    [self._changed(row, spot) if row.kind == field[0] else row for row in rows]
                )
                new = len(self._outputs) == made and (set(others) ^ set(moved)) - stored  # as an item of a marked list
                if new or (len(others) == len(moved) and others != moved):
                    self.personal.add(field)
        return ((rows[0].stream_id, it) for it in values)

    def _note_texts(self, field: FieldOf, spots: list[Spot]) -> None:
        texts = [it.value for it in spots if type(it.value) is str]
        texts += [key for it in spots if type(it.value) is dict for key in it.field.undeclared_keys(it.value)]
        if texts:
            self.texts[field] += len(texts)
            if ids := sum(map(self._streams.__contains__, texts)):
                self.ids[field] += ids
            if name_looks_personal(field[1]) or any(map(str.isdigit, texts)):
                self.doubtful.add(field)

    def _note_kept(self, field: FieldOf, spots: list[Spot], values: set[str], numbers: set[float]) -> Spot | None:
        """Return the last value that would be kept if nothing else spoke against it."""
        kept = [it for it in spots if type(it.value) in _KEPT or it.value in it.field.members]
        kept = [it for it in kept if not it.field.members or is_replaceable(it)]
        if not kept or field in self.personal:
            return None
        name, found = field[1], [it.value for it in kept if type(it.value) is not bool]
        own = [it for it in found if type(it) is not str]
        # Only a large number, or one that is among the personal ones, is more suspect than any other of its field.
        suspects = own[:1] + [it for it in own if abs(it) >= LONG_NUMBER or it in numbers]
        if (len(own) < len(found) and name_looks_personal(name)) or any(
            number_looks_personal(name, it) or (len(text_of(it).strip("0")) >= _SHORTEST and text_of(it) in values)
            for it in suspects
        ):
            self.personal.add(field)
        return kept[-1]

    def _on_hop(self, hop: Hop) -> None:
        self._outputs += hop.rows

    def _made_by_steps(self, rows: list[Row]) -> list[str]:
        """Return the personal values in the output of every step of a stream."""
        stream, self._outputs = Stream(self._executor), []
        for row in rows:
            with suppress(Fault, ValueError, RecursionError):
                self._guard.call(row, stream.push, row)
        spots = (spot for row in self._outputs for spot in self._marks.personal(row))
        return [text_of(it.value) for it in spots if type(it.value) not in (dict, list)]

    def _changed(self, row: Row, like: Spot) -> Row:
        def change(spot: Spot) -> Any:
            value = spot.value
            if spot.field_path != like.field_path or not is_replaceable(spot):
                return value
            if value in spot.field.members:
                return next((it for it in spot.field.members if it != value), value)
            if isinstance(value, bool | str):
                return not value if isinstance(value, bool) else value
            return value - 1 if value > 1 else value + 1

        with suppress(ValueError, RecursionError):
            return replace(row, data=codec.encode(self._marks.payload(row).rewrite(codec.decode(row.data), change)))
        return row
