"""A projector that makes a row of each event, which run.py names as `projections`."""

import sqlalchemy as sa

from workbench import SqlProjection

entries = sa.Table(
    "ledger",
    sa.MetaData(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("account", sa.Text),
    sa.Column("cents", sa.Integer),
    sa.Column("reference", sa.Text),
)
ledger = SqlProjection("ledger", tables=[entries])
INSERT = entries.insert()


@ledger.on("Deposited")
def deposited(session, event):
    row = {"position": event.position, "account": event.stream_id, "cents": event.data["cents"]}
    session.execute(INSERT, {**row, "reference": event.data["reference"]})
