"""Which of production's rows is which row of the replay, and when the two count as equal."""

import builder
import pytest
from support import closed, codes, dump, event, only_finding, passed, sql, write

from workbench import reports
from workbench.errors import WorkbenchError

ORACLE = "[oracles.members]\ntables = true\n"
PROJECTION = """
from datetime import date
from decimal import Decimal

import sqlalchemy as sa
from workbench import SqlProjection

table = sa.Table("members", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True), {columns})
members = SqlProjection("members", tables=[table], leave_out=["id"], keys={keys})


@members.on("Joined")
def joined(session, event):
    data = event.data
    session.execute(table.insert().values(code=event.stream_id, value={value}))
"""
CODE = 'sa.Column("code", sa.String(40), nullable=False, unique=True, index=True)'
TEXT = 'sa.Column("value", sa.String(40))'
UNIQUE = 'sa.Column("value", sa.String(40), unique=True)'


def club(root, store, stored, rows, column=TEXT, value='data["value"]', values=("x", "y"), keys=None, marked=False):
    """The log has the streams a and b. Production's table has a note, which the projection does not know."""
    schema = closed(value={"type": "string", "x-personal": marked})
    projection = PROJECTION.format(columns=f"{CODE}, {column}", value=value, keys=keys)
    log = [event(stream, "Joined.v1", {"value": each}) for stream, each in zip("ab", values, strict=True)]
    files = {"schemas/Joined/v1.json": schema, "projections/members.py": projection}
    store = builder.make(root, files, log, store or root / "events.db", ORACLE)
    sql(
        store,
        f"CREATE TABLE members (id integer PRIMARY KEY, code varchar(40) NOT NULL, value {stored}, note varchar(9))",
        f"INSERT INTO members VALUES (10, 'a', {rows[0]}, 'first'), (20, 'b', {rows[1]}, 'second')",
    )
    return store


def rebuild(root, **options):
    return builder.rebuild(root, "members", **options)


def notes(store):
    return sql(store, "SELECT id, code, note FROM members ORDER BY id")


KEPT = [(10, "a", "first"), (20, "b", "second")]


@pytest.mark.parametrize("column", [TEXT, UNIQUE])
def test_a_row_with_one_stale_value_keeps_its_id_and_its_other_columns(tmp_path, column):
    store = club(tmp_path, None, "text", ("'stale'", "'y'"), column)
    assert passed(rebuild(tmp_path)).counts["rows_changed"] == 1
    assert notes(store) == KEPT


def test_keys_that_match_the_rows_differently_are_refused_until_one_is_named(tmp_path):
    store = club(tmp_path, None, "text UNIQUE", ("'y'", "'x'"), UNIQUE)
    finding = only_finding(rebuild(tmp_path))
    assert finding.code == "ambiguous-rows" and "keys={" in finding.fix
    folder = builder.ProjectFolder(tmp_path, store)
    folder.edit("projections/members.py", "keys=None", "keys={'members': ['cod']}")
    with pytest.raises(WorkbenchError, match=r"Did you mean 'members\.code'"):
        rebuild(tmp_path)
    folder.edit("projections/members.py", "'cod'", "'code'")
    passed(rebuild(tmp_path))
    assert notes(store) == KEPT


@pytest.mark.parametrize(
    ("stored", "type", "value", "values"),
    [
        ("uuid", "Uuid(as_uuid=False)", 'data["value"]', [f"00000000-0000-0000-0000-00000000000{n}" for n in (1, 2)]),
        ("date", "Date", 'date.fromisoformat(data["value"])', ["2024-01-01", "2024-01-02"]),
    ],
)
def test_required_unique_values_of_any_usual_type_can_swap(tmp_path, postgres, stored, type, value, values):
    rows = [f"'{each}'" for each in reversed(values)]
    column = f'sa.Column("value", sa.{type}, unique=True)'
    club(tmp_path, postgres, f"{stored} NOT NULL UNIQUE", rows, column, value, values, {"members": ["code"]})
    before = dump(postgres, "members")
    assert passed(rebuild(tmp_path)).counts["rows_changed"] == 2
    passed(builder.rollback(tmp_path))
    assert dump(postgres, "members") == before


def test_a_key_that_changes_only_in_case_is_rolled_back(tmp_path):
    store = club(tmp_path, None, "text", ("'x'", "'y'"))
    sql(
        store,
        "DROP TABLE members",
        "CREATE TABLE members (code text COLLATE NOCASE PRIMARY KEY, id integer, value text, note text)",
        "INSERT INTO members VALUES ('A', 10, 'x', 'first'), ('b', 20, 'y', 'second')",
    )
    before = sorted(dump(store, "members"))
    assert passed(rebuild(tmp_path)).counts["rows_added"] == 1
    passed(builder.rollback(tmp_path))
    assert sorted(dump(store, "members")) == before


def test_text_that_only_means_the_same_is_written(tmp_path):
    values = ["2024-01-01T11:00:00+01:00", "aaaaaaaa-0000-0000-0000-000000000000"]
    store = club(tmp_path, None, "text", ("'2024-01-01T10:00:00Z'", f"'{values[1].upper()}'"), values=values)
    passed(rebuild(tmp_path))
    assert [value for (value,) in sql(store, "SELECT value FROM members ORDER BY id")] == values


@pytest.mark.parametrize("value", ['Decimal(data["value"]) * Decimal("0.19")', 'sa.text("2.5 * 0.19")'])
def test_a_number_that_must_be_rounded_is_left_to_the_server(tmp_path, postgres, value):
    column = 'sa.Column("value", sa.Numeric(10, 2))'
    club(tmp_path, postgres, "numeric(10, 2)", ("0.48", "0.48"), column, value, ("2.50", "2.50"))
    assert codes(rebuild(tmp_path)) == ["needs-scratch"]
    write(tmp_path, {"workbench.toml": f"store = '{postgres}'\nscratch = '{postgres}'\n{ORACLE}"})
    assert "Nothing to rebuild" in passed(rebuild(tmp_path)).summary


@pytest.mark.parametrize(("second", "found"), [("Anna", ["needs-scratch"]), ("ánna ", ["needs-scratch"]), ("Bo", [])])
def test_texts_that_a_collation_takes_for_equal_are_left_to_the_server(tmp_path, mysql, second, found):
    club(tmp_path, mysql, "varchar(40)", ("'x'", "'y'"), values=("anna", second))
    assert codes(rebuild(tmp_path)) == found


def test_a_checkpoint_past_the_end_of_the_log_is_refused(tmp_path):
    store = club(tmp_path, None, "text", ("'stale'", "'y'"))
    write(tmp_path, {"workbench.toml": f"store = '{store}'\n{ORACLE}checkpoint = 9"})
    assert codes(builder.typed(tmp_path, "rebuild members --yes")) == ["checkpoint-ahead"]


def test_tables_elsewhere_are_not_rebuilt_from_a_copy_that_a_variable_names(tmp_path, monkeypatch):
    store = club(tmp_path, None, "text", ("'stale'", "'y'"))
    passed(builder.typed(tmp_path, f"copy {tmp_path / 'dev.db'}"))
    write(tmp_path, {"workbench.toml": f"{ORACLE}store = '{store}'"})
    monkeypatch.setenv("WB_STORE", str(tmp_path / "dev.db"))
    with pytest.raises(WorkbenchError, match="may be a copy"):
        rebuild(tmp_path, offline=True)


@pytest.mark.parametrize("value", ["None", "0"])
@pytest.mark.parametrize("command", ["replay", "rebuild members --dry-run"])
def test_a_column_that_the_projector_no_longer_fills_does_not_show_what_it_held(tmp_path, value, command):
    column = 'sa.Column("value", sa.Integer)'
    club(tmp_path, None, "integer", ("87651", "87652"), column, value, ("87651", "87652"), marked=True)
    shown = reports.render(builder.typed(tmp_path, command), "text")
    assert "(hidden" in shown and "8765" not in shown


def test_the_preview_says_of_the_new_hidden_value_that_it_changed(tmp_path):
    club(tmp_path, None, "text", ("'stale'", "'older'"), marked=True)
    shown = reports.render(builder.typed(tmp_path, "rebuild members --dry-run"), "text")
    assert '"(personal)" => "(personal, changed)"' in " ".join(shown.split())
