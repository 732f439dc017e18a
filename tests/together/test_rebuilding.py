"""A rebuild with repairs, erasure and crashes. Whatever command a report offers is typed in."""

import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import builder
import pytest
from failing_statements import FailingStatements
from rebuilding.library import DAMAGE, KEEPERS, MARKED, ORACLE, Library
from support import REPO, codes, dump, passed, sqlalchemy_url, write

from workbench import reports
from workbench.errors import WorkbenchError
from workbench.privacy.vault import Vault
from workbench.stores.sql.dialects.sqlite import Sqlite

pytestmark = pytest.mark.slow
REPAIRS = """
    from workbench import repair

    def retitled(event, old, new):
        event.data["title"] = event.data["title"].replace(old, new)
        return event

    first = repair("first", types=["Shelved"])(lambda event: retitled(event, "Ulysses", "Dubliners"))
    second = repair("second", types=["Shelved"])(lambda event: retitled(event, "Emma", "Persuasion"))
"""


def follow(root, report):
    """Type the one rebuild that a report offers."""
    (command,) = report.details["rebuild"]
    assert f"  {command}\n" in reports.render(report, "text")
    return passed(builder.typed(root, f"{command.removeprefix('wb ')} --yes"))


def shows_a_keeper(report):
    return any(name in reports.render(report, format) for name in KEEPERS.values() for format in reports.FORMATS)


def test_the_shop_fills_a_field_repairs_a_bad_batch_and_takes_both_back(tmp_path, every_engine, monkeypatch):
    root = shutil.copytree(REPO / "examples/shop", tmp_path / "shop")
    monkeypatch.setenv("SHOP_DATABASE", sqlalchemy_url(every_engine))
    monkeypatch.setenv("WB_STORE", every_engine)
    monkeypatch.delitem(sys.modules, "shop", raising=False)  # another test's, which a fork would inherit
    settings = (root / "pyproject.toml").read_text()
    write(root, {"pyproject.toml": settings.replace('store = "shop.db"\n', "")})
    begin = "from alembic.config import main; main(['-c', '../alembic.ini', 'upgrade', 'head']); import shop.__main__"
    subprocess.run([sys.executable, "-c", f"{begin}; shop.__main__.main()"], cwd=root / "src", check=True)

    def contents():
        return dump(every_engine, "order_events"), dump(every_engine, "summaries")

    before = contents()
    passed(builder.typed(root, "schemas"))
    passed(builder.typed(root, "migrate --yes"))
    assert [str(contents()[0]).count(country) for country in ("AT", "DE", "NL")] == [10, 10, 10]
    rebuilt = follow(root, passed(builder.typed(root, "repair spring-coupon --yes")))
    assert rebuilt.counts["rows_changed"] == rebuilt.counts["rows_written"] == 10
    passed(builder.typed(root, "replay"))
    for _ in range(3):
        passed(builder.typed(root, "rollback --yes"))
    assert contents() == before


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_repair_that_a_stale_read_model_refuses_offers_the_rebuild(tmp_path, is_elsewhere):
    database = str(tmp_path / "read.db") if is_elsewhere else None
    config = f"{ORACLE}store = 'read.db'" if is_elsewhere else ORACLE
    Library(tmp_path, tmp_path / "events.db", database, {"repairs/titles.py": REPAIRS}, config)
    passed(builder.repair(tmp_path, "first"))
    refusal = builder.repair(tmp_path, "second")
    assert not refusal.ok
    follow(tmp_path, refusal)
    follow(tmp_path, passed(builder.repair(tmp_path, "second")))


def test_a_half_repaired_log_is_not_rebuilt_from(tmp_path):
    library = Library(tmp_path, tmp_path / "events.db", files={"repairs/titles.py": REPAIRS})
    passed(builder.repair(tmp_path, "first"))
    library.sql("UPDATE wb_history SET state = 'running'")
    with pytest.raises(WorkbenchError, match="unfinished"):
        library.rebuild()


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_no_rebuild_keeps_or_brings_back_a_forgotten_value(tmp_path, is_encrypted):
    config = f"keys = 'keys.db'\n{ORACLE}" if is_encrypted else ORACLE
    library = Library(tmp_path, tmp_path / "events.db", files=MARKED, config=config)
    if is_encrypted:
        builder.ProjectFolder(tmp_path).encrypt()

    def forget(subject):
        return builder.forget(tmp_path, subject, overwrite=not is_encrypted)

    library.reset(*DAMAGE, f"UPDATE shelves SET keeper = '{KEEPERS['c']}' WHERE id = 10")
    assert not shows_a_keeper(passed(library.rebuild(dry_run=True, show_values=True)))
    passed(library.rebuild())
    assert codes(forget("b")) == ["plaintext-in-originals"]
    if is_encrypted:
        with pytest.raises(WorkbenchError, match="wb prune"):
            Vault(builder.load(tmp_path)).forget("b")
    passed(builder.prune(tmp_path))

    library.reset("UPDATE shelves SET place = 5 WHERE id = 10")
    passed(library.rebuild())
    receipt = passed(forget("b"))  # whose row was not saved
    assert codes(builder.rollback(tmp_path)) == ["restores-forgotten"]
    passed(builder.prune(tmp_path))
    assert not shows_a_keeper(passed(library.rebuild(dry_run=True)))
    assert "cannot be rolled back" in " ".join(follow(tmp_path, receipt).notes)
    with pytest.raises(WorkbenchError, match="cannot be"):
        builder.rollback(tmp_path)
    assert KEEPERS["b"].encode() not in (tmp_path / "events.db").read_bytes()

    before = library.reset("UPDATE shelves SET keeper = NULL WHERE id = 20", *DAMAGE).contents()
    passed(library.rebuild())
    passed(builder.rollback(tmp_path))
    assert library.contents() == before


def test_rows_saved_in_another_database_must_be_pruned_before_forgetting(tmp_path):
    library = Library(tmp_path, tmp_path / "events.db", str(tmp_path / "read.db"), MARKED, f"{ORACLE}store = 'read.db'")
    passed(library.reset(*DAMAGE).rebuild(offline=True))
    assert codes(builder.forget(tmp_path, "b", overwrite=True)) == ["plaintext-in-originals"]
    passed(builder.prune(tmp_path))
    follow(tmp_path, passed(builder.forget(tmp_path, "b", overwrite=True)))
    assert KEEPERS["b"].encode() not in (tmp_path / "read.db").read_bytes()


class Sweep:
    """A damaged library, and a command that must leave its tables as they were, or finish."""

    def __init__(self, root, store, direction):
        self.library = Library(root, store).reset(*DAMAGE)
        self.project = builder.load(root)
        self.damaged = self.library.contents()
        self.direction = direction
        if direction == "rollback":
            passed(self.library.rebuild())
        self.start = self.library.contents()

    def run(self, confirm=builder.say_yes):
        if self.direction == "rebuild":
            return builder.rebuild(self.project, "stock", confirm=confirm)
        return builder.rollback(self.project, confirm=confirm)

    def has_finished(self):
        if self.library.contents() == self.start:
            return False
        if self.direction == "rebuild":
            assert self.library.is_right()
            passed(builder.rollback(self.project))
        assert self.library.contents() == self.damaged
        for table in self.library.saved_tables():  # MariaDB drops them only after the commit
            assert not dump(self.library.database, table)
        return True


@pytest.mark.parametrize("direction", ["rebuild", "rollback"])
@pytest.mark.parametrize("stride", [23, pytest.param(1, marks=pytest.mark.long)])
def test_a_lost_connection_leaves_the_old_tables_or_the_new(tmp_path, every_engine, monkeypatch, direction, stride):
    if stride > 1 and "://" in every_engine:
        stride = 97
    sweep = Sweep(tmp_path, every_engine, direction)
    statements = FailingStatements(every_engine, monkeypatch)
    for statement in itertools.count(0, stride):

        def fail_from_now_on(question, left=statement):  # until its question it only reads
            statements.left = left

        statements.fails(None, lambda: sweep.run(fail_from_now_on))
        if sweep.has_finished():
            break
    assert statement > 50


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("stride", [67, pytest.param(1, marks=pytest.mark.long)])
def test_a_kill_leaves_the_old_tables_or_the_new(tmp_path, stride):
    sweep = Sweep(tmp_path, tmp_path / "events.db", "rebuild")

    def run_until_killed(statement):
        execute = Sqlite._execute
        counter = itertools.count()

        def counted(db, *arguments, **keywords):
            if db.location == sweep.library.store and next(counter) == statement:
                os.kill(os.getpid(), signal.SIGKILL)
            return execute(db, *arguments, **keywords)

        sweep.run(lambda question: setattr(Sqlite, "_execute", counted))

    for statement in itertools.count(0, stride):
        process = multiprocessing.get_context("fork").Process(target=run_until_killed, args=[statement])
        process.start()
        process.join()
        if sweep.has_finished():
            break
        assert process.exitcode == -signal.SIGKILL
    assert statement > 50
