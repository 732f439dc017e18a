"""A property of the example bank's domain, written as a user of `workbench.testing` would."""

from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given

import workbench
from workbench.testing import streams

pytestmark = pytest.mark.slow

bank = workbench.load(Path(__file__).parents[2])


def cents(event):
    """What an event of any version adds to the account."""
    if event.type in ("CashTaken", "MoneyWithdrawn"):
        return -event.data["cents"]
    if event.type == "MoneyDeposited" and "cents" in event.data:
        return event.data["cents"]
    return Decimal(event.data.get("euros") or event.data.get("opening_euros") or 0) * 100


@given(streams(bank))
def test_no_money_appears_or_vanishes(stored):
    assert sum(map(cents, bank.upcast(stored))) == sum(map(cents, stored))
