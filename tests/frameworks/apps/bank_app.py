"""The newest generation of the application that wrote the sample `eventsourcing` stores."""

from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate


def to_cents(state, old, new):
    state[new] = int(state.pop(old) * 100)


def to_owner(state):
    state["owner"] = {"name": state.pop("full_name"), "email": state.pop("email")}


class Account(Aggregate):
    class_version = 3

    def __init__(self, owner, currency):
        self.owner, self.currency, self.balance_cents = owner, currency, 0
        self.last_transaction_id = self.interest_paid_until = None
        self.closed = False

    @staticmethod
    def upcast_v1_v2(state):
        state["currency"] = "EUR"

    @staticmethod
    def upcast_v2_v3(state):
        to_owner(state)
        to_cents(state, "balance", "balance_cents")

    class Opened(Aggregate.Created):
        owner: dict
        currency: str
        class_version = 3

        @staticmethod
        def upcast_v1_v2(state):
            state["currency"] = "EUR"

        @staticmethod
        def upcast_v2_v3(state):
            to_owner(state)

    class Deposited(Aggregate.Event):
        transaction_id: UUID
        amount_cents: int
        channel: str
        class_version = 3

        def apply(self, account):
            account.balance_cents += self.amount_cents
            account.last_transaction_id = self.transaction_id

        @staticmethod
        def upcast_v1_v2(state):
            state["channel"] = "branch"

        @staticmethod
        def upcast_v2_v3(state):
            to_cents(state, "amount", "amount_cents")

    class Withdrawn(Aggregate.Event):
        transaction_id: UUID
        amount_cents: int
        class_version = 2

        def apply(self, account):
            account.balance_cents -= self.amount_cents
            account.last_transaction_id = self.transaction_id

        @staticmethod
        def upcast_v1_v2(state):
            to_cents(state, "amount", "amount_cents")

    class InterestAccrued(Aggregate.Event):
        rate: Decimal
        period_end: datetime

        def apply(self, account):
            account.balance_cents += int((account.balance_cents * self.rate).quantize(1, ROUND_HALF_UP))
            account.interest_paid_until = self.period_end

    class Closed(Aggregate.Event):
        reason: str

        def apply(self, account):
            account.closed = True


class Bank(Application[UUID]):
    pass
