"""Which crashes of a SQL handler a partial replay excuses."""

import builder
import pytest
from support import closed, codes, event

from workbench.stores.source import Selection

ROWS = """
import sqlalchemy as sa
from workbench import SqlProjection

payers = sa.Table("payers", sa.MetaData(), sa.Column("id", sa.Text, primary_key=True))
rows = SqlProjection("rows", tables=[payers])
own = payers.c.id == "a"
other = payers.c.id == "b"

@rows.on("Opened")
def opened(session, event):
    session.execute(payers.select().where(other)).all()  # finds no row, which says nothing of the next event
    session.execute(payers.insert().values(id=event.stream_id))

@rows.on("Paid")
def paid(session, event):
    if event.data["first"]:
        %s
    raise KeyError
"""


@pytest.mark.parametrize(
    ("statement", "is_excused"),
    [
        ("pass", False),
        ("session.execute(payers.select().where(own)).one()", False),
        ("session.execute(payers.insert().values(id='a'))", False),
        ("session.execute(payers.select().where(other)).one()", True),
        ("session.scalar(sa.select(sa.func.count()).where(other))", True),
        ("session.execute(payers.delete().where(other))", True),
    ],
)
def test_only_a_missing_row_excuses_a_crash_and_the_later_ones_of_its_stream(tmp_path, statement, is_excused):
    files = {"schemas/Opened/v1.json": closed(), "schemas/Paid/v1.json": closed(first="boolean")}
    log = [event("a", "Opened.v1", {}), event("a", "Paid.v1", {"first": True}), event("a", "Paid.v1", {"first": False})]
    builder.make(tmp_path, files | {"projections/rows.py": ROWS % statement}, log)
    report = builder.replay(tmp_path, Selection(streams=("a",)))
    assert codes(report) == ([] if is_excused else ["handler-crashed"])
    assert ("failed on 2 events" in report.summary) == is_excused
