"""Random histories of appends, migrations, repairs, kills and rollbacks, against a plain model."""

import json
from itertools import count

import builder
import pytest
from failing_statements import FailingStatements
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from msgspec.structs import replace
from support import append, event, passed, reset, sql, write

import workbench
from workbench.config import find_config
from workbench.events import Kind
from workbench.project import Project
from workbench.schemas.catalog import Catalog
from workbench.schemas.schema import Schema
from workbench.upcasting.chain import Chain

pytestmark = pytest.mark.slow

STREAMS = st.sampled_from("pqr")
CRASHES = st.none() | st.integers(25, 140)
# What an event of a stream becomes: for each part, its stream (None for the same) and a mark for its text.
PARTS = st.lists(st.tuples(st.none() | STREAMS, st.sampled_from(["", "!"])), max_size=2)


def test_any_history_with_repairs_equals_the_model(tmp_path, database, monkeypatch):
    statements, ids = FailingStatements(database, monkeypatch), count()
    write(tmp_path, {"workbench.toml": f"store = '{database}'"})

    class History(RuleBasedStateMachine):
        """One type, whose second version adds a mark to the text."""

        def __init__(self):
            super().__init__()
            self.rows = [("p", 1, "0"), ("q", 2, "1"), ("p", 2, "2"), ("z", 2, "3")]  # z is never repaired
            reset(database, [event(stream, f"T.v{version}", {"t": text}) for stream, version, text in self.rows])
            self.undo = []  # for each change in effect: the rows before it, and how many there were after it

        def project(self, *repairs):
            project = Project(find_config(tmp_path))
            project.catalog = Catalog({Kind("T", it): Schema({"required": ["t"]}) for it in (1, 2)})
            project.chain = Chain(
                project.catalog, [workbench.upcast("T.v1", to="T.v2")(lambda it: {"t": it["t"] + "+"})]
            )
            project.projections = [workbench.Projection("seen", list)]
            project.projections[0].on("T")(lambda state, event: [*state, event.data["t"]])
            project.repair = {it.id: it for it in repairs}.get
            return project

        def change(self, command, crash, rows):
            if crash is not None:
                statements.fails(crash, command)
            passed(command())
            if rows != self.rows:
                self.undo.append((self.rows, len(rows)))
                self.rows = rows

        @rule(stream=STREAMS, version=st.integers(1, 2))
        def append(self, stream, version):
            append(database, stream, f"T.v{version}", {"t": (text := str(len(self.rows)))})
            self.rows = [*self.rows, (stream, version, text)]

        @rule(crash=CRASHES)
        def migrate(self, crash):
            rows = [(stream, 2, text + "+" * (version == 1)) for stream, version, text in self.rows]
            self.change(lambda: builder.migrate(self.project(), batch_size=1), crash, rows)

        @rule(edits=st.dictionaries(st.tuples(STREAMS, st.booleans()), PARTS, min_size=1), crash=CRASHES)
        def repair(self, edits, crash):
            def parts(stream, text):
                return [
                    (to or stream, text + mark) for to, mark in edits.get((stream, text[0] in "02468"), [(None, "")])
                ]

            @workbench.repair(f"fix-{next(ids)}", types=["T"])
            def fix(event):
                return [
                    replace(event, stream_id=to, data={"t": it}) for to, it in parts(event.stream_id, event.data["t"])
                ]

            rows = []
            for stream, version, text in self.rows:
                current = text + "+" * (version == 1)
                new = parts(stream, current)
                rows += [(stream, version, text)] if new == [(stream, current)] else [(to, 2, it) for to, it in new]
            self.change(lambda: builder.repair(self.project(fix), fix.id, offline=True, batch_size=1), crash, rows)

        @precondition(lambda self: self.undo)
        @rule(crash=CRASHES)
        def rollback(self, crash):
            def command():
                return builder.rollback(self.project(), offline=True, batch_size=1)

            if crash is None or statements.fails(crash, command):
                passed(command())
            before, length = self.undo.pop()
            self.rows = before + self.rows[length:]

        @invariant()
        def is_stored_as_in_the_model(self):
            rows = sql(
                database, "SELECT stream_id, sequence, version, CAST(data AS text) FROM events ORDER BY position"
            )
            assert [(stream, version, json.loads(data)["t"]) for stream, _, version, data in rows] == self.rows
            for id in "pqr":
                sequences = [sequence for stream, sequence, _, _ in rows if stream == id]
                assert sequences == list(range(1, len(sequences) + 1))

    run_state_machine_as_test(History, settings=settings(max_examples=6, stateful_step_count=10))
