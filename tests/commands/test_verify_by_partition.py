"""`wb verify` on a log of several partitions."""

import builder
import pytest
from samples import FLAGS, MIXED_LOG, RENUMBERING
from support import event, only_finding, passed, sql, write

LOG = [event(f"s{n % 6}", "Set.v1", {"n": n, "note": "canary"}) for n in range(12)]


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("workbench.stores.source.PARTITION_ROWS", 3)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
    return cache


def interrupt_at_the_last_stream(project, monkeypatch):
    def interrupt(copy):
        if sql(copy, "SELECT 1 FROM events WHERE stream_id = 's5'"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        builder.after_migrating_the_copy(patch, interrupt)
        builder.verify(project)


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


def test_an_interrupted_run_goes_on_and_keeps_no_stored_text(tmp_path, monkeypatch, small_partitions):
    builder.make(tmp_path, FLAGS, LOG)
    interrupt_at_the_last_stream(tmp_path, monkeypatch)
    kept = b"".join(it.read_bytes() for it in small_partitions.rglob("*") if it.is_file())
    assert kept
    assert b"canary" not in kept
    report = passed(builder.verify(tmp_path))
    assert 0 < report.counts["events_resumed"] < report.counts["events_read"] == 12
    assert "events_resumed" not in passed(builder.verify(tmp_path)).counts


def test_a_row_that_changed_since_the_interrupt_is_verified_again(tmp_path, monkeypatch):
    store = builder.make(tmp_path, FLAGS, LOG)
    interrupt_at_the_last_stream(tmp_path, monkeypatch)
    sql(store, "UPDATE events SET data = '[]' WHERE position = 1")
    assert only_finding(builder.verify(tmp_path)).code == "invalid-event"


def test_code_that_changed_since_the_interrupt_is_verified_again(tmp_path, monkeypatch):
    builder.make(tmp_path, FLAGS, LOG)
    interrupt_at_the_last_stream(tmp_path, monkeypatch)
    builder.ProjectFolder(tmp_path).edit("upcasters/set.py", '"added": 1', '"added": 1 // data["n"]')
    assert only_finding(builder.verify(tmp_path)).code == "step-crashed"


def test_a_store_that_is_migrated_has_nothing_to_pay_off(tmp_path):
    builder.make(tmp_path, FLAGS, LOG)
    assert [it["step"] for it in passed(builder.verify(tmp_path)).details["speed"]["steps"]] == ["Set.v1 -> Set.v2"]
    passed(builder.migrate(tmp_path))
    report = passed(builder.verify(tmp_path))
    assert (report.details["speed"]["pays_off_after"], "There is nothing to migrate." in report.notes) == (None, True)


@pytest.mark.parametrize("where", ["rates", ".data/rates", "../{}.rates", "environment"])
def test_whatever_a_step_reads_counts_as_its_code(tmp_path, monkeypatch, where):
    file = tmp_path / where.format(tmp_path.name)
    rate = (
        "__import__('os').environ['RATE']"
        if where == "environment"
        else f"__import__('pathlib').Path({str(file)!r}).read_text()"
    )

    def set_rate(text):
        monkeypatch.setenv("RATE", text) if where == "environment" else write(file.parent, {file.name: text})

    step = FLAGS["upcasters/set.py"].replace('"added": 1', f'"added": 1 // (int({rate}) + data["n"])')
    builder.make(tmp_path, {**FLAGS, "upcasters/set.py": step}, LOG)
    set_rate("100")
    interrupt_at_the_last_stream(tmp_path, monkeypatch)
    set_rate("0")
    assert only_finding(builder.verify(tmp_path)).code == "step-crashed"
