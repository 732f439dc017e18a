"""A python-event-sourcery application. The library has no upcasters, so until the third generation old classes stay."""

import json
import sys

from event_sourcery import NO_VERSIONING, Event, StreamId
from event_sourcery.event import WrappedEvent
from event_sourcery.read_model import Projector
from event_sourcery_sqlalchemy import SQLAlchemyBackend, configure_models
from event_sourcery_sqlalchemy.cursors_dao import SqlAlchemyCursorsDao
from event_sourcery_sqlalchemy.models.default import DefaultProjectorCursor
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Session

location, generation, action = sys.argv[1:]


class Base(DeclarativeBase):
    pass


class Received(Event):
    __event_name__ = "ReceivedV2"
    quantity: int


class Counted(Event):
    __event_name__ = "Counted"
    quantity: int


if generation != "3":

    class ReceivedOld(Event):
        __event_name__ = "Received"
        qty: int

    class ReceivedTwice(Event):
        __event_name__ = "ReceivedTwice"
        first: int
        second: int


def total(events):
    return sum(sum(each.event.model_dump().values()) for each in events)


configure_models(Base)
engine = create_engine(location.replace("://", "+psycopg://") if "://" in location else f"sqlite:///{location}")
Base.metadata.create_all(engine)
with Session(engine) as session, session.begin():
    store, projected, states = SQLAlchemyBackend().configure(session).event_store, [], {}
    cursors = SqlAlchemyCursorsDao(session, DefaultProjectorCursor)
    projector = Projector(store, "levels", cursors, lambda event, stream: projected.append(event))
    for category in ("north", "south", "unversioned"):
        stream, versioned = StreamId(name="bolts", category=category), category != "unversioned"
        if action == "open":
            new = [ReceivedOld(qty=1), ReceivedTwice(first=10, second=20), ReceivedOld(qty=len(category))]
        else:
            new = [Received(quantity=100)] * (action == "append")
        head = max([each.version or 0 for each in store.load_stream(stream)], default=0)
        if new:
            store.append(*new, stream_id=stream, expected_version=head if versioned else NO_VERSIONING)
        events = store.load_stream(stream)
        if new and versioned:
            projector.project(events[-1], stream)
        if action == "open" and category == "north":
            store.save_snapshot(stream, WrappedEvent.wrap(Counted(quantity=total(events)), version=3))
        states[category] = total(events)
print(json.dumps({"states": states, "projected": total(projected)}))
