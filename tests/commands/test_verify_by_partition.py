"""`wb verify` on a log of several partitions."""

import builder
import pytest
from samples import FLAGS, MIXED_LOG, RENUMBERING
from support import event, only_finding, passed, sql

LOG = [event(f"s{n % 6}", "Set.v1", {"n": n, "note": "canary"}) for n in range(12)]


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr("workbench.stores.source.PARTITION_ROWS", 3)


def test_the_report_is_that_of_one_whole_copy(tmp_path, monkeypatch, every_engine):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, every_engine)
    sizes = []
    builder.after_migrating_the_copy(
        monkeypatch, lambda copy: sizes.append(sql(copy, "SELECT count(DISTINCT stream_id) FROM events"))
    )
    in_parts = passed(builder.verify(tmp_path))
    assert len(sizes) > 1
    monkeypatch.setattr("workbench.stores.source.PARTITION_ROWS", 100)
    whole = builder.verify(tmp_path)
    assert (in_parts.summary, in_parts.counts, in_parts.tables[0]) == (whole.summary, whole.counts, whole.tables[0])


@pytest.mark.parametrize(
    "damage", ["""UPDATE events SET data = '{"n":0}' WHERE position = 10""", "DELETE FROM events WHERE position = 10"]
)
def test_damage_in_one_partition_is_caught_at_the_event(tmp_path, monkeypatch, damage):
    builder.make(tmp_path, FLAGS, LOG)
    builder.after_migrating_the_copy(monkeypatch, lambda copy: sql(copy, damage))
    finding = only_finding(builder.verify(tmp_path))
    assert (finding.code, finding.examples[0]["position"]) == ("events-differ", 10)


@pytest.mark.parametrize("kind", ["Started.v1", "Opened.v1"])
def test_a_split_in_one_partition_moves_the_positions_of_another(tmp_path, kind):
    last = "from workbench import Projection\np = Projection('p')\np.on('Refunded')(lambda _, it: it.position)"
    first = event("a", kind, {"currency": "CHF"} | ({"euros": 1} if kind == "Started.v1" else {}))
    log = [first, *[event("a", "Paid.v2", {"cents": 1})] * 3, *[event("z", "Refunded.v1", {"cents": 1})] * 3]
    builder.make(tmp_path, {**RENUMBERING, "projections/p.py": last}, log)
    assert [it.code for it in builder.verify(tmp_path).findings] == ["depends-on-numbering"] * (kind == "Started.v1")


def test_a_store_that_is_migrated_has_nothing_to_pay_off(tmp_path):
    builder.make(tmp_path, FLAGS, LOG)
    assert [it["step"] for it in passed(builder.verify(tmp_path)).details["speed"]["steps"]] == ["Set.v1 -> Set.v2"]
    passed(builder.migrate(tmp_path))
    report = passed(builder.verify(tmp_path))
    assert (report.details["speed"]["pays_off_after"], "There is nothing to migrate." in report.notes) == (None, True)
