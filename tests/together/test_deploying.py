"""Deploys, copies and partial replays, with the features that they meet. Each piece of advice is followed."""

import dataclasses

import builder
import pytest
from pydantic import BaseModel
from support import closed, codes, event, passed, sql, write
from together.choices import Choices

import workbench
from workbench import Event, Fault, WorkbenchError, reports

pytestmark = pytest.mark.slow

PAID = closed(cents="integer", channel={"enum": ["branch"]}) | {"additionalProperties": True}
BALANCE = """
from workbench import Projection
balance = Projection("balance", lambda: 0)
balance.on("Paid")(lambda state, event: state + event.data["cents"] - %s)
"""
WITHDRAWALS = 'balance.on("Withdrawn")(lambda state, event: state - event.data["cents"])'
OLD = {
    "workbench.toml": "[privacy]\n",
    "schemas/Paid/v1.json": PAID,
    "schemas/Noted/v1.json": closed(text="string"),
    "projections/balance.py": BALANCE % 0,
}
NEW_FIELDS = {"channel": {"enum": ["app", "branch"]}, "coupon": {"type": ["integer", "null"]}, "remark": {}}
STEP = 'from workbench import split, upcast\nstep = upcast("Noted.v1", to="Noted.v2"%s)(lambda d: {"note": d["text"]})'
NOTED_V2 = {
    "schemas/Noted/v2.json": closed(note="string"),
    "upcasters/noted.py": STEP % ', down=lambda data: {"text": data["note"]}',
}
NEW = NOTED_V2 | {
    "schemas/Paid/v1.json": PAID | {"properties": PAID["properties"] | NEW_FIELDS},
    "schemas/Withdrawn/v1.json": closed(cents="integer"),
    "projections/balance.py": BALANCE % '(event.data.get("coupon") or 0)' + WITHDRAWALS,
}
PROMISE = '[not_yet_written]\nPaid = { fields = ["coupon"], members = { channel = ["app"] } }\nWithdrawn = true'


def check_deploy(tmp_path, new, old=OLD):
    return builder.typed(write(tmp_path / "new", old | new), f"check-deploy --base {write(tmp_path / 'old', old)}")


def test_the_advised_settings_are_pasted_and_pass(tmp_path):
    report = check_deploy(tmp_path, NEW)
    assert report.details["deploy"]["old_cannot_read"] == ["Noted.v2", "Paid.v1", "Withdrawn.v1"]
    paste = report.details["settings_to_paste"]
    assert paste == {"writes": 'writes = ["Noted.v1"]', "not_yet_written": PROMISE}
    shown = [line.strip() for line in reports.render(report, "text").splitlines()]
    assert {paste["writes"], *PROMISE.splitlines()} <= set(shown)

    readers_first = NEW | {"workbench.toml": f"{paste['writes']}\n[privacy]\n{PROMISE}"}
    assert passed(check_deploy(tmp_path, readers_first)).notes[0] == "Deploy in any order. Going back is safe."
    passed(check_deploy(tmp_path, NEW, old=OLD | readers_first))


def test_a_schema_without_its_handler_does_not_read_a_new_type(tmp_path):
    only_schema = OLD | {"schemas/Withdrawn/v1.json": closed(cents="integer")}
    only_schema["workbench.toml"] = "[not_yet_written]\nWithdrawn = true"
    new = {"projections/balance.py": BALANCE % 0 + WITHDRAWALS, "workbench.toml": ""}
    assert codes(check_deploy(tmp_path, new, old=only_schema)) == ["old-cannot-read"]


SPLIT = """
from workbench import split
step = split("Noted.v1", into=["Noted.v2"])(lambda data: [("Noted.v2", {"note": data["text"]})])
"""


@pytest.mark.parametrize(
    ("step", "reason"),
    [(SPLIT, "through the split"), (STEP % "", "has no `down`"), (STEP % ", down=dict", "could go down")],
    ids=["split", "no down", "wrong down"],
)
def test_no_settings_are_advised_that_cannot_work(tmp_path, step, reason):
    report = check_deploy(tmp_path, NOTED_V2 | {"upcasters/noted.py": step})
    assert report.notes[0].startswith("Order: stop")
    assert reason in report.notes[0]
    assert "writes =" not in str(report.notes)
    assert "--down" not in str(report.notes)


ROWS = """
import sqlalchemy as sa
from workbench import SqlProjection

tables = sa.MetaData()
payers = sa.Table("payers", tables, sa.Column("id", sa.Text, primary_key=True))
payments = sa.Table("payments", tables, sa.Column("payer", sa.ForeignKey("payers.id")), sa.Column("n", sa.Text))
rows = SqlProjection("rows", tables=[payers, payments])

@rows.on("Noted")
def noted(session, event):
    session.execute(payers.insert().values(id=event.stream_id))

@rows.on("Paid")
def paid(session, event):
    session.execute(payments.insert().values(payer=%s, n=str(%s)))
"""


def test_sql_rows_that_depend_on_a_new_field_hold_it_back(tmp_path):
    old = OLD | {"projections/balance.py": ROWS % (None, 0)}
    new = {"schemas/Paid/v1.json": PAID | {"properties": PAID["properties"] | {"coupon": {"type": "integer"}}}}
    new["projections/balance.py"] = ROWS % (None, "event.data.get('coupon')")
    assert 'fields = ["coupon"]' in check_deploy(tmp_path, new, old).notes[0]


MODELS = """
from pydantic import BaseModel

class Line(BaseModel):
    cents: int
    %s

class Paid(BaseModel):
    lines: list[Line]
"""
LINES = """
from workbench import Projection
total = Projection("total", lambda: 0)
total.on("Paid")(lambda state, event: state + sum(%s for line in event.model.lines))
"""


def test_a_field_that_the_old_model_ignores_is_held_back_in_pyproject(tmp_path):
    config = "[tool.workbench]\nmodels = 'events'\n"
    releases = {"old": ("", "line.cents"), "new": ("tax: int = 0", "line.cents + line.tax")}
    for name, (field, amount) in releases.items():
        files = {"pyproject.toml": config, "events.py": MODELS % field, "projections/total.py": LINES % amount}
        passed(builder.typed(write(tmp_path / name, files), "schemas"))
    command = f"check-deploy --base {tmp_path / 'old'}"
    table = builder.typed(tmp_path / "new", command).details["settings_to_paste"]["not_yet_written"]
    assert table == '[tool.workbench.not_yet_written]\nPaid = { fields = ["lines[].tax"] }'
    passed(builder.typed(write(tmp_path / "new", {"pyproject.toml": config + table}), command))


class Paid(BaseModel):
    cents: int
    channel: str = "branch"
    coupon: int | None = None


@dataclasses.dataclass
class Noted:
    note: str


def test_downcast_takes_models_and_keeps_the_promise(tmp_path):
    project = workbench.load(write(tmp_path, OLD | NEW | {"workbench.toml": f"writes = ['Noted.v1']\n{PROMISE}"}))
    paid = Paid(cents=5)
    stored = project.downcast([Event("a", "Paid", paid), Event("a", "Noted", None, model=Noted("x"))])
    assert list(stored) == [
        Event("a", "Paid", {"cents": 5, "channel": "branch"}, version=1, model=paid),
        Event("a", "Noted", {"text": "x"}, version=1),
    ]
    assert [each.version for each in project.downcast([Event("a", "Noted", {"note": "x"})], to=[])] == [2]

    broken = [("Withdrawn", {"cents": 5}), ("Paid", Paid(cents=5, coupon=0)), ("Paid", Paid(cents=5, channel="app"))]
    for type, data in broken:
        with pytest.raises(Fault, match="not-yet-written"):
            list(project.downcast([Event("a", type, data)]))


def test_downcast_names_the_field_that_was_set(tmp_path):
    class Remarked(Paid):
        remark: str = ""

    promise = "[not_yet_written]\nPaid = { fields = ['coupon', 'remark'] }"
    project = workbench.load(write(tmp_path, OLD | NEW | {"workbench.toml": promise}))
    with pytest.raises(Fault, match="the field `remark`"):
        list(project.downcast([Event("a", "Paid", Remarked(cents=5, remark="x"))]))


def test_a_new_member_in_a_map_is_held_back(tmp_path):
    def paid_by(*members):
        return {"schemas/Paid/v1.json": closed(by={"type": "object", "additionalProperties": {"enum": members}})}

    old = {"workbench.toml": ""} | paid_by("web")
    new = paid_by("web", "app")
    paste = check_deploy(tmp_path, new, old).details["settings_to_paste"]["not_yet_written"]
    assert '"by.*" = ["app"]' in paste
    passed(check_deploy(tmp_path, new | {"workbench.toml": paste}, old))

    project = workbench.load(tmp_path / "new")
    assert list(project.downcast([Event("a", "Paid", {"by": {"app": "web"}})]))
    with pytest.raises(Fault, match="not-yet-written"):
        list(project.downcast([Event("a", "Paid", {"by": {"example.com": "app"}})]))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("Withdrawm = true", "'Withdrawn'"),
        ("Withdrawn = false", "must be `true`"),
        ("'Noted.v2' = true", "`writes`"),
        ("Paid = { field = ['coupon'] }", "'fields'"),
        ("Paid = { fields = ['cupon'] }", "'coupon'"),
        ("Paid = { fields = ['note'] }", "has no field"),
        ("Paid = { members = { channel = ['ap'] } }", "'app'"),
    ],
)
def test_an_unknown_name_is_an_error_with_a_hint(tmp_path, line, hint):
    write(tmp_path, OLD | NEW | {"workbench.toml": f"[not_yet_written]\n{line}"})
    with pytest.raises(WorkbenchError, match=hint):
        builder.check_upcasters(tmp_path)


def test_a_migration_keeps_the_promise(tmp_path):
    log = [event("a", "Noted.v1", {"text": "x"})]
    builder.make(tmp_path, OLD | NOTED_V2, log, config="[not_yet_written]\nNoted = { fields = ['note'] }")
    assert codes(builder.migrate(tmp_path)) == ["held-back"]
    write(tmp_path, {"workbench.toml": "store = 'events.db'"})
    passed(builder.migrate(tmp_path))


def test_a_repair_keeps_the_promise(tmp_path):
    repair = "from workbench import repair\nfix = repair('fix', types=['Paid'])(lambda e: e.data.update(coupon=1))"
    log = [event("a", "Paid.v1", {"cents": 1, "channel": "branch"})]
    builder.make(tmp_path, OLD | NEW | {"repairs/fix.py": repair}, log, config=PROMISE)
    assert codes(builder.repair(tmp_path)) == ["held-back"]


def test_only_a_whole_replay_blames_a_sql_handler(tmp_path):
    log = [event("payer", "Noted.v1", {"text": "x"}), event("a", "Paid.v1", {"cents": 1, "channel": "branch"})]
    builder.make(tmp_path, OLD | NOTED_V2 | {"projections/balance.py": ROWS % ("'payer'", 0)}, log)
    assert "excused: rows raised IntegrityError on Paid." in reports.render(builder.explain(tmp_path, "a"), "text")
    for command in ("explain a", "replay --stream a", "verify --stream a --repeat 1"):
        summary = passed(builder.typed(tmp_path, command)).summary
        assert "rows was checked only in part" in summary
        assert "failed on 1 event" in summary
    assert "in part" not in passed(builder.migrate(tmp_path, dry_run=True)).summary

    sql(tmp_path / "events.db", "DELETE FROM events WHERE stream_id = 'payer'")
    assert codes(builder.replay(tmp_path)) == ["handler-crashed"]


@pytest.mark.parametrize(
    "chosen",
    [Choices(layout="own", read_model="sql"), Choices(layout="framework", events="app", read_model="stream")],
    ids=str,
)
def test_a_project_works_on_its_copies(team_with, chosen):
    team = team_with(chosen)
    team.release(is_changed=True)
    team.passes("copy plain.jsonl")
    assert "Production was not asked" in team.passes("replay --store plain.jsonl").summary
    team.passes("copy safe.db --anonymize")
    team.passes("verify --repeat 1 --store safe.db")
    team.passes("inspect --store safe.db")
    team.passes("migrate --yes --store safe.db")
    team.passes("rollback --yes --store safe.db")


def noted(tmp_path, layout):
    log = [event("a", "Noted.v1", {"text": "x"}), event("a", "Noted.v1", {"text": "y"})]
    return builder.make(tmp_path, OLD | NOTED_V2, log, config=f"[layout]\n{layout}")


def test_a_layout_that_finds_its_columns_in_a_copy_does_not_misread_it(tmp_path, database):
    store = noted(tmp_path, "sequence = 'version'\nversion = ''")
    sql(store, "UPDATE events SET version = sequence")
    for copy in (database.replace("events.db", "copy.db"), tmp_path / "copy.jsonl"):
        passed(builder.copy(tmp_path, copy))
        report = passed(builder.replay(builder.load(tmp_path, copy)))
        assert report.counts["events_upcast"] == 2
        assert "was read as a copy" in report.notes[-1]


def test_a_mistyped_layout_is_not_set_aside_for_the_configured_store(tmp_path, monkeypatch):
    store = noted(tmp_path, "table = 'evnts'")
    for named in (None, f"{tmp_path}/schemas/../events.db"):
        with pytest.raises(WorkbenchError, match="evnts"):
            builder.replay(builder.load(tmp_path, named))

    write(tmp_path, {"workbench.toml": "[layout]\ntable = 'evnts'"})
    monkeypatch.setenv("WB_STORE", store)
    assert "[layout] does not fit" in builder.replay(tmp_path).notes[-1]
    for in_file in ("", "store = 'development.db'"):
        write(tmp_path, {"workbench.toml": f"{in_file}\n[layout]\ntable = 'evnts'"})
        with pytest.raises(WorkbenchError, match="evnts"):
            builder.migrate(tmp_path)
