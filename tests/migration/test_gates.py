"""Each way to write passes the same gates."""

import builder
import pytest
from samples import MEMBERS, MEMBERS_LOG, PLAIN_LOG
from support import append, closed, codes, dump, event, passed, sql, wb, write

from workbench import WorkbenchError
from workbench.stores.source import Source

TOUCH_ALL = """
    from workbench import repair

    @repair("fix", types={types})
    def touch(event):
        event.metadata = {{"seen": True}}
"""
WAYS_TO_WRITE = {
    "migrate": builder.migrate,
    "dry run": lambda root: builder.migrate(root, dry_run=True),
    "copy": lambda root: builder.copy(root, root / "new.db", upcast=True),
    "repair": builder.repair,
}
writers = pytest.mark.parametrize("command", WAYS_TO_WRITE.values(), ids=list(WAYS_TO_WRITE))


def payments(root, config=""):
    write(root, {"repairs/fix.py": TOUCH_ALL.format(types=["Paid"])})
    return builder.make(root, config=config)


def refused(root, command):
    """Return the codes of a refusal, once it is clear that nothing was written."""
    store = str(root / "events.db")
    before = dump(store)
    found = codes(command(root))
    assert dump(store) == before
    assert not (root / "new.db").exists()
    return found


@writers
def test_production_is_asked(tmp_path, command):
    store = payments(tmp_path, "[oracles.total]\nquery = 'SELECT * FROM totals'")
    sql(store, "CREATE TABLE totals AS SELECT 'a' AS key, 77 AS cents UNION SELECT 'b', 204")
    assert refused(tmp_path, command) == ["oracle-mismatch"]


@writers
def test_examples_are_asked(tmp_path, command):
    payments(tmp_path)
    project = builder.ProjectFolder(tmp_path)
    project.edit("upcasters/money.py", "import rename", "import Example, rename")
    project.edit(
        "upcasters/money.py", 'to="Paid.v2")', 'to="Paid.v2", examples=[Example({"euros": 1}, {"cents": 10})])'
    )
    assert refused(tmp_path, command) == ["wrong-example"]


@writers
def test_the_lock_is_asked(tmp_path, command):
    payments(tmp_path)
    passed(builder.lock(tmp_path))
    builder.ProjectFolder(tmp_path).edit("upcasters/money.py", '"EUR"', '"USD"')
    assert refused(tmp_path, command) == ["changed-step"]


@writers
def test_a_personal_value_must_stay_marked(tmp_path, command):
    unmarked = {"schemas/Joined/v2.json": closed(member=closed(name="string"), plan={"enum": ["basic", "gold"]})}
    builder.make(tmp_path, MEMBERS | unmarked, MEMBERS_LOG)
    write(tmp_path, {"repairs/fix.py": TOUCH_ALL.format(types=["Joined"])})
    assert refused(tmp_path, command) == ["personal-data-unmarked"]


@writers
def test_a_step_must_repeat_itself(tmp_path, command):
    payments(tmp_path)
    project = builder.ProjectFolder(tmp_path)
    project.edit("upcasters/money.py", "import rename, upcast", "import rename, upcast\nCOUNT = iter(range(10**9))")
    project.edit("upcasters/money.py", "* 100", "* 100 + next(COUNT)")
    assert refused(tmp_path, command) == ["not-repeatable"]


@writers
def test_a_model_must_match_its_schema(tmp_path, command):
    payments(tmp_path, "models = 'shop:EVENTS'")
    model = "import dataclasses\n@dataclasses.dataclass\nclass Refunded:\n    cents: int\n    why: str = ''\n"
    write(tmp_path, {"shop.py": model + "EVENTS = [Refunded]"})
    assert refused(tmp_path, command) == ["model-differs"]


@pytest.mark.parametrize("way", ["migrate", "dry run", "copy"])
def test_a_version_that_writes_holds_back_is_not_stored(tmp_path, way):
    payments(tmp_path, "writes = ['Paid.v2']")
    assert refused(tmp_path, WAYS_TO_WRITE[way]) == ["held-back"]
    passed(builder.verify(tmp_path))
    passed(builder.migrate(tmp_path, only=["Took", "Paid.v2"]))


def test_only_the_touched_streams_are_copied_and_replayed(tmp_path, monkeypatch, every_engine):
    untouched = [event(f"other-{n}", "Refunded.v1", {"cents": n}) for n in range(20)]
    builder.make(tmp_path, events=[*PLAIN_LOG, *untouched], store=every_engine)
    copied = []
    builder.after_migrating_the_copy(monkeypatch, lambda copy: copied.extend(sql(copy, "SELECT count(*) FROM events")))
    report = passed(builder.migrate(tmp_path))
    assert (copied, report.counts["events_not_replayed"]) == ([(6,)], 20)
    assert "The other streams, with 20 events" in report.summary


def test_an_accepted_event_in_a_touched_stream_is_not_counted_among_the_other_streams(tmp_path):
    bad = event("a", "Paid.v1", {"euros": "many"})
    builder.make(tmp_path, events=[*PLAIN_LOG, bad, event("other", "Refunded.v1", {"cents": 1})])
    passed(builder.accept(tmp_path))
    assert passed(builder.migrate(tmp_path)).counts["events_not_replayed"] == 1


@pytest.mark.parametrize("command", [["migrate", "--yes"], ["accept"]])
def test_a_reason_in_another_encoding_is_refused_at_once(tmp_path, command):
    store = builder.make(tmp_path)
    before = dump(store)
    result = wb(tmp_path, *command, "--reason", "caf\udce9")
    assert (result.status, dump(store)) == (2, before)
    assert "not valid UTF-8" in result.err


@pytest.mark.parametrize("command", [builder.replay, builder.verify, builder.migrate])
def test_an_event_that_was_counted_and_not_read_is_an_error(tmp_path, monkeypatch, command):
    store = builder.make(tmp_path)
    ranges = Source.ranges
    partitions_to_copy = Source.partitions_to_copy

    def then_delete(cut):
        def run(*arguments):
            found = cut(*arguments)
            sql(store, "DELETE FROM events WHERE position = 5")
            return found

        return run

    monkeypatch.setattr(Source, "ranges", then_delete(ranges))
    monkeypatch.setattr(Source, "partitions_to_copy", then_delete(partitions_to_copy))
    with pytest.raises(WorkbenchError, match="5 events were read of 6"):
        command(tmp_path)


def test_a_payload_in_pure_ascii_stays_so(tmp_path):
    store = builder.make(tmp_path, events=[event("a", "Opened.v1", {"currency": "€"})])
    append(store, "a", "Paid.v1", {"euros": 1})
    append(store, "a", "Paid.v2", '{"cents": 1}')
    passed(builder.migrate(tmp_path))
    assert sql(store, "SELECT data FROM events WHERE position = 2") == [('{"cents":100,"currency":"\\u20ac"}',)]
