"""`verify` and `migrate` ask every witness, and hold stored events to the rules on values."""

import shutil

import builder
import pytest
from samples import FLAGS
from support import closed, codes, dump, event, only_finding, passed, sql, wb, write

from workbench import WorkbenchError

OPEN = {"type": "object", "properties": {"price": {"type": "number"}}, "required": ["price"]}
TOTAL = """
    from workbench import Projection

    total = Projection("total", initial=lambda: {"cents": 0})

    @total.on("Paid")
    def paid(state, event):
        state["cents"] += event.data["cents"]
"""


def shop(root, payloads, body='round(d["price"] * 100)', options="", config=""):
    step = f"""
        from workbench import Example, upcast

        @upcast("Paid.v1", to="Paid.v2", {options})
        def in_cents(d):
            return {{"cents": {body}}}
    """
    files = {"schemas/Paid/v1.json": OPEN, "schemas/Paid/v2.json": closed(cents="integer")}
    events = [event(f"s{number % 7}", "Paid.v1", it) for number, it in enumerate(payloads)]
    return builder.make(
        root, files | {"upcasters/steps.py": step, "projections/total.py": TOTAL}, events, config=config
    )


@pytest.mark.parametrize(
    ("code", "payload", "changes"),
    [
        ("lost-value", {"price": 19.99}, {"body": 'int(d["price"] * 100)'}),
        ("wrong-factor", {"price": 5}, {"body": 'round(d["price"] * 10)'}),
        ("lost-field", {"price": 5}, {"body": "500"}),
        ("lost-field", {"price": 5, "coupon": "secret"}, {}),
        ("not-reversible", {"price": 1.004}, {"options": 'down=lambda d: {"price": d["cents"] / 100}'}),
        ("wrong-example", {"price": 5}, {"options": 'examples=[Example({"price": 1}, gives={"cents": 10})]'}),
    ],
)
def test_a_wrong_value_stops_the_migration(tmp_path, code, payload, changes):
    before = dump(store := shop(tmp_path, [payload], **changes))
    for report in (builder.verify(tmp_path), builder.migrate(tmp_path)):
        assert codes(report) == [code]
        assert "secret" not in str(list(report.findings))
    assert dump(store) == before


def test_what_only_generated_inputs_reach_stops_nothing(tmp_path):
    shop(tmp_path, [{"price": 5}, {"price": 2.5}], 'int(d["price"] * 100) if d["price"] > 0 else 1 / 0')
    assert not builder.check_upcasters(tmp_path).ok
    assert "No witness judged the values of 1 of 1 step." in passed(builder.migrate(tmp_path)).summary


def test_the_lock_is_asked(tmp_path):
    shop(tmp_path, [{"price": 5}])
    builder.lock(tmp_path)
    builder.ProjectFolder(tmp_path).edit("upcasters/steps.py", "* 100)", "* 100) + (d['price'] == 7)")
    assert codes(builder.migrate(tmp_path)) == ["changed-step"]


def test_the_oracle_is_asked_and_named_as_a_witness(tmp_path):
    config = "[oracles.total]\nquery = 'SELECT id AS KEY, cents FROM totals'"
    store = shop(tmp_path, [{"price": 5}], config=config)
    sql(store, "CREATE TABLE totals AS SELECT 's0' AS id, 501 AS cents")
    assert codes(builder.migrate(tmp_path)) == ["oracle-mismatch"]
    sql(store, "UPDATE totals SET cents = 500")
    report = passed(builder.verify(tmp_path))
    assert report.summary.endswith("Production agrees on 1 state.")
    fields = {"price": {"in": 1, "out": 0}, "cents": {"in": 0, "out": 1}}
    assert report.details["values"] == [
        {"step": "Paid.v1 -> Paid.v2", "events": 1, "fields": fields, "witnesses": ["oracle"]}
    ]


@pytest.mark.slow
def test_the_base_is_asked_about_the_streams_that_it_can_read(tmp_path):
    (new := tmp_path / "new").mkdir()
    store = shop(new, [{"price": 5}, {"price": 6}])
    sql(store, "UPDATE events SET version = 2, data = '{\"cents\": 600}' WHERE position = 2")
    old = shutil.copytree(new, tmp_path / "old", ignore=shutil.ignore_patterns("upcasters", "v2.json"))
    write(old, {"projections/total.py": TOTAL.replace('data["cents"]', 'data["price"] * 100')})
    report = passed(builder.verify(new, base=str(old), workers=1))
    assert report.summary.endswith("The base agrees on 1 state. It cannot replay 1 stream.")
    write(old, {"projections/total.py": TOTAL.replace('data["cents"]', 'data["price"] * 1000')})
    assert wb(new, "migrate", "--yes", "--base", old).codes == ["state-changed"]


@pytest.mark.slow
def test_verify_and_the_check_see_every_event(tmp_path):
    payloads = [{"price": number + 1000} for number in range(3000)]
    store = shop(tmp_path, [*payloads, {"price": 1, "a": 1}])
    for command in (["verify"], ["check-upcasters", "--store", store]):
        (finding,) = wb(tmp_path, *command).report["findings"]
        assert (finding["code"], finding["examples"][0]["position"]) == ("lost-field", 3001)


@pytest.mark.parametrize(
    ("snapshot", "differs"),
    [
        ('{"cents": 500}', []),
        ('{"cents": 500, "frozen": true}', ["frozen"]),
        ('{"cents": 9, "frozen": true}', ["cents", "frozen"]),
    ],
)
def test_a_snapshot_of_another_shape_is_still_compared(tmp_path, snapshot, differs):
    table = '{ table = "snapshots", stream_id = "id", sequence = "at", state = "state" }'
    store = shop(tmp_path, [{"price": 5}], config=f"[layout]\nsnapshots = [{table}]\n[oracles.total]\nsnapshots = true")
    sql(store, f"CREATE TABLE snapshots AS SELECT 's0' AS id, 1 AS at, '{snapshot}' AS state")
    report = builder.replay(tmp_path)
    assert [it["path"] for it in only_finding(report).examples[0]["differences"]] == differs if differs else report.ok


@pytest.mark.parametrize(
    ("row", "agrees"),
    [
        ('" a ",0.3,"one\r\ntwo"', True),
        ('" a ",0.30000000000000004,"one\ntwo"', True),
        ('" a ",0.3000001,"one\ntwo"', False),
        (' a ,0.3,"one\ntwo"', False),
        ('" a ",0.3,"one two"', False),
    ],
)
def test_exports_agree_when_they_are_correct(tmp_path, row, agrees):
    view = """
        from workbench import Projection

        view = Projection("view")
        view.on("Noted")(lambda state, event: {"sum": 0.1 + 0.2, "text": "one\\r\\ntwo"})
    """
    builder.make(tmp_path, {"projections/view.py": view}, [event(" a ", "Noted", {})])
    (tmp_path / "truth.csv").write_bytes(f"Key,sum,text\r\n{row}\r\n".encode())
    assert builder.replay(tmp_path, against=tmp_path / "truth.csv").ok == agrees


def test_only_another_store_may_lack_the_oracle(tmp_path):
    store = shop(tmp_path, [{"price": 5}], config="[oracles.total]\nquery = 'SELECT id AS key, cents FROM totals'")
    with pytest.raises(WorkbenchError, match="totals"):
        builder.verify(tmp_path)
    copy = builder.load(tmp_path, shutil.copy(store, tmp_path / "copy.db"))
    assert "Production was not asked about total" in passed(builder.verify(copy)).summary


def test_an_inverse_is_asked_about_every_event(tmp_path):
    payloads = [{"price": number + 1000} for number in range(3000)] + [{"price": 0.29}]
    shop(tmp_path, payloads, 'int(d["price"] * 100)', 'down=lambda d: {"price": d["cents"] / 100}')
    assert "not-reversible" in codes(builder.verify(tmp_path))


def test_a_snapshot_is_no_witness_for_another_streams_step(tmp_path):
    table = '{ table = "snapshots", stream_id = "id", sequence = "at", state = "state" }'
    config = f"[layout]\nsnapshots = [{table}]\n[oracles.total]\nsnapshots = true"
    store = shop(tmp_path, [{"price": 5}, {"price": 6}], config=config)
    sql(store, """UPDATE events SET version = 2, data = '{"cents": 600}' WHERE position = 2""")
    sql(store, """CREATE TABLE snapshots AS SELECT 's1' AS id, 1 AS at, '{"cents": 600}' AS state""")
    assert passed(builder.verify(tmp_path)).counts["steps_without_witness"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "value", ["(seen.update({len(seen): 0}), len(seen))[1]", "seen.setdefault(data['n'], len(seen))"]
)
@pytest.mark.parametrize("command", [["verify"], ["migrate", "--yes"]])
def test_a_step_that_keeps_state_is_not_repeatable(tmp_path, value, command):
    step = FLAGS["upcasters/set.py"].replace('"added": 1', f'"added": {value}').replace("@up", "seen = {}\n        @up")
    builder.make(tmp_path, {**FLAGS, "upcasters/set.py": step}, [event("a", "Set.v1", {"n": n}) for n in range(3)])
    assert wb(tmp_path, *command).codes == ["not-repeatable"]


@pytest.mark.slow
def test_state_that_only_two_events_of_one_stream_reach_is_found(tmp_path):
    value = "seen.setdefault(data['n'], len(seen)) if data['n'] * 3 in (51, 54) else 1"
    step = FLAGS["upcasters/set.py"].replace('"added": 1', f'"added": {value}').replace("@up", "seen = {}\n        @up")
    log = [event(f"s{n // 10}", "Set.v1", {"n": n}) for n in range(5000)]
    builder.make(tmp_path, {**FLAGS, "upcasters/set.py": step}, log)
    assert wb(tmp_path, "migrate", "--yes").codes == ["not-repeatable"]


def test_a_counter_that_no_sampled_event_reaches_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.replay.samples.SAMPLE_SIZE", 1)
    step = FLAGS["upcasters/set.py"].replace('"added": 1', '"added": data["n"] or next(ids)')
    files = {**FLAGS, "upcasters/set.py": step.replace("@up", "ids = iter(range(99))\n        @up")}
    builder.make(tmp_path, files, [event("a", "Set.v1", {"n": n}) for n in range(50)])
    assert [it.code for it in builder.verify(tmp_path).findings] == ["not-repeatable"]
