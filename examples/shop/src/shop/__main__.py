"""`python -m shop` writes some years of orders to SHOP_DATABASE, and keeps the read model."""

import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from shop import events, orders, upgrades

CUSTOMERS = sa.table("customers", sa.column("email"), sa.column("country"))
COUNTRIES = ("AT", "DE", "NL")
PROJECTORS = {"Placed": orders.placed, "Shipped": orders.shipped}
STORED = TypeAdapter(events.Stored)


def upgraded(session, body):
    def lookup(name, email, default):
        customer = sa.select(CUSTOMERS.c.country).where(CUSTOMERS.c.email == email)
        return session.execute(customer).mappings().first() or default

    if body["kind"] == "Placed.v1":
        body = upgrades.in_euros(body)
    if body["kind"] == "Placed.v2":
        body = upgrades.with_lines_and_country(body, SimpleNamespace(lookup=lookup))
    return STORED.validate_python(body)


def append(session, table, order_id, revision, event):
    name, _, generation = event.kind.partition(".v")
    body = event.model_dump(mode="json")
    row = {"order_id": order_id, "revision": revision, "name": name, "generation": int(generation)}
    session.execute(table.insert().values(**row, body=body, at=datetime.now(UTC)))
    PROJECTORS[name](session, SimpleNamespace(stream_id=order_id, model=upgraded(session, body)))
    session.commit()


def main():
    engine = sa.create_engine(os.environ.get("SHOP_DATABASE", "sqlite:///shop.db"))
    body = sa.Column("body", sa.JSON)  # MariaDB describes it as text
    table = sa.Table("order_events", sa.MetaData(), body, autoload_with=engine)
    with Session(engine) as session:
        for number in range(30):
            email = f"buyer{number}@example.com"
            country = COUNTRIES[number % 3]
            session.execute(CUSTOMERS.insert().values(email=email, country=country))
            cents = 1999 + 101 * number
            total = Decimal(cents) / 100
            lines = [
                events.Line(sku="POSTAGE", quantity=1, price=Decimal("4.90")),
                events.Line(sku=f"BOOK-{number}", quantity=1, price=total - Decimal("4.90")),
            ]
            generations = [
                events.PlacedV1(kind="Placed.v1", email=email, cents=cents),
                events.PlacedV2(kind="Placed.v2", email=email, total=total),
                events.PlacedV3(
                    kind="Placed.v3", email=email, total=total, lines=lines, coupon="SPRING", country=country
                ),
            ]
            append(session, table, f"order-{number}", 1, generations[number // 10])
            if number % 3:
                at = datetime(2024, 1, 1, 9) + timedelta(number)
                append(session, table, f"order-{number}", 2, events.Shipped(kind="Shipped.v1", at=at))


if __name__ == "__main__":
    main()
