"""Any rows can become any others, and go back, under unique keys and foreign keys that the server enforces."""

import os
import random

import builder
from support import dump, event, is_mysql, is_postgres, passed, sql

PROJECTION = """
import sqlalchemy as sa
from workbench import SqlProjection

names = ("badge", "boss")
staff = sa.Table(
    "staff",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("login", sa.String(9)),
    *(sa.Column(name, sa.Integer) for name in names),
)
people = SqlProjection("people", tables=[staff])
people.on("Hired")(lambda session, event: session.execute(staff.insert().values(event.data)))
"""
ROUNDS = int(os.environ.get("ROUNDS", "6"))


def drawn(chance):
    """Rows whose bosses may form cycles, and whose unique values collide with those of the next draw."""
    ids = chance.sample(range(1, 10), 7)
    logins = chance.sample("abcdefgh", 7)
    badges = chance.sample([*range(7), None, None], 7)
    return [
        {"id": id, "login": login, "badge": badge, "boss": chance.choice([None, *ids])}
        for id, login, badge in zip(ids, logins, badges, strict=True)
    ]


def fill(store, rows):
    def literal(value):
        return "NULL" if value is None else repr(value)

    inserts = [f"({row['id']}, '{row['login']}', {literal(row['badge'])}, NULL)" for row in rows]
    bosses = [f"UPDATE staff SET boss = {literal(row['boss'])} WHERE id = {row['id']}" for row in rows]
    emptied = "UPDATE staff SET boss = NULL", "DELETE FROM staff"
    sql(store, *emptied, f"INSERT INTO staff VALUES {', '.join(inserts)}", *bosses)


def test_any_rows_become_any_others(tmp_path, every_engine):
    chance = random.Random(28)
    wanted = drawn(chance)
    log = [event(f"person-{row['id']}", "Hired.v1", row) for row in wanted]
    store = builder.make(tmp_path, {"projections/people.py": PROJECTION}, log, every_engine)
    counter = "integer AUTO_INCREMENT" if is_mysql(store) else "integer"
    if is_postgres(store):
        counter = "serial"
    sql(
        store,
        f"CREATE TABLE staff (id {counter} PRIMARY KEY, login varchar(9) NOT NULL UNIQUE, badge integer UNIQUE, "
        "boss integer, FOREIGN KEY (boss) REFERENCES staff (id))",
    )
    project = builder.load(tmp_path)
    for _ in range(ROUNDS):
        fill(store, drawn(chance))
        before = dump(store, "staff")
        passed(builder.rebuild(project, "people"))
        assert sql(store, "SELECT * FROM staff ORDER BY id") == sorted(tuple(row.values()) for row in wanted)
        passed(builder.rollback(project))
        assert dump(store, "staff") == before

    passed(builder.rebuild(project, "people"))
    sql(store, "INSERT INTO staff (login) VALUES ('next')")  # so the counter is past the ids that were inserted
    assert sql(store, "SELECT login FROM staff ORDER BY id DESC LIMIT 1") == [("next",)]
