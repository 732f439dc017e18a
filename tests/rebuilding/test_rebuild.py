"""`wb rebuild`: what it writes, what it refuses, and how it is undone."""

from contextlib import closing

import builder
import pytest
from rebuilding.library import DAMAGE, FILES, LOG, ORACLE, PROJECTION, Library
from support import append, codes, connect, is_mysql, is_postgres, only_finding, passed, tables, write

from workbench import reports
from workbench.errors import WorkbenchError

# Each with the rows to add, change and delete.
SITUATIONS = {
    "a wrong value": (["UPDATE shelves SET keeper = 'nobody' WHERE id = 20"], (0, 1, 0)),
    "a copy too many": (["INSERT INTO books VALUES (46, 10, 'Emma', 'novel', '[1]')"], (0, 0, 1)),
    "a book on another shelf": (["UPDATE books SET shelf_id = 10 WHERE id = 43"], (1, 0, 1)),
    "empty tables": (["DELETE FROM books", "UPDATE shelves SET parent_id = NULL", "DELETE FROM shelves"], (7, 0, 0)),
    "places that shift": ([f"UPDATE shelves SET place = place + 1 WHERE id = {id}" for id in (30, 20, 10)], (0, 3, 0)),
    "a parent that is replaced": (["UPDATE shelves SET code = 'x' WHERE id = 10"], (2, 1, 2)),
    "strays that refer to each other": (
        [
            "INSERT INTO shelves (id, code, place) VALUES (31, 'x', 8), (32, 'y', 9)",
            "UPDATE shelves SET parent_id = 63 - id WHERE id > 30",
        ],
        (0, 0, 2),
    ),
    "all at once": (DAMAGE, (2, 2, 2)),
}


def written(report):
    return tuple(passed(report).counts[f"rows_{how}"] for how in ("added", "changed", "deleted"))


def refuses(library, command, *expected):
    before = library.contents()
    report = command()
    assert codes(report) == list(expected)
    assert library.contents() == before
    return report


@pytest.fixture
def library(tmp_path, every_engine):
    return Library(tmp_path, every_engine)


@pytest.fixture
def small(tmp_path):
    """For what does not depend on the engine."""
    return Library(tmp_path, tmp_path / "events.db")


def test_each_situation_is_rebuilt_and_rolled_back_exactly(library):
    assert "Nothing to rebuild" in passed(library.rebuild()).summary
    assert tables(library.database) == ["books", "events", "shelves"]
    for name, (damage, expected) in SITUATIONS.items():
        before = library.reset(*damage).contents()
        assert written(library.rebuild()) == expected, name
        assert library.is_right(), name
        passed(builder.rollback(library.root))
        assert library.contents() == before, name
        assert not library.saved_tables()


def test_what_is_left_out_stays_and_new_rows_follow_the_counter(library):
    library.reset(*DAMAGE, "INSERT INTO shelves (code, place) VALUES ('gone', 77)")
    ((given_out,),) = library.sql("SELECT id FROM shelves WHERE code = 'gone'")
    before = library.reset(*DAMAGE).contents()
    dry_run = library.rebuild(dry_run=True)
    assert written(dry_run) == (2, 2, 2)
    assert "place: 2 => 1" in reports.render(dry_run, "text")
    assert library.contents() == before

    passed(library.rebuild(workers=1, reason="bad batch"))
    rows = library.sql("SELECT id, seen FROM shelves ORDER BY code")
    assert rows == [(10, 100), (20, 200), (given_out + 1, 8)]
    assert library.sql("SELECT count(*) FROM books WHERE tags IS NULL") == [(4,)]
    passed(builder.replay(library.root))
    library.sql("INSERT INTO shelves (code, place) VALUES ('next', 78)")

    listed = reports.render(builder.history(library.root), "text")
    assert "1. rebuild stock: done" in listed
    assert "2 added, 2 changed, 2 deleted" in listed
    assert passed(builder.prune(library.root)).counts["rows_deleted"] == 4
    assert not library.saved_tables()
    with pytest.raises(WorkbenchError, match="pruned"):
        builder.rollback(library.root)


def test_other_tables_and_the_server_have_their_say(library):
    library.reset(*DAMAGE).sql(
        "CREATE TABLE loans (shelf integer, FOREIGN KEY (shelf) REFERENCES shelves (id) ON DELETE CASCADE)",
        "INSERT INTO loans VALUES (10), (30)",
    )
    report = refuses(library, lambda: library.rebuild(dry_run=True), "row-is-referred-to")
    assert "loans (shelf)" in only_finding(report).message

    library.sql("DELETE FROM loans WHERE shelf = 30")
    meanwhile = lambda question: library.sql("INSERT INTO loans VALUES (30)")  # noqa: E731
    refuses(library, lambda: library.rebuild(confirm=meanwhile), "row-is-referred-to")
    library.sql("DELETE FROM loans WHERE shelf = 30")
    passed(library.rebuild())
    library.sql("INSERT INTO loans SELECT id FROM shelves WHERE code = 'c'")
    refuses(library, lambda: builder.rollback(library.root), "row-is-referred-to")
    assert library.sql("SELECT count(*) FROM loans") == [(2,)]

    library.sql("DROP TABLE loans", "DELETE FROM books WHERE id = 43", "DELETE FROM books WHERE id = 41")
    library.sql("CREATE UNIQUE INDEX one_copy ON books (title)")
    report = refuses(library, library.rebuild, "rows-rejected")
    assert "Emma" not in reports.render(report, "json")


def test_a_trigger_must_be_declared(library):
    audit = "INSERT INTO audit VALUES (1)"
    trigger = [f"CREATE TRIGGER noting AFTER UPDATE ON shelves FOR EACH ROW BEGIN {audit}; END"]
    if is_postgres(library.database):
        trigger = [
            f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {audit}; RETURN NEW; END'",
            "CREATE TRIGGER noting AFTER UPDATE ON shelves FOR EACH ROW EXECUTE FUNCTION note()",
        ]
    library.reset("UPDATE shelves SET place = 5 WHERE id = 10", "CREATE TABLE audit (n integer)", *trigger)
    builder.follow_preflight(library.root, library.database, refuses(library, library.rebuild, "trigger-in-the-way"))
    passed(library.rebuild())
    assert library.sql("SELECT count(*) FROM audit") == [(1,)]
    if not is_mysql(library.database):
        library.configure(f"{ORACLE}[layout]\nsuspend = ['noting']")
        passed(builder.rollback(library.root))
        assert library.sql("SELECT count(*) FROM audit") == [(1,)]


def test_it_stops_at_the_checkpoint_and_fails_if_anything_has_moved(library):
    def while_asking(*statements):
        return lambda: library.rebuild(confirm=lambda question: library.sql(*statements))

    library.reset("UPDATE shelves SET place = 5 WHERE id = 10", "CREATE TABLE progress (n integer)")
    shelve = lambda question: append(library.store, "a", "Shelved.v1", {"title": "Later"})  # noqa: E731
    refuses(library, lambda: library.rebuild(confirm=shelve, offline=True), "read-model-changed")

    library.sql(f"INSERT INTO progress VALUES ({len(LOG)})")
    library.configure(f"{ORACLE}[layout]\ncheckpoints = [{{ table = 'progress', position = 'n' }}]")
    refuses(library, lambda: library.rebuild(offline=True), "projector-position-unknown")

    library.configure(f"{ORACLE}checkpoint = 'SELECT n FROM progress'")
    refuses(library, while_asking("UPDATE progress SET n = n + 1"), "read-model-changed")
    library.sql("UPDATE progress SET n = n - 1")
    assert codes(while_asking("UPDATE shelves SET place = 6 WHERE id = 10")()) == ["read-model-changed"]
    assert written(library.rebuild(confirm=shelve)) == (0, 1, 0)
    assert library.is_right()
    assert library.sql("SELECT n FROM progress") == [(len(LOG),)]


def test_it_waits_for_a_projector_that_is_writing(library):
    library.reset("UPDATE shelves SET place = 5 WHERE id = 10")
    with closing(connect(library.database)) as projector:

        def begin_to_write(question):
            projector.execute("BEGIN")
            projector.execute("UPDATE shelves SET place = 6 WHERE id = 10")

        with pytest.raises(WorkbenchError, match=r"(?i)lock"):
            library.rebuild(confirm=begin_to_write, lock_timeout=0.1)
    assert library.sql("SELECT place FROM shelves WHERE id = 10") == [(5,)]


def test_a_rollback_needs_no_project_and_keeps_what_changed_since(library, tmp_path_factory):
    library.reset("UPDATE shelves SET keeper = 'nobody'")
    passed(library.rebuild())
    library.sql("UPDATE shelves SET seen = 101 WHERE id = 10")
    elsewhere = builder.load(tmp_path_factory.mktemp("empty"), library.store)
    refuses(library, lambda: builder.rollback(elsewhere), "changed-since-rebuild")
    assert passed(builder.rollback(elsewhere, keep_changes=True)).counts["rows_restored"] == 2
    assert library.sql("SELECT id FROM shelves WHERE keeper <> 'nobody'") == [(10,)]


def test_tables_in_another_database(tmp_path, every_engine):
    retitle = """
        from workbench import repair

        @repair("fix", types=["Shelved"])
        def retitle(event):
            event.data["title"] = event.data["title"].replace("Ulysses", "Dubliners")
            return event
    """
    config = f"{ORACLE}store = '{every_engine}'"
    library = Library(tmp_path, tmp_path / "log.db", every_engine, {"repairs/fix.py": retitle}, config)
    before = library.reset(*DAMAGE).contents()
    assert library.rebuild(dry_run=True).details["needs_offline"]
    refuses(library, library.rebuild, "needs-offline")
    passed(library.rebuild(offline=True))
    passed(builder.repair(tmp_path))
    passed(library.rebuild(offline=True))
    assert tables(library.database).count("wb_history") == 1
    assert [record["action"] for record in builder.history(tmp_path).details["history"]].count("rebuild") == 2

    for undone in ("rebuild 2", "fix", "rebuild 1"):
        assert f"Rolled back {undone}" in passed(builder.rollback(tmp_path)).summary
    assert library.contents() == before
    passed(library.rebuild(offline=True))
    assert passed(builder.prune(tmp_path)).counts["rows_deleted"] == 4
    assert not library.saved_tables()


def test_a_compared_column_that_refers_to_a_left_out_id(small):
    write(small.root, {"projections/stock.py": PROJECTION.replace(', "shelf_id"]', "]")})
    assert "books.shelf_id" in only_finding(refuses(small, small.rebuild, "ids-differ")).message
    small.sql("DELETE FROM books", "DELETE FROM shelves")
    passed(small.rebuild())
    assert small.is_right()
    passed(builder.replay(small.root))


def test_a_replay_that_cannot_be_trusted_writes_nothing(small):
    last = PROJECTION.splitlines()[-1]
    for code, projection in {
        "handler-crashed": PROJECTION + "    1 / 0\n",
        "blocked-effect": PROJECTION + "    open('sent.txt', 'w')\n",
        "empty-replay": PROJECTION.replace(last, "").replace("session.execute(shelves.insert()", "(shelves.insert()"),
    }.items():
        write(small.root, {"projections/stock.py": projection})
        refuses(small, small.rebuild, code)
    assert not (small.root / "sent.txt").exists()


def test_a_value_that_the_private_tables_alter_needs_scratch(tmp_path, postgres):
    column = 'sa.Column("due", sa.DateTime(timezone=True)),\n    sa.Column("tags"'
    projection = PROJECTION.replace('sa.Column("tags"', column).replace("kind=Kind.novel", "kind=Kind.novel, due=DUE")
    projection = f"import datetime\nDUE = datetime.datetime.fromisoformat('2024-01-01T09:00+02:00')\n{projection}"
    library = Library(tmp_path, postgres, files={"projections/stock.py": projection})
    library.sql("ALTER TABLE books ADD due timestamptz")
    refuses(library, library.rebuild, "needs-scratch")
    library.configure(f"scratch = '{postgres}'\n{ORACLE}")
    passed(library.rebuild())
    assert library.sql("SELECT count(*) FROM books WHERE due = '2024-01-01T07:00Z'") == [(4,)]


def test_what_cannot_be_rebuilt_gets_a_clear_message(small):
    def fails(message, name="stock"):
        with pytest.raises(WorkbenchError, match=message):
            builder.rebuild(small.root, name)

    small.configure("")
    assert "taken to be in the events' database" in passed(small.rebuild()).summary
    fails("Did you mean 'stock'", "stok")
    write(small.root, {"projections/more.py": "from workbench import Projection\nfold = Projection('fold')"})
    fails("fold is not a SqlProjection", "fold")

    small.sql("DROP TABLE books")
    fails("has no table books")
    small.sql("CREATE TABLE books (id integer, shelf_id integer, title text, kind text)")
    fails("lacks tags")
    small.sql("ALTER TABLE books ADD tags json")
    refuses(small, small.rebuild, "rows-not-addressable")

    write(small.root, {"projections/more.py": PROJECTION.replace('"stock"', '"twin"')})
    fails("also belongs to the projection twin")
    builder.make(small.root, FILES, LOG, small.root / "events.jsonl")
    fails("log file")
