"""What a team would write without `wb`, for the generated logs. Run: python baselines.py NAME STORE"""

import json
import sqlite3
import sys
import time
import uuid
from pathlib import Path


def in_cents(data):
    return {"cents": data["euros"] * 100, "reference": data["reference"]}


def in_euros(data):
    return {**data, "currency": "EUR"}


def deposited(state, data):
    return {"cents": state["cents"] + data["cents"]}


STEPS = {1: in_cents, 2: in_euros}
QUERY = "SELECT stream_id, version, CAST(data AS text) FROM events ORDER BY position"


def connect(store):
    return __import__("psycopg").connect(store) if "://" in store else sqlite3.connect(store, timeout=60)


def fold(store, decode, validators=None):
    states = {}
    connection = connect(store)
    for stream_id, version, text in connection.cursor().execute(QUERY):
        data = decode(text)
        if validators:
            validators[version].validate(data)
        while version < 3:
            data, version = STEPS[version](data), version + 1
            if validators:
                validators[version].validate(data)
        states[stream_id] = deposited(states.get(stream_id) or {"cents": 0}, data)


def floor(store):
    import msgspec

    fold(store, msgspec.json.Decoder().decode)


def script(store):
    fold(store, json.loads)


def validating_script(store):
    from jsonschema import Draft202012Validator

    folder = Path(__file__).parent / "generated/schemas/Deposited"
    fold(
        store, json.loads, {n: Draft202012Validator(json.loads((folder / f"v{n}.json").read_text())) for n in (1, 2, 3)}
    )


def placed(state, data):
    items = sum(line["quantity"] for line in data["lines"])
    return {"amount": state["amount"] + data["total"]["amount"], "items": state["items"] + items}


ORDER_STEPS = {
    1: lambda data: {**data, "total": {"amount": data["total"], "currency": "EUR"}},
    2: lambda data: {**data, "channel": "web"},
}


def orders_floor(store):
    from msgspec.json import decode

    states = {}
    for stream_id, version, text in connect(store).execute(QUERY):
        data = decode(text)
        while version < 3:
            data, version = ORDER_STEPS[version](data), version + 1
        states[stream_id] = placed(states.get(stream_id) or {"amount": 0, "items": 0}, data)


def orders_upcast(store, validate=True):
    """The same loop, with `project.upcast` in place of the steps."""
    from msgspec.json import decode

    from workbench import Event, load

    states, project = {}, load(Path(__file__).parent / "orders", validate=validate)
    stored = (Event(id, "OrderPlaced", decode(text), version) for id, version, text in connect(store).execute(QUERY))
    for event in project.upcast(stored):
        states[event.stream_id] = placed(states.get(event.stream_id) or {"amount": 0, "items": 0}, event.data)


def orders_upcast_unvalidated(store):
    orders_upcast(store, validate=False)


def orders_projector(store):
    """The projector in a plain loop, with a commit for each event, on a file that is not synced."""
    import tempfile

    import sqlalchemy as sa
    from msgspec.json import decode
    from orders import sql
    from sqlalchemy.orm import Session

    from workbench import Event

    with tempfile.TemporaryDirectory() as folder, sa.create_engine(f"sqlite:///{folder}/rows.db").connect() as db:
        for setting in ("synchronous = OFF", "journal_mode = MEMORY", "locking_mode = EXCLUSIVE"):
            db.exec_driver_sql(f"PRAGMA {setting}").close()
        sql.Base.metadata.create_all(db)
        db.commit()
        session = Session(db)
        for stream_id, version, text in connect(store).execute(QUERY):
            data = decode(text)
            while version < 3:
                data, version = ORDER_STEPS[version](data), version + 1
            sql.placed(session, Event(stream_id, "OrderPlaced", data))
            session.commit()


def rewrite(store, many=False):
    """As in an Alembic revision: no undo and no check."""
    import sqlalchemy as sa

    engine = sa.create_engine(store.replace("://", "+psycopg://") if "://" in store else f"sqlite:///{store}")
    columns = sa.Column("position", sa.Integer, primary_key=True), sa.Column("version", sa.Integer)
    events = sa.Table("events", sa.MetaData(), *columns, sa.Column("data", sa.JSON))
    with engine.begin() as connection:
        old = connection.execute(sa.select(events).where(events.c.version == 1)).all()
        new = ((row.position, in_euros(in_cents(row.data))) for row in old)
        if many:
            statement = events.update().where(events.c.position == sa.bindparam("at")).values(version=3)
            connection.execute(statement, [{"at": position, "data": data} for position, data in new])
        else:
            for position, data in new:
                connection.execute(events.update().where(events.c.position == position).values(version=3, data=data))


def rewrite_many(store):
    rewrite(store, many=True)


def _application(store):
    from eventsourcing.application import Application

    return Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": f"{store}.library"})


if sys.argv[1:2] in (["library"], ["prepare_library"]):
    from eventsourcing.domain import Aggregate

    class Account(Aggregate):
        class Opened(Aggregate.Created):
            pass

        class Deposited(Aggregate.Event):
            cents: int
            currency: str
            reference: str
            class_version = 3

            @staticmethod
            def upcast_v1_v2(state):
                state["cents"] = state.pop("euros") * 100

            @staticmethod
            def upcast_v2_v3(state):
                state["currency"] = "EUR"

            def apply(self, account):
                account.cents = getattr(account, "cents", 0) + self.cents


def prepare_library(store):
    """The same log in the `eventsourcing` library's table. Its first event of a stream must create the aggregate."""
    _application(store)

    def rows():
        for stream_id, sequence, version, data, at in connect(store).execute(
            "SELECT stream_id, sequence, version, data, recorded_at FROM events ORDER BY position"
        ):
            state = {**json.loads(data), **({"class_version": 3} if version == 3 else {})}
            name, state = (
                ("Opened", {"originator_topic": "__main__:Account"}) if sequence == 1 else ("Deposited", state)
            )
            state["timestamp"] = {"_type_": "datetime_iso", "_data_": at}
            id = uuid.uuid5(uuid.NAMESPACE_OID, stream_id).hex
            yield id, sequence, f"__main__:Account.{name}", json.dumps(state).encode()

    with sqlite3.connect(f"{store}.library") as target:
        target.executemany("INSERT INTO stored_events VALUES (?, ?, ?, ?)", rows())


def library(store):
    application = _application(store)
    for (id,) in sqlite3.connect(f"{store}.library").execute("SELECT DISTINCT originator_id FROM stored_events"):
        application.repository.get(uuid.UUID(id))


def append_until_told(store):
    """Append an event every 5 ms until standard input closes, and print the longest wait in seconds."""
    import select

    connection, longest, sequence = connect(store), 0, 0
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        sequence, started = sequence + 1, time.perf_counter()
        data = '{"cents": 1, "currency": "EUR", "reference": "live"}'
        columns = "stream_id, sequence, type, version, data"
        connection.execute(f"INSERT INTO events ({columns}) VALUES ('live', {sequence}, 'Deposited', 3, '{data}')")
        connection.commit()
        longest = max(longest, time.perf_counter() - started)
    print(longest)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
