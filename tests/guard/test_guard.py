import os
import socket
import sys
import threading

import pytest
from support import sql

from workbench.results.findings import Refusal

IMPORTS = "import asyncio, csv, multiprocessing, os, pathlib, shutil, socket, sqlite3, subprocess, sys, threading"


def app(act, prepare="", swallow=False):
    """`prepare` is on line 2 and `act` on line 5."""
    caught = "Exception" if swallow else "()"
    return f"{IMPORTS}\n{prepare}\ndef run(event):\n  try:\n    return {act}\n  except {caught}: pass"


@pytest.fixture
def folder(tmp_path):
    """A folder with a file and a database, and a check that nothing in it changed."""
    (tmp_path / "d" / "empty").mkdir(parents=True)
    (tmp_path / "d" / "kept.txt").write_text("kept")
    sql(tmp_path / "d" / "kept.db", "CREATE TABLE t (n)", "INSERT INTO t VALUES (7)")

    def contents():
        return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in tmp_path.glob("d/**/*")}

    before = contents()
    yield
    assert contents() == before


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def received(listener):
    """All that the one client sent, once it has hung up."""
    sys.modules["app"].client.shutdown(socket.SHUT_WR)
    with listener.accept()[0] as connection:
        return connection.recv(100)


NOT_ON_WINDOWS = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such call")
CONNECT = "db = sqlite3.connect('d/kept.db', isolation_level=None)"
ACTS = [
    ("open('d/new.txt', 'w')", ""),
    ("pathlib.Path('d/kept.txt').write_text('x')", ""),
    ("os.open('d/kept.txt', os.O_WRONLY | os.O_TRUNC)", ""),
    ("os.remove('d/kept.txt')", ""),
    ("os.replace('d/kept.txt', 'd/moved.txt')", ""),
    ("os.mkdir('d/new')", ""),
    ("os.rmdir('d/empty')", ""),
    ("os.chmod('d/kept.txt', 0o400)", ""),
    ("shutil.rmtree('d')", ""),
    ("shutil.copy('d/kept.txt', 'd/copy.txt')", ""),
    ("subprocess.run(['touch', 'd/new.txt'])", ""),
    ("os.system('touch d/new.txt')", ""),
    pytest.param("os.fork() or os._exit(0)", "", marks=NOT_ON_WINDOWS),
    ("multiprocessing.get_context('spawn').Process(target=os.mkdir, args=['d/new']).start()", ""),
    ("threading.Timer(0, os.mkdir, ['d/new']).start()", ""),
    ("asyncio.run(asyncio.to_thread(os.mkdir, 'd/new'))", ""),
    ("print('x', file=out, flush=True)", "out = open('d/kept.txt', 'a')"),
    ("out.write(b'x')", "out = pathlib.Path('d/kept.txt').open('wb', buffering=0)"),
    ("out.truncate()", "out = open('d/kept.txt', 'r+')"),
    ("out.writerow([1])", "out = csv.writer(open('d/new.csv', 'w'))"),
    ("db.execute('INSERT INTO t VALUES (1)')", CONNECT),
    ("db.cursor().executemany('UPDATE t SET n = ?', [[1]])", CONNECT),
    ("db.executescript('DROP TABLE t')", CONNECT),
    ("db.execute('PRAGMA user_version = 3')", CONNECT),
    ("sqlite3.connect('d/kept.db').execute('DELETE FROM t')", ""),
    ("db.execute('INSERT INTO t VALUES (1)')", "db = sqlite3.connect('d/new.db'); db.execute('CREATE TABLE t (n)')"),
    (
        "db.exec_driver_sql('DELETE FROM t')",
        "import sqlalchemy; db = sqlalchemy.create_engine('sqlite:///d/kept.db').connect()",
    ),
    ("sqlite3.connect('d/new.db').execute('CREATE TABLE t (n)')", ""),
    ("sqlite3.connect(':memory:').execute(\"ATTACH 'd/new.db' AS other\")", ""),
]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(("act", "prepare"), ACTS)
def test_an_act_is_blocked_and_the_recorded_fault_is_raised(load, run_handler, folder, act, prepare):
    outcome = run_handler(load(app(act, prepare)))
    assert (outcome.codes, outcome.lines) == (["blocked-effect"], [5])
    assert outcome.raised[0] is outcome.faults[0]
    assert "d/" not in outcome.faults[0].message


@pytest.mark.parametrize(("as_step", "who"), [(True, "A step"), (False, "A handler")])
def test_a_swallowed_fault_is_still_recorded(load, run_handler, folder, as_step, who):
    outcome = run_handler(load(app("os.remove('d/kept.txt')", swallow=True)), as_step=as_step)
    assert outcome.raised == []
    assert [fault.message for fault in outcome.faults] == [
        f"{who} tried to remove a file or a folder, which was blocked."
    ]


@pytest.mark.parametrize(
    ("act", "prepare", "result"),
    [
        ("pathlib.Path('d/kept.txt').read_text()", "", "kept"),
        ("db.execute('SELECT n FROM t').fetchall()", CONNECT, [(7,)]),
        ("db.execute(\"SELECT value FROM json_each('[3]')\").fetchall()", CONNECT, [(3,)]),
        ("sqlite3.connect('file:d/kept.db?mode=ro', uri=True).execute('SELECT n FROM t').fetchall()", "", [(7,)]),
        ("sqlite3.connect(':memory:').execute('CREATE TABLE t (n)').fetchall()", "", []),
        (
            "db.execute('SELECT n FROM t').fetchall()",
            f"{CONNECT}; db.executescript('PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS t (n);"
            "CREATE INDEX IF NOT EXISTS i ON t (n)')",
            [(7,)],
        ),
        (
            "engine.connect().exec_driver_sql('SELECT n FROM t').scalar()",
            "import sqlalchemy; engine = sqlalchemy.create_engine('sqlite:///d/kept.db')",
            7,
        ),
        ("os.path.isdir(temp)", "import tempfile; tempfile.tempdir = None; temp = tempfile.gettempdir()", True),
        ("os.makedirs('d/empty', exist_ok=True)", "", None),
        ("pathlib.Path(os.devnull).write_text('x')", "", 1),
        ("asyncio.run(asyncio.to_thread(sum, [1, 2]))", "", 3),
        (
            "log.error('x')",
            "import logging; log = logging.Logger('a'); log.addHandler(logging.FileHandler('d/log'))",
            None,
        ),
    ],
)
def test_what_changes_nothing_is_let_through(load, run_handler, folder, act, prepare, result):
    outcome = run_handler(load(app(act, prepare)))
    assert (outcome.results, outcome.faults) == ([result], [])


@pytest.mark.parametrize(
    "connect",
    ["socket.create_connection({})", "socket.socket().connect_ex({})", "asyncio.run(asyncio.open_connection(*{}))"],
)
def test_no_connection_is_made(load, run_handler, listener, connect):
    outcome = run_handler(load(app(connect.format(listener.getsockname()))))
    assert (outcome.codes, outcome.lines) == (["blocked-effect"], [5])
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize(
    "send",
    [
        "client.send(b'x')",
        "bound(b'x')",
        pytest.param("client.sendmsg([b'x'])", marks=NOT_ON_WINDOWS),
        "client.makefile('wb', 0).write(b'x')",
        "os.write(client.fileno(), b'x')",
    ],
)
def test_a_socket_opened_on_import_sends_nothing(load, run_handler, listener, send):
    prepare = f"client = socket.create_connection({listener.getsockname()}); bound = client.sendall"
    outcome = run_handler(load(app(send, prepare)))
    assert (outcome.codes, outcome.lines) == (["blocked-effect"], [5])
    assert received(listener) == b""


def test_a_tls_socket_opened_on_import_sends_nothing(load, run_handler, listener):
    prepare = (
        f"import ssl; plain = socket.create_connection({listener.getsockname()}); "
        "client = ssl.create_default_context().wrap_socket(plain, server_hostname='a', do_handshake_on_connect=False); "
        "client.settimeout(5)"
    )
    outcome = run_handler(load(app("client.sendall(b'x')", prepare)))
    assert (outcome.codes, outcome.lines) == (["blocked-effect"], [5])
    assert received(listener) == b""


@pytest.mark.parametrize(
    "act",
    [
        "os.remove('d/kept.txt')",
        "pathlib.Path('d/kept.txt').write_text('x')",
        "os.system('touch d/new.txt')",
        "sqlite3.connect('d/kept.db').execute('DELETE FROM t')",
    ],
)
@pytest.mark.parametrize("swallow", [False, True])
def test_an_import_that_acts_is_refused(load, folder, act, swallow):
    with pytest.raises(Refusal) as refusal:
        load(app(act, swallow=swallow) + "\nrun(None)")
    assert [(each.code, each.file, each.line) for each in refusal.value.findings] == [("effect-on-import", "app.py", 5)]


def test_a_thread_started_on_import_stays_guarded_after_the_replay(load, run_handler, listener):
    project = load(f"""
        import queue, socket, threading
        client = socket.create_connection({listener.getsockname()})
        outbox, go, errors = queue.Queue(), threading.Event(), []
        def deliver():
            go.wait()
            try:
                client.sendall(outbox.get())
            except Exception as error:
                errors.append(error.code.name)
        sender = threading.Thread(target=deliver, daemon=True)
        sender.start()
        def run(event):
            outbox.put(b"mail")
    """)
    run_handler(project)
    module = sys.modules["app"]
    module.go.set()
    module.sender.join()
    assert (module.errors, received(listener)) == (["effect-on-import"], b"")
    run_handler(project)
    assert "sendall" not in vars(socket.socket)


def test_our_own_work_is_not_held_back(load, run_handler, tmp_path):
    project = load("""
        import pathlib
        from workbench.guard.bypass import bypass
        def run(event):
            with bypass():
                pathlib.Path("marked").write_text("x")
    """)
    assert run_handler(project).faults == []
    with project.guarded() as guard:
        (tmp_path / "between rows").write_text("x")
        go = threading.Event()
        other = threading.Thread(target=lambda: go.wait() and os.mkdir("other thread"))
        other.start()
        guard.row = object()
        go.set()
        other.join()
        guard.row = None
    assert {"marked", "between rows", "other thread"} <= set(os.listdir(tmp_path))


def test_prints_go_to_standard_error(load, run_handler, capsys):
    run_handler(load(app("print('handler')", "print('import')")))
    assert capsys.readouterr() == ("", "import\nhandler\n")


def test_log_lines_for_a_server_or_an_open_file_are_dropped_without_alarm(load, run_handler, listener, folder):
    prepare = (
        "import logging.handlers; log = logging.Logger('app'); "
        f"log.addHandler(logging.handlers.SocketHandler(*{listener.getsockname()})); "
        "log.addHandler(logging.StreamHandler(open('d/kept.txt', 'a')))"
    )
    assert run_handler(load(app("log.error('line')", prepare))).codes == []
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()
