"""`wb review`: which examples it shows, what it saves, and what the saved ones then catch."""

import json
import os
import re
import subprocess
import sys

import builder
import pytest
from support import closed, codes, event, only_finding, passed, write

from workbench import WorkbenchError, reports

OLD = closed(
    price="number",
    country="string",
    name={"type": "string", "x-personal": True},
    born={"type": "integer", "x-personal": True},
    note="string",
    extra={"type": "object"},
)
NEW = closed(
    cents="integer", **{name: OLD["properties"][name] for name in ("country", "name", "born", "note", "extra")}
)
STEP = """
    from workbench import upcast

    def rate(country):
        if country == "CH":
            return 108
        return 100 if country != "XX" else 200

    @upcast("Paid.v1", to="Paid.v2")
    def gross(data):
        return {"cents": round(data.pop("price") * rate(data["country"])), **data}
"""
SECRETS = ["Quillfeather", "Zoë", "1987", "gate code", "4471", "quill@example.org", "customer-77"]


def paid(price, country="DE"):
    data = {"price": price, "country": country, "name": "Zoë Quillfeather", "born": 1987, "note": "gate code 4471"}
    return event("customer-77", "Paid.v1", data | {"extra": {"quill@example.org": ["gate code"] * 40}})


@pytest.fixture
def shop(folder):
    folder.write({"schemas/Paid/v1.json": OLD, "schemas/Paid/v2.json": NEW, "upcasters/paid.py": STEP})
    return folder.fill([*(paid(n + 10) for n in range(700)), paid(20, "CH"), paid(-3.5)])


def shown(report):
    return " ".join(reports.render(report, "text").split())


def test_a_few_examples_cover_the_branches_and_the_sorts(shop):
    report = passed(builder.review(shop))
    (step,) = report.details["review"]
    given = [example["given"][0] for example in step["examples"]]
    assert report.counts["examples"] == len(given) <= 3
    assert any(payload["country"] == "CH" for payload in given)
    assert any(payload["price"] < 0 and payload["price"] % 1 for payload in given)
    assert [text.partition(": ")[2] for text in step["untaken"]] == ['`country != "XX"` is never false']
    assert re.search(r"- price: \d+ \+ cents: \d+", shown(report))
    assert "`wb review --approve`" in report.summary
    assert not (shop.root / "approved").exists()


def test_no_stored_personal_value_or_free_text_is_shown_or_saved(shop):
    report = passed(builder.review(shop, approve=True))
    saved = (shop.root / "approved/Paid.v1.json").read_text(encoding="utf-8")
    everything = saved + "".join(reports.render(report, format) for format in reports.FORMATS)
    assert [secret for secret in SECRETS if secret in everything] == []
    assert len(saved) < 2500


def test_approved_examples_are_a_witness_until_the_step_changes(shop):
    assert "`wb review`" in " ".join(shop.verify().notes)
    builder.review(shop, approve=True)
    assert passed(shop.verify()).details["values"][0]["witnesses"] == ["approved"]
    assert "Nothing to review" in passed(builder.review(shop)).summary

    shop.edit("upcasters/paid.py", "108", "107")
    for report in (shop.check_upcasters(), shop.migrate()):
        assert "not-as-approved" in codes(report)
    assert builder.review(shop, approve=True).counts["steps_approved"] == 1
    passed(shop.migrate())


def test_without_a_store_the_examples_are_generated(shop):
    (step,) = passed(builder.review(shop.root, approve=True)).details["review"]
    assert (step["generated"], step["untaken"]) == (True, [])
    assert {"CH", "XX"} <= {example["given"][0]["country"] for example in step["examples"]}


def test_an_absent_field_is_covered_though_no_branch_shows_it(folder):
    step = "import workbench\nstep = workbench.upcast('A.v1', to='A.v2')(lambda data: {'size': data.get('n', 4)})"
    schemas = {"schemas/A/v1.json": closed(n="integer") | {"required": []}, "schemas/A/v2.json": closed(size="integer")}
    folder.write(schemas | {"upcasters/a.py": step})
    folder.fill([*(event("a", "A.v1", {"n": n + 5}) for n in range(300)), event("a", "A.v1", {})])
    assert builder.review(folder, approve=True).counts["examples"] == 2
    assert codes(folder.edit("upcasters/a.py", "4", "12").migrate()) == ["not-as-approved"]


def test_a_dry_run_shows_the_same_events(shop):
    (samples,) = [table for table in passed(shop.migrate(dry_run=True)).tables if table.title == "Samples"]
    assert len(samples.rows) == builder.review(shop).counts["examples"]
    assert any('"CH"' in before for _, before, _ in samples.rows)
    assert not any(secret in str(samples.rows) for secret in SECRETS[:-1])


def test_a_value_that_alone_takes_its_branch_is_not_saved(shop):
    checksum = sum("Zoë Quillfeather".encode())
    shop.edit(
        "upcasters/paid.py", 'rate(data["country"])', f'(101 if sum(data["name"].encode()) == {checksum} else 100)'
    )
    report = builder.review(shop, approve=True)
    assert "Quillfeather" not in shown(report)
    assert not (shop.root / "approved").exists()
    assert "No stand-in" in only_finding(report).message


def test_the_context_has_stand_ins_too(folder):
    step = """
        from workbench import upcast

        @upcast("Paid.v1", to="Paid.v2", needs=["Opened"])
        def with_owner(data, context):
            by = context.event.metadata["by"] if context.event.recorded_at.year < 2020 else context.event.stream_id
            return {"by": by, "owner": context.earlier("Opened")["owner"]}
    """
    schemas = {"Paid/v1": closed(), "Paid/v2": closed(by="string", owner="string"), "Opened/v1": closed(owner="string")}
    folder.write({f"schemas/{name}.json": schema for name, schema in schemas.items()} | {"upcasters/paid.py": step})
    early = {"recorded_at": "2019-05-01T10:00:00+00:00", "metadata": '{"by": "quill@example.org"}'}
    opened = event("customer-77", "Opened.v1", {"owner": "Quillfeather"})
    folder.fill([opened, event("customer-77", "Paid.v1", {}, **early), event("customer-77", "Paid.v1", {})])
    assert passed(builder.review(folder, approve=True)).counts["examples"] == 2
    saved = (folder.root / "approved/Paid.v1.json").read_text(encoding="utf-8")
    assert [secret for secret in SECRETS if secret in saved] == []
    assert codes(folder.edit("upcasters/paid.py", "< 2020", "< 2000").migrate()) == ["not-as-approved"]


def test_a_step_that_fails_on_a_stored_event_is_not_approved(shop):
    shop.edit("upcasters/paid.py", "return 108", "raise ValueError")
    assert codes(builder.review(shop, approve=True)) == ["step-crashed"]
    assert not (shop.root / "approved").exists()


def test_a_file_survives_an_editor_and_a_broken_one_is_named(shop):
    builder.review(shop, approve=True)
    file = shop.root / "approved/Paid.v1.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()), indent=4), encoding="utf-8-sig", newline="\r\n")
    write(shop.root, {"approved/settings.json": {"colour": "green"}})
    assert "Nothing to review" in builder.review(shop).summary
    file.write_text("<<<<<<< HEAD")
    with pytest.raises(WorkbenchError, match=r"Paid\.v1\.json cannot be read"):
        shop.check_upcasters()


def test_an_unknown_type_is_an_error(shop):
    with pytest.raises(WorkbenchError, match="Did you mean 'Paid'"):
        builder.review(shop, type="Payd")


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "is_saved"), [("y", True), ("n", False)])
def test_a_terminal_is_asked(shop, answer, is_saved):
    keyboard, terminal = os.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [sys.executable, "-m", "workbench", "review", "--store", shop.store]
    done = subprocess.run(command, cwd=shop.root, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert "- price" in done.stderr
    assert (done.returncode, (shop.root / "approved").exists()) == (0, is_saved)
