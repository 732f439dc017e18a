"""The real Emmett writes, `wb` migrates, and Emmett reads on without upcasting."""

import sqlite3
from contextlib import closing

import builder
import pytest
from frameworks.helpers import HERE, dump_tables, installed, need_node, run
from support import closed, codes, passed, sql, write

pytestmark = pytest.mark.slow

PROJECT = {
    "schemas/ItemAdded/v1.json": closed(price="number"),
    "schemas/ItemAdded/v2.json": closed(cents="integer"),
    "schemas/BundleAdded/v1.json": closed(cents="array"),
    "upcasters/carts.py": """
        from workbench import split, upcast

        in_cents = upcast("ItemAdded.v1", to="ItemAdded.v2")(lambda data: {"cents": round(data["price"] * 100)})

        @split("BundleAdded.v1", into=["ItemAdded.v2"])
        def apart(data):
            return [("ItemAdded.v2", {"cents": cents}) for cents in data["cents"]]
    """,
}
TABLES = ("emt_messages", "emt_streams", "emt_processors")


@pytest.fixture(autouse=True)
def in_wal_mode(database):
    """Emmett switches a new file to WAL mode without waiting, so its first transaction can get in the way."""
    if "://" not in database:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")


def test_a_stream_that_a_drop_empties_can_begin_again(tmp_path, database):
    need_node()
    installed("node_modules/@event-driven-io/emmett")
    app = ["node", HERE / "apps/carts.mjs", database]
    run([*app, "1", "open"], tmp_path)
    drops = "from workbench import drop\ngone = [drop(it, reason='') for it in ('ItemAdded.v1', 'BundleAdded.v1')]"
    schemas = {name: PROJECT[name] for name in ("schemas/ItemAdded/v1.json", "schemas/BundleAdded/v1.json")}
    write(tmp_path, {"workbench.toml": f'store = "{database}"', "upcasters/carts.py": drops, **schemas})
    before = dump_tables(database, *TABLES)
    assert passed(builder.migrate(tmp_path, offline=True)).counts["heads_discarded"] == 2
    passed(builder.rollback(tmp_path, offline=True))
    assert dump_tables(database, *TABLES) == before
    passed(builder.migrate(tmp_path, offline=True))
    assert run([*app, "3", "append"], tmp_path) == {"cart-1": 100, "cart-2": 100}
    passed(builder.rollback(tmp_path, offline=True))
    assert run([*app, "2", "append"], tmp_path) == {"cart-1": 259, "cart-2": 259}


def test_split_with_heads_and_a_processor(tmp_path, database):
    need_node()
    installed("node_modules/@event-driven-io/emmett")

    def app(generation, action, *more):
        return run(["node", HERE / "apps/carts.mjs", database, str(generation), action, *more], tmp_path)

    def follow():
        return app(2, "follow", str(sql(database, "SELECT max(global_position) FROM emt_messages")[0][0]))

    write(tmp_path, {"workbench.toml": f'store = "{database}"', **PROJECT})
    app(1, "open")
    assert follow() == [29, 10, 20] * 2
    assert app(2, "append") == {"cart-1": 159, "cart-2": 159}
    before = dump_tables(database, *TABLES)

    assert codes(builder.migrate(tmp_path, only=["ItemAdded"])) == []
    assert codes(builder.migrate(tmp_path, offline=True)) == []
    assert app(3, "load") == {"cart-1": 159, "cart-2": 159}
    assert sql(database, "SELECT last_processed_checkpoint FROM emt_processors") == [(f"{6:019}",)]
    passed(builder.rollback(tmp_path, offline=True))
    passed(builder.rollback(tmp_path, offline=True))
    assert dump_tables(database, *TABLES) == before

    assert codes(builder.migrate(tmp_path, offline=True)) == []
    assert app(3, "append") == {"cart-1": 259, "cart-2": 259}
    assert follow() == [100] * 4
    passed(builder.rollback(tmp_path, offline=True))
    assert app(2, "append") == {"cart-1": 359, "cart-2": 359}
    # On SQLite the library does not save the checkpoint of a processor that resumed, so it sees those four again.
    assert follow() == [100] * (2 if "://" in database else 6)


def test_a_repair_merges_two_streams_and_splits_one(tmp_path, database):
    need_node()
    installed("node_modules/@event-driven-io/emmett")

    def app(action, carts):
        found = run(["node", HERE / "apps/carts.mjs", database, "2", action], tmp_path, {"CARTS": carts})
        return list(found.values())

    moves = """
        from workbench import repair

        @repair("fix", types=["ItemAdded"])
        def moves(event):
            if event.stream_id == "a":
                event.stream_id = "b"
            elif event.stream_id == "c" and event.data["cents"] == 29:
                event.stream_id = "d"
    """
    write(tmp_path, {"workbench.toml": f'store = "{database}"', "repairs/moves.py": moves, **PROJECT})
    assert app("open", "a,b,c") == [59, 59, 59]
    before = dump_tables(database, *TABLES)
    passed(builder.repair(tmp_path, offline=True))
    assert app("load", "a,b,c,d") == [0, 118, 30, 29]
    passed(builder.rollback(tmp_path, offline=True))
    assert dump_tables(database, *TABLES) == before

    passed(builder.repair(tmp_path, offline=True))
    assert app("append", "a,b,c,d") == [100, 218, 130, 129]
    passed(builder.rollback(tmp_path, offline=True))
    assert app("append", "a,b,c,d") == [259, 259, 259, 200]
