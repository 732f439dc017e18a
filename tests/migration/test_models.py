"""Random logs, chains and histories, against plain models."""

import json
import tempfile
from pathlib import Path

import builder
import pytest
from failing_statements import FailingStatements
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from support import append, event, passed, reset, sql, write

import workbench
from workbench.config import find_config
from workbench.events import Kind
from workbench.project import Project
from workbench.schemas.catalog import Catalog
from workbench.schemas.schema import Schema
from workbench.stores import source as reading
from workbench.stores.sql import database as databases
from workbench.upcasting.chain import Chain

pytestmark = pytest.mark.slow

TYPES = "ABCDEF"
CONTEXT = TYPES[-1]  # no step leaves it


@st.composite
def chains(draw):
    """For each type, what becomes of it. Steps lead only to later letters, so there is no cycle."""
    rules = {}
    for index, type in enumerate(TYPES[:-1]):
        later = st.sampled_from(TYPES[index + 1 :])
        action = draw(st.sampled_from(["stay", "upcast", "context", "rename", "split", "drop"]))
        rules[type] = (action, draw(st.lists(later, min_size=1, max_size=3 if action == "split" else 1)))
    rules["X"] = ("merge", [draw(st.sampled_from(TYPES))])  # with a Y
    return rules


def model(rules, stream):
    """What one stream's (type, text) pairs become."""
    out, held = [], []

    def advance(type, text):
        action, targets = rules.get(type, ("stay", []))
        if type == "X":
            held.append(text)
        elif type == "Y":
            advance(rules["X"][1][0], f"({held.pop()}&{text})")
        elif action == "stay":
            out.append((type, text))
        elif action == "context":
            earlier = [text for type, text in out if type == CONTEXT] or ["none"]
            advance(targets[0], f"{text}<{len(earlier[-1])}")
        elif action != "drop":
            for part, target in enumerate(targets):
                advance(target, text if action == "rename" else f"{text}.{part}")

    for type, text in stream:
        advance(type, text)
    return out


def steps(rules):
    for type, (action, targets) in rules.items():
        source, kinds = f"{type}.v1", [f"{target}.v1" for target in targets]
        if action == "upcast":
            yield workbench.upcast(source, to=kinds[0])(lambda data: {"t": data["t"] + ".0"})
        elif action == "context":
            yield workbench.upcast(source, to=kinds[0], needs=[CONTEXT])(
                lambda data, context: {"t": f"{data['t']}<{len(context.earlier(CONTEXT, default={'t': 'none'})['t'])}"}
            )
        elif action == "rename":
            yield workbench.rename(source, to=kinds[0])
        elif action == "split":
            yield workbench.split(source, into=kinds)(
                lambda data, kinds=kinds: [(kind, {"t": f"{data['t']}.{part}"}) for part, kind in enumerate(kinds)]
            )
        elif action == "drop":
            yield workbench.drop(source, reason="")
        elif action == "merge":
            yield workbench.merge([source, "Y.v1"], into=kinds[0])(lambda x, y: {"t": f"({x['t']}&{y['t']})"})


def project_with(root, kinds, steps):
    project = Project(find_config(root))
    project.catalog = Catalog({Kind.parse(kind): Schema({"required": ["t"]}) for kind in kinds})
    project.chain = Chain(project.catalog, steps)
    seen = workbench.Projection("seen", list)
    current = {kind.type for kind in project.catalog if project.chain.current(kind.type)}
    seen.on(*current)(lambda state, event: [*state, [event.type, event.data["t"]]])
    project.projections = [seen]
    return project


def replayed(project, root):
    return {
        line["key"]: list(map(tuple, line["state"]))
        for line in map(json.loads, builder.states(project, root).splitlines())
    }


def stored(store):
    found = {}
    for stream, sequence, type, data in sql(
        store, "SELECT stream_id, sequence, type, CAST(data AS text) FROM events ORDER BY position"
    ):
        found.setdefault(stream, []).append((type, json.loads(data)["t"]))
        assert sequence == len(found[stream])
    return found


@st.composite
def logs(draw):
    """Streams interleaved at random, so that other streams' events fall between the parts of a merge."""
    words = st.lists(st.sampled_from([*TYPES, "XY"]), min_size=1, max_size=5).map("".join)
    streams = {name: list(draw(words)) for name in "pqr"}
    order = draw(st.permutations([name for name, types in streams.items() for _ in types]))
    return [(name, streams[name].pop(0), str(number)) for number, name in enumerate(order)]


@settings(max_examples=60)
@given(chains(), logs(), st.integers(1, 5))
def test_both_routes_equal_the_model_whatever_the_batch_size(rules, log, batch_size):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(databases, "BATCH_ROWS", batch_size)
        patch.setattr(reading, "PARTITION_ROWS", batch_size * 3)
        root = Path(folder)
        store = builder.make(root, {}, [event(stream, f"{type}.v1", {"t": text}) for stream, type, text in log])
        project = project_with(root, [f"{type}.v1" for type in f"{TYPES}XY"], steps(rules))
        original = stored(store)
        expected = {name: out for name, stream in original.items() if (out := model(rules, stream))}
        assert replayed(project, root) == expected
        if passed(builder.migrate(project, offline=True, batch_size=batch_size)).counts["events_changed"]:
            assert stored(store) == expected
            passed(builder.rollback(project, offline=True, batch_size=batch_size))
        assert stored(store) == original


def test_any_history_of_appends_migrations_crashes_and_rollbacks(tmp_path, database, monkeypatch):
    statements = FailingStatements(database, monkeypatch)
    write(tmp_path, {"workbench.toml": f"store = '{database}'"})

    class History(RuleBasedStateMachine):
        """One type. Each new version adds a mark to the text, and some split an event in two."""

        def __init__(self):
            super().__init__()
            reset(database, [event("p", "T.v1", {"t": "0"})])
            self.splits = [False]  # for each step
            self.rows = [("p", 1, "0")]  # as they should be stored
            self.undo = []  # for each migration in effect: the rows before it, and how many there were after it

        def project(self):
            found = [
                workbench.split(f"T.v{n}", into=[f"T.v{n + 1}"])(
                    lambda data, n=n: [(f"T.v{n + 1}", {"t": data["t"] + it}) for it in "ab"]
                )
                if split
                else workbench.upcast(f"T.v{n}", to=f"T.v{n + 1}")(lambda data: {"t": data["t"] + "+"})
                for n, split in enumerate(self.splits, 1)
            ]
            return project_with(tmp_path, [f"T.v{n + 1}" for n in range(len(self.splits) + 1)], found)

        def upcast_rows(self):
            rows = self.rows
            for n, split in enumerate(self.splits, 1):
                marks = "ab" if split else "+"
                rows = [(s, v + (v == n), t + mark) for s, v, t in rows for mark in (marks if v == n else [""])]
            return rows

        @rule(stream=st.sampled_from("pq"), data=st.data())
        def append(self, stream, data):
            version, text = data.draw(st.integers(1, len(self.splits) + 1)), str(len(self.rows))
            append(database, stream, f"T.v{version}", {"t": text})
            self.rows = [*self.rows, (stream, version, text)]

        @precondition(lambda self: len(self.splits) < 4)
        @rule(split=st.booleans())
        def new_version(self, split):
            self.splits.append(split)

        @rule(crash=st.none() | st.integers(15, 80))
        def migrate(self, crash):
            project = self.project()
            if crash is not None and statements.fails(
                crash, lambda: builder.migrate(project, offline=True, batch_size=1)
            ):
                self.replays_to_the_same_states()
            passed(builder.migrate(project, offline=True, batch_size=1))
            if (rows := self.upcast_rows()) != self.rows:
                self.undo.append((self.rows, len(rows)))
                self.rows = rows

        @precondition(lambda self: self.undo)
        @rule(crash=st.none() | st.integers(15, 80))
        def rollback(self, crash):
            project = self.project()
            if crash is None or statements.fails(crash, lambda: builder.rollback(project, offline=True, batch_size=1)):
                self.replays_to_the_same_states()
                passed(builder.rollback(project, offline=True, batch_size=1))
            before, length = self.undo.pop()
            self.rows = before + self.rows[length:]

        @invariant()
        def is_stored_as_in_the_model(self):
            rows = sql(database, "SELECT stream_id, version, CAST(data AS text) FROM events ORDER BY position")
            assert [(stream, version, json.loads(data)["t"]) for stream, version, data in rows] == self.rows
            assert stored(database)  # with no gap in any sequence

        def replays_to_the_same_states(self):
            expected = {}
            for stream, _, text in self.upcast_rows():
                expected.setdefault(stream, []).append(("T", text))
            assert replayed(self.project(), tmp_path) == expected

    run_state_machine_as_test(History, settings=settings(max_examples=10, stateful_step_count=12))
