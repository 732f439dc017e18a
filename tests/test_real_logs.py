"""The public logs in ../shared/data, through the real command."""

import csv
import gzip
import hashlib
import json
import shutil
from contextlib import closing

import pytest
from support import FINES, REPO, connect, load_fines, shared, sql, wb, write

pytestmark = pytest.mark.slow


@pytest.fixture
def fines(tmp_path):
    return shutil.copytree(REPO / "benchmarks/road_fines", tmp_path / "fines")


def proves_the_routes_agree(outcome):
    counts = outcome.report["counts"]
    assert (outcome.status, counts["events_read"], counts["streams"]) == (0, 561_470, 150_370), outcome
    assert (counts["states_compared"], counts["states_different"], counts["events_split"]) == (69_715, 0, 150_370)


def paid_cents(folder, store):
    assert wb(folder, "replay", "--store", store, "--states", "states.jsonl").status == 0
    return sum(json.loads(line)["state"]["paid_cents"] for line in (folder / "states.jsonl").read_text().splitlines())


def digest(store):
    found = hashlib.sha256()
    with closing(connect(store)) as connection:
        for row in connection.execute(
            f"SELECT {'CAST(e AS text)' if '://' in store else '*'} FROM events e ORDER BY position"
        ):
            found.update(repr(row).encode())
    return found.digest()


@pytest.mark.long
def test_road_fines_as_json_lines(fines):
    proves_the_routes_agree(wb(fines, "verify", "--store", shared(FINES)))
    assert paid_cents(fines, shared(FINES)) == 360_146_453


@pytest.mark.long
def test_road_fines_on_mysql(fines, mysql):
    proves_the_routes_agree(wb(fines, "verify", "--store", load_fines(mysql)))
    assert paid_cents(fines, mysql) == 360_146_453


def test_loans_as_a_semicolon_csv(tmp_path):
    with gzip.open(shared("data/logs/loans/events.jsonl.gz"), "rt") as file:
        rows = [{**it.pop("data"), **it} for it in map(json.loads, file)]
    with (tmp_path / "loans.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for it in rows for name in it}), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    outcome = wb(tmp_path, "inspect", "--store", "loans.csv")
    counts = [outcome.report["counts"][it] for it in ("events_read", "streams", "types")]
    assert (outcome.status, counts) == (0, [262_200, 13_087, 24])


@pytest.mark.long
def test_road_fines_migrate_and_roll_back_with_all_that_hangs_on_the_table(fines, database):
    load_fines(database)
    postgres = "://" in database
    sql(database, "ALTER TABLE events ADD region text DEFAULT 'north'", "CREATE INDEX by_type ON events (type)")
    sql(database, "CREATE VIEW payments AS SELECT * FROM events WHERE type = 'Payment'")
    if postgres:
        body = "CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$"
        sql(database, body, "CREATE TRIGGER guard BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION guard()")
        sql(database, "GRANT SELECT ON events TO PUBLIC")
        furniture = (
            "SELECT oid, CAST(relacl AS text) FROM pg_class WHERE relname IN ('events', 'by_type', 'payments') "
            "UNION SELECT oid, CAST(tgenabled AS text) FROM pg_trigger WHERE tgname = 'guard' ORDER BY 1"
        )
    else:
        sql(database, "CREATE TRIGGER guard BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'no'); END")
        furniture = (
            "SELECT sql FROM sqlite_master WHERE name IN ('events', 'by_type', 'payments', 'guard') ORDER BY name"
        )
    before = digest(database), sql(database, furniture)
    assert len(before[1]) == 4
    proves_the_routes_agree(wb(fines, "migrate", "--store", database, "--offline", "--yes"))  # it runs `verify` first
    assert sql(database, furniture) == before[1]
    assert sql(database, "SELECT count(*) FROM payments WHERE version = 2 AND region = 'north'") == [(77_601,)]
    assert paid_cents(fines, database) == 360_146_453
    assert wb(fines, "rollback", "--store", database, "--offline", "--yes").status == 0
    assert (digest(database), sql(database, furniture)) == before


@pytest.mark.long
def test_road_fines_repair_writes_only_the_changed_rows(fines):
    store = load_fines(fines / "fines.db")
    chosen = "SELECT stream_id FROM events WHERE type = 'Payment' GROUP BY 1 HAVING count(*) = 2 ORDER BY 1 LIMIT 50"
    repair = f"""
        from workbench import repair

        @repair("fix", types=["Payment"])
        def one_cent_more(event):
            if event.stream_id in { {id for (id,) in sql(store, chosen)} }:
                event.data["cents"] += 1
    """
    write(fines, {"repairs/fix.py": repair, "workbench.toml": f"store = '{store}'"})
    shutil.copy(store, fines / "before.db")
    counts = wb(fines, "repair", "fix", "--yes").report["counts"]
    assert (counts["rows_written"], counts["states_different"]) == (100, 50)
    changed = "SELECT type, count(*) FROM (SELECT * FROM events EXCEPT SELECT * FROM old.events) GROUP BY 1"
    assert sql(store, f"ATTACH '{fines}/before.db' AS old", changed) == [("Payment", 100)]


@pytest.mark.long
def test_road_fines_against_the_fine_systems_own_totals(fines):
    paid = shared("data/logs/road-fines/paid.jsonl.gz")
    write(fines, {"workbench.toml": f"store = '{load_fines(fines / 'fines.db')}'\n[oracles.paid]\nfile = '{paid}'"})
    counts = wb(fines, "replay").report["counts"]
    assert (counts["states_different"], counts["states_compared"]) == (50, 69_715)
    story = wb(fines, "explain", "A22233", format="text").out
    assert all(it in story for it in ("4900 => 8700", '"total_paid_cents":9800', "13600", "never has production's"))
    assert wb(fines, "accept", "--reason", "the system counted some payments twice").report["counts"]["accepted"] == 50
    assert wb(fines, "replay").status == 0
    steps = fines / "upcasters/fines.py"
    steps.write_text(steps.read_text().replace("round(", "int("))
    assert wb(fines, "replay").report["counts"]["states_different"] > 3000


def test_loans_under_a_new_rule(tmp_path):
    decide = """
        from workbench import Projection

        outcome = Projection("outcome", lambda: {"outcome": "undecided"})
        NAMES = {"A_DECLINED": "declined", "A_CANCELLED": "cancelled", "A_APPROVED": "approved"}

        @outcome.on("A_SUBMITTED")
        def submitted(state, event):
            if int(event.data["case:AMOUNT_REQ"]) > LIMIT:
                state["outcome"] = "declined"

        @outcome.on(*NAMES)
        def decided(state, event):
            if state["outcome"] == "undecided":
                state["outcome"] = NAMES[event.type]
    """
    for name, limit in (("old", "10**9"), ("new", "25_000")):
        write(tmp_path / name, {"workbench.toml": "", "projections/outcome.py": decide.replace("LIMIT", limit)})
    outcome = wb(tmp_path / "new", "compare", "--base", "../old", "--store", shared("data/logs/loans/events.jsonl.gz"))
    assert (outcome.status, outcome.report["counts"]["states_different"]) == (1, 830)
    moves = {(it["from"], it["to"]): it["count"] for it in outcome.report["details"]["changes"][0]["transitions"]}
    assert moves == {("cancelled", "declined"): 418, ("approved", "declined"): 335, ("undecided", "declined"): 77}
