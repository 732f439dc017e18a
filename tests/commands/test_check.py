"""`wb check`: one verdict for all that a project allows, and short reports."""

import shutil

import pytest
from support import closed, event, make_store, wb, write

from workbench.commands.demo import create_bank

pytestmark = pytest.mark.slow

STEP = """
    from workbench import upcast

    @upcast("Paid.v1", to="Paid.v2", down=lambda data: {"price": data["cents"] / 100})
    def in_cents(data):
        return {"cents": round(data["price"] * 100)}
"""
OLD = {"workbench.toml": "store = 'events.db'", "schemas/Paid/v1.json": closed(price="number")}
NEW = {"schemas/Paid/v2.json": closed(cents="integer"), "upcasters/paid.py": STEP}


@pytest.fixture
def shop(tmp_path):
    root = write(tmp_path / "shop", OLD | NEW)
    make_store(root / "events.db", [event("a", "Paid.v1", {"price": 19.99})])
    return root


def test_each_run_names_the_next_thing_to_do(shop):
    assert "`wb review`" in wb(shop, "check").report["notes"][-1]
    wb(shop, "review", "--approve")
    assert wb(shop, "check").report["notes"] == ["Next: run `wb lock` when you release."]
    assert wb(shop, "check", "--locked").codes == ["not-locked"]
    wb(shop, "lock")
    done = wb(shop, "check", "--locked")
    assert (done.status, done.report["counts"]["events_read"]) == (0, 1)
    assert "The deploy was not checked" in done.report["summary"]
    assert "`wb check --base REF`" in done.report["notes"][-1]
    released = shutil.copytree(shop, shop.with_name("released"))
    assert wb(shop, "check", "--base", released).report["notes"][-1] == "There is nothing more to do."


def test_a_finding_that_two_parts_make_appears_once(shop):
    write(shop, {"upcasters/paid.py": STEP.replace("round(", "int(")})
    findings = wb(shop, "check").report["findings"]
    assert [(finding["code"], finding["count"]) for finding in findings] == [("lost-value", 1), ("not-reversible", 1)]


def test_what_only_the_store_shows_fails(shop):
    (shop / "events.db").unlink()
    make_store(shop / "events.db", [event("a", "Paid.v1", {"price": "free"})])
    assert wb(shop, "check").codes == ["invalid-event"]
    skipped = wb(shop, "check", "--no-store")
    assert skipped.status == 0 and "No stored event was checked" in skipped.report["summary"]


def test_a_store_that_is_not_there_is_named_and_one_that_was_asked_for_is_an_error(shop):
    (shop / "events.db").unlink()
    assert "events.db does not exist" in wb(shop, "check").report["summary"]
    make_store(shop / "events.db", [])
    assert "the store is empty" in wb(shop, "check").report["summary"]
    missing = wb(shop, "check", "--store", "other.db")
    assert missing.status == 2 and "wb check --no-store" in missing.err


def test_the_base_adds_the_deploy_check(shop, tmp_path):
    old = write(tmp_path / "old", OLD)
    assert wb(shop, "check", "--base", old).codes == ["old-cannot-read"]
    write(shop, {"workbench.toml": "store = 'events.db'\nwrites = ['Paid.v1']"})
    done = wb(shop, "check", "--base", old)
    assert done.status == 0 and "side by side" in done.report["summary"]


def test_a_broken_chain_is_all_that_is_said(shop):
    shutil.rmtree(shop / "upcasters")
    done = wb(shop, "check")
    assert done.codes == ["missing-step"] and "Nothing else can be checked" in done.report["summary"]


def test_the_project_may_lie_elsewhere(shop, tmp_path):
    assert wb(tmp_path, "check", "--project", "shop", "--output", "report.txt", format="text").status == 0
    assert "1 event" in (tmp_path / "report.txt").read_text()
    assert wb(tmp_path, "replay", "--project", "shop", "--output", "shop/events.db").status == 2


def test_reports_on_the_example_bank_are_short(tmp_path):
    create_bank(tmp_path, events=3000)

    def lines(*command):
        done = wb(tmp_path, *command, format="text")
        assert done.status == 0
        return len(done.out.splitlines())

    assert lines("check") <= 10
    assert lines("verify") <= 12 < lines("verify", "--verbose")
    assert lines("migrate", "--dry-run") <= 30
