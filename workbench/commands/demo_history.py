"""The example bank's history. It is seeded, so a change in the order of the random draws changes every example."""

import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

_Event = tuple[str, str, Any]  # its stream, its kind and its payload


class BankHistory:
    """Four years of events, each year written by a later release."""

    def __init__(self) -> None:
        self.balances: Counter[str] = Counter()  # kept as production would
        self._random = random.Random(2021)
        self._accounts: list[tuple[str, str]] = []  # each with its currency
        self._written = 0

    def events(self, count: int) -> Iterator[_Event]:
        """Yield events until there are at least `count`."""
        while self._written < count:
            events = self._next_events(year=4 * self._written // count)
            self._written += len(events)
            yield from events

    def _next_events(self, year: int) -> list[_Event]:
        roll = self._random.random()
        cents = self._random.randrange(100, 50_000)
        if not self._accounts:
            return [self._open_account(year, cents)]

        account, currency = self._random.choice(self._accounts)
        if roll < 0.04:
            return [self._open_account(year, cents)]
        if roll < 0.07:
            return [self._request_loan(year, cents)]
        if roll < 0.09:
            return _change_address(account, year, cents)
        if roll < 0.13 and year < 3:
            return [(account, "AccountPinged.v1", {"millis": cents % 200})]
        if roll < 0.45 and self.balances[account] >= cents:
            return [self._withdraw(account, year, cents)]
        return [self._deposit(account, currency, year, cents)]

    def _open_account(self, year: int, cents: int) -> _Event:
        number = len(self._accounts) + 1
        account = f"account-{number:04}"
        currency = self._random.choice(["EUR", "CHF", "GBP"]) if year else "EUR"
        self._accounts.append((account, currency))
        self.balances[account] = 0 if year else cents

        owner = {"name": f"Holder {number}", "email": f"holder{number}@example.com"}
        if year == 0:
            return account, "AccountOpened.v1", {**owner, "opening_euros": _euros(cents)}
        if year == 1:
            return account, "AccountOpened.v2", {**owner, "currency": currency}
        return account, "AccountOpened.v3", {"owner": owner, "currency": currency}

    def _request_loan(self, year: int, cents: int) -> _Event:
        kind = "LoanRequested.v2"
        contact = {"phone": f"+1 202 555 01{cents % 100:02}"}
        if year < 2:
            kind = "LoanRequested.v1"
            contact["fax"] = "+1 202 555 0100"
        income = self._random.randrange(20, 120) * 100_000
        loan = {"cents": cents * 150, "yearly_income_cents": income, "contacts": [contact]}
        return f"loan-{self._written:05}", kind, loan

    def _withdraw(self, account: str, year: int, cents: int) -> _Event:
        self.balances[account] -= cents
        kind = "CashTaken.v1" if year == 0 else "MoneyWithdrawn.v1"
        return account, kind, {"cents": cents}

    def _deposit(self, account: str, currency: str, year: int, cents: int) -> _Event:
        self.balances[account] += cents
        channel = self._random.choice(["branch", "transfer", "app"])
        payload_by_year = [
            {"euros": _euros(cents)},
            {"cents": cents},
            {"cents": cents, "currency": currency},
            {"cents": cents, "currency": currency, "channel": channel},
        ]
        return account, f"MoneyDeposited.v{year + 1}", payload_by_year[year]


def _change_address(account: str, year: int, seed: int) -> list[_Event]:
    street = {"street": f"{seed % 90 + 1} Example Road"}
    city = {"city": f"Town {seed % 40 + 1}"}
    if year < 2:
        return [(account, "StreetChanged.v1", street), (account, "CityChanged.v1", city)]
    return [(account, "AddressChanged.v1", street | city)]


def _euros(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02}"
