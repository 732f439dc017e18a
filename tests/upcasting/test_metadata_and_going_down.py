"""Steps that change metadata or drop some events, and going back to an older version."""

import json

import builder
import pytest
from support import closed, codes, dump, event, outline, passed, sql, write

import workbench
from workbench.errors import WorkbenchError
from workbench.results.findings import Fault, Refusal

SEEN = """
    from workbench import Projection
    seen = Projection("seen", list)
    seen.on("T")(lambda state, event: [*state, [event.data, event.metadata]])
"""
OPEN = {"schemas/T/v1.json": {"type": "object"}, "schemas/T/v2.json": {"type": "object"}, "projections/seen.py": SEEN}
PAID = {
    "schemas/Paid/v1.json": closed(euros="integer"),
    "schemas/Paid/v2.json": closed(cents="integer"),
    "upcasters/paid.py": """
        from workbench import upcast
        @upcast("Paid.v1", to="Paid.v2", down=lambda data: {"euros": data["cents"] // 100})
        def in_cents(data):
            return {"cents": data["euros"] * 100}
    """,
}


def step(body, head='upcast("T.v1", to="T.v2")'):
    return {"upcasters/t.py": f"from workbench import split, upcast\n@{head}\ndef step(data, context):\n    {body}\n"}


def test_changes_to_metadata_are_kept_on_every_route(tmp_path, database):
    log = [event("a", "T.v1", {"by": "x"}, metadata='{"trace": 1}'), event("a", "T.v1", {"by": "y"})]
    builder.make(tmp_path, OPEN | step("context.metadata['by'] = data.pop('by'); return data"), log, database)
    before, expected = dump(database), {"a": [[{}, {"trace": 1, "by": "x"}], [{}, {"by": "y"}]]}
    assert builder.states_by_key(tmp_path) == expected
    given = workbench.Event("a", "T", {"by": "x"}, version=1, metadata={"trace": 1})
    assert [it.metadata for it in workbench.load(tmp_path).upcast([given])] == [{"trace": 1, "by": "x"}]
    assert given.metadata == {"trace": 1}
    passed(builder.migrate(tmp_path))
    assert json.loads(sql(database, "SELECT CAST(metadata AS text) FROM events ORDER BY position")[1][0]) == {"by": "y"}
    assert builder.states_by_key(tmp_path) == expected
    passed(builder.rollback(tmp_path))
    assert dump(database) == before


@pytest.mark.parametrize("change", ["metadata['by'] = 1", "stream_id = 'b'", "data['n'] = 1", "metadata = {}"])
def test_a_write_to_the_event_is_a_finding(tmp_path, change):
    builder.make(
        tmp_path, OPEN | step(f"context.event.{change}; return data"), [event("a", "T.v1", {}, metadata='{"a":1}')]
    )
    assert codes(builder.replay(tmp_path)) == ["wrote-to-event"]


def test_metadata_that_a_step_leaves_alone_raises_no_alarm(tmp_path):
    files = {"schemas/T/v1.json": closed(amount="integer"), "schemas/T/v2.json": closed(cents="integer")}
    write(tmp_path, files | step("context.metadata['moved'] = True; return {'cents': data['amount']}"))
    passed(builder.check_upcasters(tmp_path))


def test_a_split_drops_the_events_for_which_it_returns_nothing(tmp_path, database):
    files = OPEN | step("return [] if data['test'] else [('T.v2', data)]", 'split("T.v1", into=["T.v2"])')
    builder.make(tmp_path, files, [event("a", "T.v1", {"test": it}) for it in (False, True, False)], database)
    assert passed(builder.migrate(tmp_path, offline=True)).counts["empty_splits"] == 1
    assert [it.split()[1] for it in outline(database)] == ["a#1", "a#2"]


def test_downcast_gives_the_old_version_or_says_what_would_be_lost(tmp_path):
    project = workbench.load(write(tmp_path, PAID | {"workbench.toml": "writes = ['Paid.v1']"}))
    events = [workbench.Event("a", "Paid", {"cents": 300}), workbench.Event("a", "Other", {})]
    assert [(it.version, it.data) for it in project.downcast(events)] == [(1, {"euros": 3}), (1, {})]
    with pytest.raises(Fault, match="cannot hold all"):
        list(project.downcast([workbench.Event("a", "Paid", {"cents": 301}, version=2)], to=["Paid.v1"]))
    with pytest.raises(WorkbenchError, match="no schema"):
        list(project.downcast(events, to=["Payed.v1"]))


def test_migrating_down_refuses_a_loss_and_can_be_rolled_back(tmp_path, database):
    log = [
        event("a", "Paid.v1", {"euros": 1}),
        event("a", "Paid.v2", {"cents": 200}),
        event("b", "Paid.v2", {"cents": 5}),
    ]
    builder.make(tmp_path, PAID, log, database)
    before = dump(database)
    assert codes(builder.migrate(tmp_path, down=["Paid.v1"])) == ["cannot-go-down"] and dump(database) == before
    sql(database, "DELETE FROM events WHERE stream_id = 'b'")
    passed(builder.migrate(tmp_path, down=["Paid.v1"]))
    assert builder.ProjectFolder(tmp_path, database).payloads() == [{"euros": 1}, {"euros": 2}]
    assert outline(database) == ["1 a#1 Paid.v1", "2 a#2 Paid.v1"]
    passed(builder.rollback(tmp_path))
    assert dump(database) == before[:2]


def test_a_kind_is_not_retired_while_a_rollback_could_bring_it_back(tmp_path):
    builder.make(tmp_path, PAID, [event("a", "Paid.v1", {"euros": 1})])
    passed(builder.lock(tmp_path))
    passed(builder.migrate(tmp_path))
    with pytest.raises(Refusal, match="A rollback could bring Paid"):
        builder.lock(tmp_path, ["Paid.v1"])
    passed(builder.prune(tmp_path))
    passed(builder.lock(tmp_path, ["Paid.v1"]))
