"""An `eventsourcing` application in three generations: old events; upcasters for them; and no trace of either."""

import json
import os
import sys
from datetime import date
from decimal import Decimal
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.dispatch import singledispatchmethod
from eventsourcing.domain import Aggregate
from eventsourcing.persistence import Transcoding
from eventsourcing.system import Follower

GENERATION = int(os.environ["GENERATION"])


class DateAsText(Transcoding):
    type, name = date, "date_iso"
    encode, decode = staticmethod(date.isoformat), staticmethod(date.fromisoformat)


class Wallet(Aggregate):
    def __init__(self):
        self.cents, self.fees, self.last_day = 0, 0, None

    class Paid(Aggregate.Event):
        day: date
        if GENERATION == 1:
            amount: Decimal
        else:
            cents: int
            class_version = 2

        def apply(self, wallet):
            wallet.cents += int(self.amount * 100) if GENERATION == 1 else self.cents
            wallet.last_day = self.day

        if GENERATION == 2:

            @staticmethod
            def upcast_v1_v2(state):
                state["cents"] = int(state.pop("amount") * 100)

    class Charged(Aggregate.Event):
        cents: int

        def apply(self, wallet):
            wallet.fees += self.cents

    if GENERATION < 3:

        class PaidWithFee(Aggregate.Event):
            day: date
            cents: int
            fee: int

            def apply(self, wallet):
                wallet.cents, wallet.fees, wallet.last_day = wallet.cents + self.cents, wallet.fees + self.fee, self.day


class Voucher(Aggregate):
    def __init__(self, code):
        self.code = code


class Transcodings:
    def register_transcodings(self, transcoder):
        super().register_transcodings(transcoder)
        transcoder.register(DateAsText())


class Wallets(Transcodings, Application[UUID]):
    snapshotting_intervals = {Wallet: 3}  # noqa: RUF012


class Audit(Transcodings, Follower[UUID]):
    seen = 0

    @singledispatchmethod
    def policy(self, event, processing):
        self.seen += 1


def main(action):
    app = Wallets()
    ids = [it.originator_id for it in app.recorder.select_notifications(1, 1000) if it.topic.endswith("Wallet.Created")]
    wallets = [app.repository.get(UUID(str(each))) for each in ids]
    if action == "follow":
        audit = Audit()
        audit.follow(app.name, app.notification_log)
        audit.pull_and_process(app.name)
        return audit.seen
    if action == "open":
        wallets = [Wallet() for _ in range(3)]
        app.save(*wallets, Voucher("welcome"))
    for day in range(1, {"open": 4, "append": 2, "load": 0}[action]):
        for number, wallet in enumerate(wallets):
            paid = {"amount": Decimal("0.29") * day + number} if GENERATION == 1 else {"cents": 7}
            wallet.trigger_event(Wallet.Paid, day=date(2024, GENERATION, day), **paid)
            if action == "open" and day != 2:
                wallet.trigger_event(Wallet.PaidWithFee, day=date(2023, 1, day), cents=100, fee=day)
            app.save(wallet)
    return {it.id.hex: {"cents": it.cents, "fees": it.fees, "last_day": str(it.last_day)} for it in wallets}


if __name__ == "__main__":
    import wallets  # so that topics have the module's name

    print(json.dumps(wallets.main(sys.argv[1])))
