import subprocess
import sys

import pytest
from hypothesis import find, given, settings
from support import REPO, closed

from workbench import WorkbenchError, load, upcast
from workbench.testing import assert_sound, payloads, streams

BANK = load(REPO)


@settings(max_examples=30)
@given(payloads("LoanRequested.v1", BANK))
def test_payloads_are_valid_and_the_caller_s_own(payload):
    assert payload.pop("cents") >= 0
    assert all(contact.pop("phone") is not None for contact in payload["contacts"])


def test_streams_mix_versions_and_bring_their_context():
    def mixed(events):
        return {1, 4} <= {event.version for event in events if event.type == "MoneyDeposited"}

    events = find(streams(BANK, types=["MoneyDeposited"]), mixed, settings=settings(phases=["generate"]))
    assert "AccountOpened" in [event.type for event in events]
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert {event.version for event in BANK.upcast(events) if event.type == "MoneyDeposited"} == {4}


def test_an_unknown_kind_is_an_error():
    with pytest.raises(WorkbenchError, match="Did you mean"):
        payloads("MoneyDeposted.v1", BANK)


@pytest.mark.slow
def test_the_assertion_on_a_chain_and_on_a_step(bank):
    assert_sound(project=bank.root, examples=5)
    wrong = upcast("MoneyDeposited.v3", to="MoneyDeposited.v4")(lambda data: data)
    with pytest.raises(AssertionError, match=r"(?s)'channel' is required.*Example\(\{'cents': 0"):
        assert_sound(wrong, project=bank.root)


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_the_plugin_makes_each_step_a_test(bank):
    bank.edit("upcasters/loans.py", ', discards=["contacts[].fax"]', "")
    printed = pytest_in(bank.root)
    assert "1 failed, 9 passed" in printed, printed
    assert "FAILED workbench.toml::LoanRequested.v1 -> LoanRequested.v2" in printed
    assert "loses 'contacts[].fax'" in printed


@pytest.mark.slow
def test_the_plugin_is_idle_unless_asked(bank):
    (bank.root / "workbench.toml").unlink()
    test = "import sys\ndef test(): assert 'workbench.checks.check' not in sys.modules"
    bank.write({"pyproject.toml": "[tool.workbench]", "test_idle.py": test})
    assert "1 passed" in pytest_in(bank.root)
    assert "1 passed, 10 deselected" in pytest_in(bank.root, "--wb", "-k", "CashTaken", "--wb-examples", "5")


@pytest.mark.slow
def test_strategies_pass_the_default_health_checks(bank):
    test = """
        from hypothesis import given, settings, strategies
        from workbench.testing import payloads, streams

        @settings(derandomize=True, deadline=None)
        @given(streams())
        def test_streams(events): assert events

        @settings(derandomize=True, deadline=None, max_examples=5)
        @given(strategies.data())
        def test_made_inside_a_test(data): assert data.draw(payloads("A.v1", "other"))["a"].isdigit()
    """
    schema = closed(a={"type": "string", "pattern": "^[0-9]{3}$"})
    bank.write({"test_it.py": test, "other/workbench.toml": "", "other/schemas/A/v1.json": schema})
    assert "2 passed" in (printed := pytest_in(bank.root, "test_it.py")), printed
