"""Runs that must not pass for want of a comparison, and correct code that must not fail."""

import builder
import pytest
from samples import MIXED_LOG, ONE_TO_ONE, PLAIN_LOG, RENUMBERING
from support import append, codes, event, only_finding, passed, sql, write

from workbench.replay import tasks
from workbench.stores.source import Selection

TOTAL = ONE_TO_ONE["projections/total.py"]


def handling(result, options=""):
    code = f"from workbench import Projection\np = Projection('p', {options})\n@p.on('Paid')\ndef f(state, event):\n"
    return {**ONE_TO_ONE, "projections/p.py": f"{code}    {result}"}


def against(root, text, *selection):
    return builder.replay(write(root, {"o.csv": text}), *selection, against=root / "o.csv")


def test_an_oracle_whose_columns_are_all_empty_and_unknown_checks_nothing(tmp_path):
    builder.make(tmp_path)
    assert codes(against(tmp_path, "key,centz\na,\nb,")) == ["nothing-checked"]
    passed(against(tmp_path, "key,cents,closed\na,77,\nb,205,"))


def test_a_column_finds_its_field_in_any_case(tmp_path):
    builder.make(tmp_path)
    passed(against(tmp_path, "KEY,Cents\na,77\nb,205"))
    assert codes(against(tmp_path, "KEY,Cents\na,\nb,205")) == ["oracle-mismatch"]


@pytest.mark.parametrize(
    ("oracle", "cause"),
    [
        ('key,name\na,"Zoë "\nb,Zoë', "only in the spaces around them"),
        ("key,name\na,Zoe\u0308\nb,Zoë", "NFC or NFD"),
        ("key,name,exported\na,Zoë,today\nb,Zoë,today", "a column 'exported' that the state lacks"),
        ('key,name\na,Zoë\nb,Zoë\n" c",Zoë', "key has spaces around it"),
        ("key,name\na,Zoë\nb,Zoë\ne\u0308,Zoë", "key has accents as separate characters"),
    ],
)
def test_a_slip_of_the_export_is_named(tmp_path, oracle, cause):
    builder.make(tmp_path, handling("return {'name': 'Zo\\u00eb'}"))
    rows = [f"{'p' if at else 'projection'},{row}" for at, row in enumerate(oracle.split("\n"))]
    assert cause in only_finding(against(tmp_path, "\n".join(rows))).message


def test_a_real_difference_beside_a_slip_is_not_put_down_to_the_export(tmp_path):
    builder.make(tmp_path)
    report = against(tmp_path, "key,cents,exported\na,1,today\nb,2,today")
    assert only_finding(report).message == "A state of total differs from production's."


def test_a_missing_number_is_null_and_each_time_format_is_tried(tmp_path):
    state = "{'limit': 5 if event.stream_id == 'a' else None, 'day': '2024-01-31', 'at': '2024-01-31T10:30:00Z'}"
    builder.make(tmp_path, handling(f"return {state}"), config='[csv]\ntime_format = ["%d.%m.%Y", "%d.%m.%Y %H:%M"]')
    times = "31.01.2024,31.01.2024 10:30"
    passed(against(tmp_path, f"projection,key,limit,day,at\np,a,5,{times}\np,b,NULL,{times}"))


def test_a_cell_keeps_its_leading_space_and_may_be_long(tmp_path):
    builder.make(tmp_path, handling("return ' ' + 'x' * 200_000"), PLAIN_LOG[:3:2])
    passed(against(tmp_path, f"projection,key,text\np,a, {'x' * 200_000}"))


def test_a_file_that_was_asked_for_must_be_compared(tmp_path):
    builder.make(tmp_path, handling("return 1", "key=lambda event: 'all'"))
    assert codes(against(tmp_path, "projection,key,n\np,all,999", Selection(streams=("a",)))) == ["nothing-checked"]


def test_a_configured_file_speaks_only_for_its_own_projection(tmp_path):
    oracles = "[oracles.p]\nfile = 'o.csv'\n[oracles.total]\nfile = 'o.csv'"
    totals = "projection,key,cents\ntotal,a,77\ntotal,b,205\n"
    builder.make(tmp_path, {**handling("return 1"), "o.csv": totals + "p,a,1\np,b,1"}, config=oracles)
    assert passed(builder.replay(tmp_path)).counts["states_compared"] == 4
    assert codes(builder.replay(write(tmp_path, {"o.csv": totals}))) == ["nothing-checked"]


def test_a_checkpoint_between_the_parts_of_a_merge_still_judges_the_stream(tmp_path):
    files = {**RENUMBERING, "o.csv": "key,cents\na,999\nb,200"}
    builder.make(tmp_path, files, MIXED_LOG, config="[oracles.total]\nfile = 'o.csv'\ncheckpoint = 3")
    assert codes(builder.replay(tmp_path)) == ["oracle-mismatch"]
    passed(builder.replay(write(tmp_path, {"o.csv": "key,cents\na,100\nb,200"})))


def test_a_snapshot_taken_during_the_replay_is_not_ahead(tmp_path, monkeypatch):
    pointer = '{ table = "snaps", stream_id = "id", sequence = "at", state = "state" }'
    store = builder.make(tmp_path, config=f"[oracles.total]\nsnapshots = true\n[layout]\nsnapshots = [{pointer}]")
    sql(store, "PRAGMA journal_mode = WAL", """CREATE TABLE snaps AS SELECT 'b' id, 1 at, '{"cents": 200}' state""")
    loop = tasks.Loop

    def after_a_write(*arguments):
        append(store, "b", "Paid.v2", {"cents": 1})
        sql(store, """INSERT INTO snaps VALUES ('b', 3, '{"cents": 206}')""")
        return loop(*arguments)

    monkeypatch.setattr(tasks, "Loop", after_a_write)
    passed(builder.replay(tmp_path))


def test_each_projection_needs_snapshots_of_its_own_shape(tmp_path):
    pointer = '{ table = "snaps", stream_id = "id", sequence = "at", state = "state" }'
    config = f"[oracles]\ntotal.snapshots = true\np.snapshots = true\n[layout]\nsnapshots = [{pointer}]"
    store = builder.make(tmp_path, handling("return {'other': 1}"), config=config)
    sql(store, """CREATE TABLE snaps AS SELECT 'b' id, 1 at, '{"cents": 200}' state""")
    assert only_finding(builder.replay(tmp_path)).message.endswith("a state of p.")


@pytest.mark.parametrize("type", ["Payd", "paid", "Paid.v3"])
def test_a_handler_for_a_misspelt_type_is_a_finding(tmp_path, type):
    builder.make(tmp_path, {**ONE_TO_ONE, "projections/total.py": TOTAL.replace('"Paid"', repr(type))})
    finding = only_finding(builder.replay(tmp_path))
    assert (finding.code, finding.line, finding.message[-20:]) == ("unknown-type", 5, "Did you mean 'Paid'?")


def test_a_schema_folder_that_is_spelled_otherwise_is_a_finding(tmp_path):
    files = {**ONE_TO_ONE, "schemas/order_placed/v1.json": {}}
    builder.make(tmp_path, files, [*PLAIN_LOG, event("c", "OrderPlaced", {})])
    assert codes(builder.replay(tmp_path)) == ["unknown-type"]


def test_a_handler_may_wait_only_for_a_type_that_has_a_schema(tmp_path):
    builder.make(tmp_path, {**ONE_TO_ONE, "projections/total.py": TOTAL.replace('"Paid"', '"Paid", "Closed"')})
    assert codes(builder.replay(tmp_path)) == ["unknown-type"]
    write(tmp_path, {"schemas/Closed/v1.json": {}})
    passed(builder.replay(tmp_path))


@pytest.mark.slow
def test_an_accepted_event_is_skipped_only_for_the_accepted_cause(tmp_path):
    steps = ONE_TO_ONE["upcasters/money.py"]
    files = {**ONE_TO_ONE, "upcasters/money.py": steps.replace('data["euros"] * 100', '100 // data["euros"]')}
    builder.make(tmp_path, files, [*PLAIN_LOG, event("z", "Paid.v1", {"euros": 0})])
    assert builder.accept(tmp_path).counts["accepted"] == 1
    passed(builder.verify(tmp_path))
    write(tmp_path, {"upcasters/money.py": steps.replace("* 100", "or None")})
    assert codes(builder.replay(tmp_path)) == ["invalid-output"]
    counts = passed(builder.accept(tmp_path, "again")).counts
    assert (counts["accepted"], counts["removed"]) == (1, 1)


def test_many_bad_events_of_one_stream_are_accepted_without_a_replay_for_each(tmp_path, capsys):
    steps = ONE_TO_ONE["upcasters/money.py"].replace('data["euros"] * 100', "print('called') + 1")
    events = [event("z", "Paid.v1", {"euros": n}) for n in range(50)]
    builder.make(tmp_path, {**ONE_TO_ONE, "upcasters/money.py": steps}, [PLAIN_LOG[0], *events])
    assert passed(builder.accept(tmp_path)).counts["accepted"] == 50
    assert capsys.readouterr().err.count("called") <= 4 * 50


def test_accepting_against_a_file_keeps_what_was_accepted_of_the_oracle(tmp_path):
    files = {**ONE_TO_ONE, "o.csv": "key,cents\na,1\nb,205", "other.csv": "key,cents\na,77\nb,2"}
    builder.make(tmp_path, files, config="[oracles.total]\nfile = 'o.csv'")
    for file in (None, tmp_path / "other.csv"):
        passed(builder.accept(tmp_path, against=file))
    passed(builder.replay(tmp_path))


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (handling("return '\\ud800'"), "state-not-comparable"),
        (handling("return __import__('ctypes').pointer(__import__('ctypes').c_int())"), "state-not-comparable"),
        (handling("raise __import__('asyncio').CancelledError"), "handler-crashed"),
        (handling("pass", "result=lambda state: exit()"), "handler-crashed"),
    ],
)
def test_odd_states_and_exceptions_are_findings(tmp_path, files, code):
    builder.make(tmp_path, files)
    assert codes(builder.replay(tmp_path, states=tmp_path / "states.jsonl")) == [code]


@pytest.mark.slow
def test_a_base_exception_in_a_step_shows_no_stored_text(tmp_path, capfd):
    steps = ONE_TO_ONE["upcasters/money.py"].replace("return {**data,", "raise BaseException(context.event) #")
    builder.make(
        tmp_path,
        {**ONE_TO_ONE, "upcasters/money.py": steps},
        [event("a", "Paid.v2", {"cents": 1}, metadata='"canary"')],
    )
    assert codes(builder.replay(tmp_path, workers=1)) == ["worker-died"]
    printed = capfd.readouterr().err
    assert ("money.py" in printed, "canary" in printed) == (True, False)


@pytest.mark.slow
def test_the_keys_of_a_personal_map_stay_hidden_in_a_state(tmp_path):
    schema = {"properties": {"contacts": {"type": "object", "x-personal": True}}}
    files = {"schemas/Paid/v1.json": schema, "projections/p.py": handling("return event.data")["projections/p.py"]}
    builder.make(tmp_path, files, [event("a", "Paid.v1", {"contacts": {"canary@example.com": True}})])
    assert "canary" not in repr(builder.explain(tmp_path, "a").tables)
