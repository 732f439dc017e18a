"""An order's state, and the read model."""

from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

from sqlalchemy import Numeric, String, func
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from shop.events import PlacedV3, Shipped


@dataclass(frozen=True)
class Order:
    total: Decimal = Decimal()
    shipped: bool = False


def evolve(order, event):
    match event:
        case PlacedV3():
            return Order(event.total)
        case Shipped():
            return replace(order, shipped=True)


class Base(DeclarativeBase):
    pass


class Summary(Base):
    __tablename__ = "summaries"

    order_id: Mapped[str] = mapped_column(String(60), primary_key=True)
    total: Mapped[Decimal] = mapped_column(Numeric(12, 2))
    shipped_at: Mapped[datetime | None]
    written_at: Mapped[datetime] = mapped_column(server_default=func.now())


def placed(session, event):
    session.add(Summary(order_id=event.stream_id, total=event.model.total))
    session.commit()


def shipped(session, event):
    session.get(Summary, event.stream_id).shipped_at = event.model.at
