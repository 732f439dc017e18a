"""A projector for the orders, which run.py names as `projections`."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from workbench import SqlProjection


class Base(DeclarativeBase):
    pass


class Spent(Base):
    __tablename__ = "spent"

    id: Mapped[str] = mapped_column(primary_key=True)
    amount: Mapped[float]


spent = SqlProjection("spent", tables=[Spent])


@spent.on("OrderPlaced")
def placed(session, event):
    row = session.get(Spent, event.stream_id) or Spent(id=event.stream_id, amount=0)
    row.amount += event.data["total"]["amount"]
    session.add(row)
