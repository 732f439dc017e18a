"""Putting the statements of some moves in an order that unique keys and foreign keys allow.

A step waits for those that free a value which it takes, take one that it points at, or leave one that it frees.
Steps that wait for nothing run together, as a wave. The graph is in a private database, and holds no stored value.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from workbench.json_values import codec
from workbench.rebuilding.images import Transition, batches
from workbench.rebuilding.steps import steps_of
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database, Loader
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, constant, parameter

_STATEMENTS = ("DELETE", "UPDATE", "INSERT")  # within a wave. It suits most unique indexes that the catalog hides
_WAITS = (("frees", "takes"), ("takes", "points"), ("leaves", "frees"))


class WriteBatch(NamedTuple):
    """Rows that get the same statement."""

    move: Transition
    statement: str  # or "PARK": give `columns` a spare value for now. Or "LINK": set what was `postponed`
    columns: list[str]
    numbers: list[int]
    postponed: list[str]  # foreign keys that stay null until the end


class _Wait(NamedTuple):
    first: int
    then: int
    parked: str  # the wait ends if `first` gives this column a spare value
    postponed: str  # or if `then` leaves this column null until the end


def in_order(db: Database, moves: list[Transition]) -> Iterator[WriteBatch]:
    """Yield the statements that take each table from its source image to its target."""
    with private_database() as private, private.transaction():
        graph = _Graph(private, moves)
        graph.load(db)
        yield from graph.batches()


class _Graph:
    def __init__(self, private: Database, moves: list[Transition]) -> None:
        self._db = private
        self._moves = moves
        number = column("number", "integer", primary_key=True)
        names = ("move", "statement", "columns", "postponed", "wave")  # a step that waits has no wave yet
        self._steps = private.create("steps", number, *(column(name) for name in names))
        self._claims = private.create("claims", column("number", "integer"), *map(column, ("role", "value", "spare")))
        ends = (column("first", "integer"), column("then", "integer"))
        self._waits = private.create("waits", *ends, column("parked"), column("postponed"))
        self._left = 0

    def load(self, db: Database) -> None:
        steps = Loader(self._db, "steps", ("number", "move", "statement", "columns", "postponed"))
        claims = Loader(self._db, "claims", ("number", "role", "value", "spare"))
        for index, move in enumerate(self._moves):
            for step in steps_of(db, move, self._moves):
                self._left += 1
                steps.add((step.number, index, _STATEMENTS.index(step.statement), codec.encode(step.columns), b"[]"), 0)
                for claim in step.claims:
                    claims.add((step.number, *claim), 0)
        steps.flush()
        claims.flush()
        self._db.create_index("by_value", self._claims.c.value, self._claims.c.role)
        for first_role, then_role in _WAITS:
            self._add_waits(first_role, then_role)
        self._db.create_index("by_first", self._waits.c.first)
        self._db.create_index("by_then", self._waits.c.then)
        self._db.create_index("by_wave", self._steps.c.wave)

    def _add_waits(self, first_role: str, then_role: str) -> None:
        first = self._claims.alias()
        then = self._claims.alias()
        remedies = (constant(""), then.c.spare) if then_role == "points" else (first.c.spare, constant(""))
        found = sa.select(first.c.number, then.c.number, *remedies)
        found = found.where(first.c.role == first_role, then.c.role == then_role, first.c.value == then.c.value)
        waits = first.c.number != then.c.number
        if first_role == "leaves":  # not every engine deletes a row that points at itself
            waits |= first.c.spare != ""
        self._db.run(self._waits.insert().from_select(_Wait._fields, found.where(waits)))

    def batches(self) -> Iterator[WriteBatch]:
        steps = self._steps
        waits = self._waits
        in_wave = sa.select(steps.c.number).where(steps.c.wave == parameter("wave")).correlate(None)
        follows_wave = steps.c.number.in_(sa.select(waits.c.then).where(waits.c.first.in_(in_wave)))
        other = steps.alias()
        is_not_done = other.c.wave.is_(None) | (other.c.wave > parameter("wave"))
        is_waiting = sa.exists().where(waits.c.then == steps.c.number, other.c.number == waits.c.first, is_not_done)
        free = steps.update().values(wave=parameter("wave") + 1).where(~is_waiting.correlate(steps))
        free_followers = self._db.compile(free.where(follows_wave))
        free_one = self._db.compile(free.where(steps.c.number == parameter("step")))
        end_waits = self._db.compile(waits.delete().where(waits.c.first.in_(in_wave)))
        listed = sa.select(steps.c.statement, steps.c.move, steps.c.columns, steps.c.postponed, steps.c.number)
        ordered = listed.order_by(*listed.selected_columns)
        of_wave = self._db.compile(ordered.where(steps.c.wave == parameter("wave")))

        wave = 1
        ready = self._db.run(free, wave=0)
        while self._left:
            while not ready:
                wait = self._wait_to_end()
                yield from self._end(wait)
                ready = self._db.run(free_one, wave=wave - 1, step=wait.then)
            yield from self._grouped(self._db.each(of_wave, wave=wave))
            self._left -= ready
            ready = self._db.run(free_followers, wave=wave)
            self._db.run(end_waits, wave=wave)
            wave += 1
        for batch in self._grouped(self._db.each(ordered.where(steps.c.postponed != b"[]"))):
            yield WriteBatch(batch.move, "LINK", batch.postponed, batch.numbers, [])

    def _grouped(self, steps: Iterator[tuple[int, int, bytes, bytes, int]]) -> Iterator[WriteBatch]:
        for (statement, move, columns, postponed), alike in groupby(steps, lambda step: step[:4]):
            for numbers in batches(step[4] for step in alike):
                names = codec.decode(columns)
                yield WriteBatch(self._moves[move], _STATEMENTS[statement], names, numbers, codec.decode(postponed))

    def _wait_to_end(self) -> _Wait:
        """Every step that is left waits for another. Walk back to a cycle, and choose a wait on it."""
        waits = self._waits
        of_step = self._db.compile(sa.select(waits).where(waits.c.then == parameter("step")).limit(1))
        step = self._db.one(sa.select(waits.c.then).limit(1))
        path: dict[int, _Wait] = {}
        while step not in path:
            path[step] = _Wait._make(self._db.all(of_step, step=step)[0])
            step = path[step].first
        cycle = list(path.values())[list(path).index(step) :]
        # Without a remedy the server judges, since the constraint may be deferred, or may cascade.
        return next((wait for wait in cycle if wait.parked or wait.postponed), cycle[0])

    def _end(self, wait: _Wait) -> Iterator[WriteBatch]:
        steps = self._steps
        waits = self._waits
        if wait.parked:
            move = self._moves[self._db.one(sa.select(steps.c.move).where(steps.c.number == wait.first))]
            yield WriteBatch(move, "PARK", [wait.parked], [wait.first], [])
        elif wait.postponed:
            is_then = steps.c.number == wait.then
            known = codec.decode(self._db.one(sa.select(steps.c.postponed).where(is_then)))
            self._db.run(steps.update().values(postponed=codec.encode([*known, wait.postponed])).where(is_then))
        self._db.run(waits.delete().where(*(waits.c[name] == value for name, value in wait._asdict().items())))
