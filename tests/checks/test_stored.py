import pytest
from support import event, make_store, wb

pytestmark = pytest.mark.slow

OPENED = event("a", "AccountOpened.v1", {"name": "A", "email": "a@example.com", "opening_euros": "1.00"})


def test_only_an_explicit_store_is_read(bank):
    make_store(bank.root / "events.db", [OPENED, event("a", "MoneyDeposited.v1", {"euros": "secret"})])
    bank.write({"workbench.toml": 'store = "events.db"'})
    assert wb(bank.root, "check-upcasters").status == 0
    outcome = wb(bank.root, "check-upcasters", "--store", "events.db")
    assert (outcome.codes, outcome.report["counts"]["events_read"]) == (["invalid-event"], 2)
    assert "secret" not in outcome.text


def test_stranded_kinds_are_counted(bank):
    loan = event("b", "LoanRequested.v1", {"cents": 1, "yearly_income_cents": 1, "contacts": []})
    make_store(bank.root / "events.db", [OPENED, *[event("a", "MoneyDeposited.v9", {})] * 2, *[loan] * 3])

    def stranded():
        findings = wb(bank.root, "check-upcasters", "--store", "events.db").report["findings"]
        return {each["message"].split()[0]: each["count"] for each in findings if each["code"] == "stranded-kind"}

    assert stranded() == {"MoneyDeposited.v9": 2}
    (bank.root / "upcasters/loans.py").unlink()
    assert stranded() == {"MoneyDeposited.v9": 2, "LoanRequested.v1": 3}
