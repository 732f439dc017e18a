"""Each description, on a table made after its framework's source. A sample in `layouts/` says how to fill one."""

import re
import string
import tomllib
import uuid
from pathlib import Path

import builder
import pytest
from support import codes, is_mysql, only_finding, passed, sql, write

from workbench import WorkbenchError
from workbench.stores.layouts.described import descriptions

SAMPLES = {it.stem: tomllib.loads(it.read_text()) for it in sorted(Path(__file__).with_name("layouts").glob("*.toml"))}
TOTAL = """
    from workbench import Projection
    total = Projection("total", initial=int)
    total.on({type!r})(lambda state, event: state + event.data["cents"])
"""
STEP = """
    from workbench import upcast
    in_cents = upcast({old!r}, to={new!r})(lambda data: {{"cents": data["euros"] * 100}})
"""
SPLIT = """
    from workbench import split
    halves = split({old!r}, into=[{new!r}])(lambda data: [({new!r}, {{"cents": data["euros"] * 100}})] * 2)
"""


def fill(location, sample):
    """Twelve events in two streams. In a template, <a|b> is a for the six old ones and b for the new."""
    statements = list(sample["tables"])
    for n in range(1, 13):
        values = {"n": n, "id": uuid.UUID(int=n), "stream": f"account-{9 + n % 2}", "number": 1 + n % 2}
        values |= {"sequence": (n + 1) // 2, "time": f"2024-01-{n:02} 10:00:00"}
        values["data"] = f'{{"cents": {n}}}' if n > 6 else f'{{"euros": {n}}}'
        for template in sample["event"]:
            statement = re.sub(r"<(.*?)\|(.*?)>", r"\2" if n > 6 else r"\1", template)
            statements.append(string.Template(statement).substitute(values))
    sql(location, *(it.replace("\\", "\\\\") if is_mysql(location) else it for it in statements))


def adopt(root, location, sample, step=STEP):
    fill(location, sample)
    passed(builder.init(builder.load(root, location)))
    old, new = map(str, builder.load(root).catalog)
    write(root, {"upcasters/cents.py": step.format(old=old, new=new), "projections/t.py": TOTAL.format(**sample)})


def rows(location, table):
    return sorted(map(repr, sql(location, f"SELECT * FROM {table}")))


def test_each_description_has_a_sample():
    assert {it["layout"] for it in SAMPLES.values()} == {it.name for it in descriptions() if not it.export}


@pytest.mark.parametrize("name", SAMPLES)
def test_from_inspect_to_a_migration_or_a_named_refusal(tmp_path, every_engine, name):
    sample = SAMPLES[name]
    adopt(tmp_path, every_engine, sample)
    assert "[layout]" not in (tmp_path / "workbench.toml").read_text()
    census = passed(builder.inspect(tmp_path))
    assert census.details["layout"] == sample["layout"]
    counts = [census.counts.get(it, 0) for it in ("events_read", "streams", "events_to_upcast", "events_left_out")]
    assert counts == [12, 2, 6, sample.get("left_out", 0)]
    passed(builder.verify(tmp_path))
    states, before = builder.states_by_key(tmp_path), rows(every_engine, census.details["table"])
    assert sorted(states.values()) == [927, 1230]

    report = builder.migrate(tmp_path)
    if sample["migrates"]:
        assert passed(report).counts["rows_written"] == 6
        assert passed(builder.inspect(tmp_path)).counts["events_to_upcast"] == 0
        assert builder.states_by_key(tmp_path) == states
        passed(builder.rollback(tmp_path))
    else:
        assert only_finding(report).code == "layout-not-rewritable"
        assert "wb copy" not in only_finding(report).fix  # the framework could not read the copy
        passed(builder.copy(tmp_path, tmp_path / "new.db", upcast=True))
        assert builder.states_by_key(tmp_path, store=tmp_path / "new.db") == states
    assert rows(every_engine, census.details["table"]) == before


@pytest.mark.parametrize("name", ["marten", "commanded", "prooph", "eventsauce", "eventuous"])
def test_a_split_is_verified_and_not_written(tmp_path, name):
    adopt(tmp_path, str(tmp_path / "events.db"), SAMPLES[name], SPLIT)
    assert passed(builder.verify(tmp_path)).counts["events_after"] == 18
    assert codes(builder.migrate(tmp_path, offline=True)) == ["layout-not-rewritable"]


def test_marten_gets_the_class_of_the_new_type_or_none(tmp_path, database):
    adopt(tmp_path, database, SAMPLES["marten"])
    classes = "SELECT DISTINCT type, mt_dotnet_type FROM mt_events WHERE seq_id < 7"
    passed(builder.migrate(tmp_path))
    assert sql(database, classes) == [("paid_v2", "Bank.V2.Paid, Bank")]
    passed(builder.rollback(tmp_path))
    sql(database, "DELETE FROM mt_events WHERE type = 'paid_v2'")
    passed(builder.migrate(tmp_path))
    assert sql(database, classes) == [("paid_v2", None)]
    sql(database, "UPDATE mt_events SET bdata = 'x' WHERE seq_id = 1")
    with pytest.raises(WorkbenchError, match="bdata"):
        builder.inspect(tmp_path)


def test_forget_overwrites_martens_skipped_events(tmp_path, database):
    fill(database, SAMPLES["marten"])
    sql(database, "DELETE FROM mt_events WHERE type = 'paid'")
    sql(database, """UPDATE mt_events SET data = '{"name": "Wilhelmina Quixley"}' WHERE is_skipped""")
    write(tmp_path, {"schemas/paid/v2.json": {"properties": {"name": {"type": "string", "x-personal": True}}}})
    passed(builder.forget(builder.load(tmp_path, database), "account-11", overwrite=True))
    assert "Wilhelmina" not in repr(rows(database, "mt_events"))


def test_an_event_without_a_type_is_a_finding(tmp_path):
    fill(store := str(tmp_path / "events.db"), SAMPLES["broadway"])
    table = builder.inspect(builder.load(tmp_path, store)).details["table"]
    sql(store, f"UPDATE {table} SET payload = json_remove(payload, '$.class') WHERE id = 1")
    assert only_finding(builder.inspect(builder.load(tmp_path, store))).message == "A stored event has no type."


def test_axon_gets_its_own_spelling_of_a_revision(tmp_path):
    adopt(tmp_path, store := str(tmp_path / "events.db"), SAMPLES["axon"])
    folder = tmp_path / "schemas/bank.Paid"
    (folder / "v1.0.json").rename(folder / "v1.json")
    assert "at version 1.0" in only_finding(builder.migrate(tmp_path)).message
    (folder / "v1.json").rename(folder / "v1.0.json")
    passed(builder.migrate(tmp_path))
    assert sql(store, "SELECT DISTINCT payload_revision FROM domain_event_entry") == [("1.0",)]


def test_a_backup_beside_the_usual_table_is_passed_over(tmp_path):
    fill(store := str(tmp_path / "events.db"), SAMPLES["spatie"])
    sql(store, "CREATE TABLE old AS SELECT * FROM stored_events LIMIT 1")
    assert builder.inspect(builder.load(tmp_path, store)).counts["events_read"] == 12
    assert builder.inspect(builder.load(tmp_path, store), "old").counts["events_read"] == 1


def test_axons_large_objects_verify(tmp_path, postgres):
    adopt(tmp_path, postgres, SAMPLES["axon"])
    as_large_objects = "ALTER {0} TYPE oid USING lo_from_bytea(0, {0})"
    changes = ", ".join(map(as_large_objects.format, ("payload", "meta_data")))
    sql(postgres, f"ALTER TABLE domain_event_entry {changes}")
    passed(builder.verify(tmp_path))
    assert codes(builder.migrate(tmp_path)) == ["layout-not-rewritable"]

    sql(postgres, "SELECT lo_unlink(payload) FROM domain_event_entry WHERE global_index = 1")
    assert codes(builder.replay(tmp_path)) == ["unreadable-payload"]
