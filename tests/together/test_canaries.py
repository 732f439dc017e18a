"""Marked values of every JSON type, and values computed from them, are in nothing that `wb` writes. The rest is."""

import csv
import hashlib
import json
import re

import builder
import pytest
from support import append, closed, codes, event, passed, wb, write
from together import clinic

from workbench import load, reports
from workbench.commands.compare import compare
from workbench.commands.hidden_ids import without_personal_ids
from workbench.events import Event
from workbench.runtime.accepted import digest_of

pytestmark = pytest.mark.slow


def in_every_format(root, report):
    """Check each format of a report, and return the report as the command line gives it."""
    shown = without_personal_ids(builder.load(root), report)
    for format in reports.FORMATS:
        clinic.assert_clean(reports.render(shown, format))
    return shown


def text_of(report):
    return "".join(reports.render(report, "text").split())


def oracle(folder):
    """Production has other states, with what the replay does not compute."""
    lines = []
    for stream_id, (name, salary, phone, *_) in clinic.PEOPLE.items():
        cents = int(salary.replace(".", ""))
        state = {"paid": 1, "cents": cents, "monthly": 0, "tripled": phone * 3, "unknown": cents // 1200}
        lines.append({"projection": "files", "key": stream_id, "state": state})
        lines.append({"projection": "salaries", "key": f"salaries/{name}", "state": {"cents": cents, "edition": 1}})
    lines.append({"projection": "by_diagnosis", "key": "zoster", "state": {"last": {"cents": 5381725}}})
    file = folder / "production.jsonl"
    file.write_text("\n".join(map(json.dumps, lines)))
    return file


def test_compare_shows_what_is_not_personal_and_explain_takes_its_keys(tmp_path, postgres):
    root = clinic.make(tmp_path / "new", postgres, more_events=[])
    base = clinic.make(tmp_path / "old", postgres, edition=1)
    changes = tmp_path / "changes.csv"
    report = in_every_format(root, compare(builder.load(root), str(base), changes=changes))
    clinic.assert_clean(changes.read_text())

    rows = {tuple(row[:3]): row[3:] for row in csv.reader(changes.read_text().splitlines())}
    assert rows["files", "patient-1", "paid"] == ["199.00", "398.00"]
    assert rows["files", "patient-1", "cents"] == ["(personal)", "(personal, changed)"]
    assert [finding.code for finding in report.findings] == ["state-changed"] * 3

    for projection, changed_by in (("files", "2events"), ("by_diagnosis", "waschangedby"), ("salaries", "by1event")):
        alias = next(key for name, key, _ in rows if name == projection and "personal-" in key)
        assert changed_by in text_of(in_every_format(root, builder.explain(root, alias)))


def test_a_difference_from_production_is_shown_and_accepted_without_its_values(tmp_path, database):
    root = clinic.make(tmp_path / "project", database, more_events=[])
    against = oracle(tmp_path)
    for show_values in (False, True):
        report = in_every_format(root, builder.replay(root, against=against, show_values=show_values))
        differences = [each for finding in report.findings for one in finding.examples for each in one["differences"]]
        assert {"path": "paid", "left": 398, "right": 1} in differences
    in_every_format(root, builder.explain(root, "patient-1", against))

    passed(in_every_format(root, builder.accept(root, against=against)))
    accepted = (root / "workbench.accepted.json").read_text()
    clinic.assert_clean(accepted)
    assert all(entry["keyed_by"] for entry in json.loads(accepted)["differences"])
    append(database, "newcomer", "Unhandled.v1", {})
    assert builder.replay(root, against=against).counts["differences_accepted"] == 8


def test_a_review_shows_unmarked_text_and_says_what_changed(tmp_path, database):
    root = clinic.make(tmp_path / "project", database, more_events=[])
    changes = tmp_path / "changes.csv"
    review = text_of(passed(in_every_format(root, builder.repair(root, dry_run=True, changes=changes))))
    clinic.assert_clean(changes.read_text())
    for shown in ('"199.00"', '"19.90"', '"2024-05-31"', '"INV-2041"', '"east"', "changed)"):
        assert shown in review
    assert "freely" not in review
    passed(in_every_format(root, builder.migrate(root, dry_run=True, show_values=True)))


def test_no_command_prints_or_commits_a_canary(tmp_path):
    root = clinic.make(tmp_path / "project", str(tmp_path / "events.db"), more_events=[])
    commands = [
        ["inspect"],
        ["review", "--approve"],
        ["lock"],
        ["check"],
        ["explain", "line-7533726"],
        ["copy", tmp_path / "copy.db", "--upcast"],
        ["repair", "fix", "--yes", "--show-values"],
        ["migrate", "--yes"],
        ["history"],
        ["rollback", "--yes"],
    ]
    for command in commands:
        outcome = wb(root, *command, "--verbose", format="text")
        assert outcome.status == 0, outcome
        clinic.assert_clean(outcome.text, has_stand_ins=command[0] in ("review", "check"))
    for file in (root / "workbench.lock", *root.glob("approved/*")):
        clinic.assert_clean(file.read_text(), has_stand_ins=True)


def test_what_a_handler_prints_or_raises_keeps_its_ordinary_words(tmp_path):
    root = clinic.make(
        tmp_path / "project", str(tmp_path / "events.db"), more_events=[clinic.bill("patient-2", "0.13")]
    )
    outcome = wb(root, "replay", format="text")
    clinic.assert_clean(outcome.text)
    assert "admitted to east" in outcome.err
    assert "no consent from …" in outcome.err
    assert "ValueError: unlucky 0.13 for" in outcome.out


def test_a_bad_event_of_a_personal_stream_is_accepted_without_its_id(tmp_path):
    bad = clinic.bill("line-7533726") | {"data": '{"amount": 3}'}
    root = clinic.make(tmp_path / "project", str(tmp_path / "events.db"), more_events=[bad])
    passed(builder.accept(root))
    accepted = (root / "workbench.accepted.json").read_text()
    assert "stream_id" not in accepted
    assert hashlib.sha256(b"line-7533726").hexdigest()[:10] not in accepted
    assert passed(builder.replay(root)).counts["events_skipped"] == 1

    stored = Event("line-7533726", "Billed", {"amount": 3}, version=1, recorded_at=bad["recorded_at"])
    assert list(load(root).upcast([stored])) == []


def test_accept_takes_a_former_alias_out_of_the_file(tmp_path):
    root = clinic.make(tmp_path / "project", str(tmp_path / "events.db"), more_events=[])
    against = tmp_path / "production.jsonl"
    states = {"patient-1": 398, "patient-2": 398, "line-7533726": 1}
    lines = [{"projection": "files", "key": key, "state": {"paid": paid}} for key, paid in states.items()]
    against.write_text("\n".join(map(json.dumps, lines)))
    former = {
        "code": "oracle-mismatch",
        "digest": digest_of("oracle-mismatch", "files", "line-7533726", [["paid", "398", "1"]]),
        "about": "files",
        "stream_id": "personal-" + hashlib.sha256(b"line-7533726").hexdigest()[:10],
        "reason": "an old bug",
    }
    write(root, {"workbench.accepted.json": {"format": 1, "differences": [former]}})
    passed(builder.replay(root, against=against))

    passed(builder.accept(root, against=against))
    accepted = (root / "workbench.accepted.json").read_text()
    assert not re.search(f"personal-|{former['digest']}", accepted)
    assert "an old bug" in accepted
    passed(builder.replay(root, against=against))


def staff(root, view, more_files=None):
    """Each salary is personal, and the third person has none."""
    salaries = {"emp-1": 5_400_000, "emp-2": 7_351_937}
    events = [event(key, "Paid.v1", {"salary": salary}) for key, salary in salaries.items()]
    files = {
        "schemas/Paid/v1.json": closed(salary={"type": "integer"} | clinic.MARK),
        "schemas/Hired/v1.json": closed(),
        "projections/views.py": f"from workbench import Projection\n{view}",
    }
    root.mkdir(exist_ok=True)
    builder.make(root, files | (more_files or {}), [*events, event("emp-3", "Hired.v1", {})])
    return root


def test_a_ranking_by_personal_values_is_hidden(tmp_path):
    view = """
pay = Projection("pay", key=lambda event: "all", result=lambda pay: sorted(pay, key=pay.get))
pay.on("Paid")(lambda state, event: state | {event.stream_id: event.data["salary"]})
"""
    assert 'state"(personal)"' in text_of(builder.explain(staff(tmp_path, view), "all")).replace("(absent)=>", "")


def test_production_is_hidden_where_the_replay_lacks_the_personal_event(tmp_path):
    view = """
pay = Projection("pay")
pay.on("Hired")(lambda state, event: {"monthly": 0})
pay.on("Paid")(lambda state, event: {"monthly": event.data["salary"] // 12})
"""
    root = staff(tmp_path, view, {"production.csv": "key,monthly\nemp-1,450000\nemp-2,612661\nemp-3,348976\nemp-4,1\n"})
    report = builder.replay(root, against=root / "production.csv")
    assert codes(report) == ["missing-in-replay", "oracle-mismatch"]
    assert "348976" not in text_of(report)
    assert codes(builder.explain(root, "emp-4", root / "production.csv")) == ["missing-in-replay"]


def test_a_bracket_that_only_a_stored_event_falls_into_is_a_leak(tmp_path):
    files = {
        "schemas/Paid/v2.json": closed(salary={"type": "integer"} | clinic.MARK, band="string"),
        "upcasters/steps.py": """
            from workbench import upcast

            @upcast("Paid.v1", to="Paid.v2")
            def banded(data):
                return {**data, "band": "middle" if data["salary"] * 7 // 1000 == 37800 else "other"}
            """,
    }
    root = staff(tmp_path, "", files)
    assert codes(builder.migrate(root)) == codes(builder.verify(root)) == ["personal-data-unmarked"]


def test_an_accepted_difference_outlasts_a_rewrite_of_other_streams(tmp_path):
    view = """
pay = Projection("pay")
pay.on("Paid")(lambda state, event: {"salary": event.data["salary"]})
"""
    dropping = 'from workbench import drop\ngone = drop("Hired.v1", reason="unused")'
    root = staff(tmp_path, view, {"production.csv": "key,salary\nemp-1,1\nemp-2,7351937\n", "upcasters/a.py": dropping})
    passed(builder.accept(root, against=root / "production.csv"))
    passed(builder.migrate(root, offline=True))
    assert passed(builder.replay(root, against=root / "production.csv")).counts["differences_accepted"] == 1


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ('event.metadata = {"bonus": event.data["salary"] // 10}', ["personal-data-unmarked"]),
        ('event.metadata = {"bonus": 5} if event.data["salary"] == 7_351_937 else None', []),
    ],
)
def test_a_repair_may_pick_by_a_personal_value_but_not_compute_from_it(tmp_path, body, found):
    head = "from workbench import repair\n@repair('fix', types=['Paid'])\ndef fix(event):\n    "
    report = builder.repair(staff(tmp_path, "", {"repairs/fix.py": head + body}), dry_run=True)
    assert codes(report) == found
    assert "735193" not in text_of(report)
