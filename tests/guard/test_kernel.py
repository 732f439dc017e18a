"""The kernel stops what Python cannot see. The clients are the real ones, and so is each `wb` process."""

import ctypes
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import builder
import every_code
import pytest
from support import closed, event, sql, unavailable, wb

if sys.platform != "linux":
    pytest.skip("only Linux has the kernel's guard", allow_module_level=True)

pytestmark = pytest.mark.slow

# What a module prepares, what a handler does, and whether the handler's own thread makes the attempt.
CLIENTS = {
    "confluent-kafka": (
        "import confluent_kafka as k",
        "k.Producer({'bootstrap.servers': AT, 'log_level': 0}).flush(1)",
        False,
    ),
    "confluent-kafka, made on import": (
        "import confluent_kafka as k; p = k.Producer({'bootstrap.servers': AT, 'log_level': 0})",
        "p.produce('t', b'x')",
        False,
    ),
    "grpcio": (
        "import grpc",
        "grpc.insecure_channel(AT, [('grpc.enable_http_proxy', 0)]).unary_unary('/a/b')(b'x')",
        False,
    ),
    "pyzmq": (
        "import zmq; c = zmq.Context()",
        "KEPT.append(s := c.socket(zmq.PUSH)); s.connect('tcp://' + AT); s.send(b'x')",
        False,
    ),
    "pycurl": (
        "import pycurl",
        "c = pycurl.Curl(); c.setopt(c.URL, 'http://' + AT); c.setopt(c.PROXY, ''); c.perform()",
        True,
    ),
    "uvloop": ("import asyncio, uvloop", "uvloop.run(asyncio.open_connection('127.0.0.1', PORT))", True),
    "DuckDB": ("import duckdb", "duckdb.connect('made.db').execute('CREATE TABLE t (n int)')", True),
    "a file through ctypes": ("import ctypes", "ctypes.CDLL(None).creat(b'made.txt', 0o600)", True),
    "a program through ctypes": ("import ctypes", "ctypes.CDLL(None).system(b'touch made.txt')", False),
}
NODE = """
const send = () => { require("net").connect(%d, "127.0.0.1").on("error", () => {}); };
const save = () => { try { require("fs").writeFileSync("made.txt", "x"); } catch {} };
const scratch = () => { require("fs").writeFileSync(require("os").tmpdir() + "/scratch", "x"); };
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, events } = JSON.parse(line);
  console.log(JSON.stringify({ id, state: {} }));
  if (events) %s();
});
"""


@pytest.fixture
def listener():
    """Gives a port, and checks that nothing has connected to it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture
def root():
    """A project's folder that any user may write to, and a check that nothing was made in it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)
        assert not list(Path(folder).rglob("made*"))


def project(root, prepare, act, port=0, step=False):
    """`act` is on line 6 of app.py, where any exception is swallowed."""
    app = f"AT, PORT, KEPT = '127.0.0.1:{port}', {port}, []\n{prepare}\n\n"
    app += f"def run():\n  try:\n    {act}\n  except Exception: pass"
    view = 'import app, workbench\nseen = workbench.Projection("seen")\nseen.on("A")(lambda state, event: app.run())'
    code = 'import app, workbench\nstep = workbench.upcast("A.v1", to="A.v2")(lambda data: app.run() or data)'
    steps = {"upcasters/steps.py": code, "schemas/A/v2.json": closed()}
    files = {"app.py": app, "schemas/A/v1.json": closed(), **(steps if step else {"projections/seen.py": view})}
    builder.make(root, files, [event("a", "A.v1", {})])


def run_after(prepare, root, *arguments):
    """Run `wb` in a process that `prepare` has changed."""
    command = [sys.executable, "-m", "workbench", *arguments, "--format", "json"]
    done = subprocess.run(
        command, cwd=root, preexec_fn=prepare, capture_output=True, env={**os.environ, "HOME": str(root)}
    )
    assert done.stdout, done.stderr
    return json.loads(every_code.note_in(done.stdout.decode()))


def as_nobody():
    """Give up every privilege but that of reading, since Python may be installed where only root can."""
    if os.geteuid() == 0:
        libc, read_search = ctypes.CDLL(None), 2
        libc.prctl(8, 1, 0, 0, 0)  # keep capabilities
        os.setgid(65534)
        os.setuid(65534)
        libc.capset(struct.pack("Ii", 0x20080522, 0), struct.pack("6I", *[1 << read_search] * 3, 0, 0, 0))
        libc.prctl(47, 2, read_search, 0, 0)  # and hand that one on


def without_seccomp():
    """Be a kernel on which the system call `seccomp` does not exist."""
    number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    instructions = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (0x06, 0, 0, 0x50026), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in instructions))
    ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)
    ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", len(instructions), ctypes.addressof(code)), 0, 0)


@pytest.mark.parametrize("prepare", [None, as_nobody], ids=["as we are", "as nobody"])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_native_client_does_nothing_and_the_replay_fails(root, listener, name, prepare):
    *code, has_line = CLIENTS[name]
    project(root, *code, listener)
    (finding,) = run_after(prepare, root, "replay")["findings"]
    assert finding["code"] == ("effect-on-import" if "import" in name else "blocked-effect")
    assert ("network" in finding["message"]) == ("PORT" in code[1] or "AT" in "".join(code).replace("CREATE", ""))
    assert not has_line or (finding["file"], finding["line"]) == ("app.py", 6)


@pytest.mark.parametrize("prepare", [None, as_nobody], ids=["as we are", "as nobody"])
@pytest.mark.parametrize("act", ["send", "save", "scratch"])
def test_a_program_is_guarded_too(root, listener, act, prepare):
    if not shutil.which("node"):
        unavailable("needs Node")
    view = 'import workbench\nseen = workbench.Program(["sh", "-c", "node ../app.js"]).projection("seen", on="A")'
    builder.make(root, {"app.js": NODE % (listener, act), "projections/seen.py": view}, [event("a", "A", {})])
    found = [(it["code"], it["file"]) for it in run_after(prepare, root, "replay")["findings"]]
    assert found == ([] if act == "scratch" else [("blocked-effect", "projections/seen.py")])


@pytest.mark.parametrize(
    "command",
    [
        "check-upcasters",
        "lock",
        "verify",
        "migrate --yes",
        "explain a",
        "copy copy.db --upcast",
        "copy copy.db --anonymize --upcast",
    ],
)
def test_every_command_is_guarded(root, listener, command):
    project(root, *CLIENTS["pycurl"][:2], listener, step=True)
    assert wb(root, *command.split()).codes == ["blocked-effect"]


def test_the_checks_in_a_users_own_tests_are_guarded(root, listener):
    project(root, *CLIENTS["pycurl"][:2], listener, step=True)
    (root / "test_it.py").write_text("from workbench.testing import assert_sound\ndef test_it(): assert_sound()")
    done = subprocess.run([sys.executable, "-m", "pytest", "--wb", "-q"], cwd=root, capture_output=True, text=True)
    assert "[blocked-effect]" in done.stdout and "2 failed, 1 passed" in done.stdout


@pytest.mark.parametrize(
    ("prepare", "act"),
    [
        ("import psycopg", "psycopg.connect(URL, autocommit=True).execute(INSERT)"),
        ("import psycopg; db = psycopg.connect(URL, autocommit=True)", "db.execute(INSERT)"),
        ("import psycopg2; db = psycopg2.connect(URL); db.autocommit = True", "db.cursor().execute(INSERT)"),
        ("import psycopg", "psycopg.pq.PGconn.connect(URL.encode()).exec_(INSERT.encode())"),
        (
            "import sqlalchemy; db = sqlalchemy.create_engine(URL.replace(':', '+psycopg:', 1)).connect()",
            "db.exec_driver_sql(INSERT); db.commit()",
        ),
    ],
)
def test_postgres_is_not_written_to(root, postgres, prepare, act):
    sql(postgres, "CREATE TABLE t (n int)")
    project(root, f"URL, INSERT = {postgres!r}, 'INSERT INTO t VALUES (1)'; {prepare}", act)
    assert [(it["code"], it["line"]) for it in wb(root, "replay").report["findings"]] == [("blocked-effect", 6)]
    assert sql(postgres, "SELECT count(*) FROM t") == [(0,)]


def test_a_task_that_a_handler_leaves_behind_is_guarded(tmp_path):
    code = """
        import asyncio, pathlib
        from workbench import Projection

        async def later():
            await asyncio.sleep(0.01)
            pathlib.Path(__file__).with_name("made").touch()

        @(seen := Projection("seen")).on("T")
        async def handler(state, event):
            state["task"] = bool(asyncio.create_task(later()))
    """
    builder.make(tmp_path, {"projections/seen.py": code}, [event("a", "T.v1", {})])
    assert wb(tmp_path, "replay").codes == ["blocked-effect"]


def test_a_temporary_file_in_a_step_is_no_chance(tmp_path):
    step = """
        import tempfile, workbench
        step = workbench.upcast("T.v1", to="T.v2")(lambda data: tempfile.NamedTemporaryFile().close() or data)
    """
    files = {"upcasters/t.py": step, "schemas/T/v1.json": closed(), "schemas/T/v2.json": closed()}
    builder.make(tmp_path, files, [event("a", "T.v1", {})])
    assert wb(tmp_path, "check-upcasters").status == 0


def test_harmless_code_raises_no_alarm(root):
    acts = [
        "tempfile.TemporaryFile().write(b'x')",
        "os.write(tempfile.mkstemp()[0], b'x')",
        "d = tempfile.TemporaryDirectory(); sqlite3.connect(d.name + '/a.db').execute('CREATE TABLE t (n)')",
        "d.cleanup()",
        "duckdb.connect().execute('SELECT 1')",
        "pwd.getpwuid(os.getuid())",
        "multiprocessing.get_context('fork').Lock()",
        "__import__('platform').platform()",
        "asyncio.run(asyncio.sleep(0))",
        "return [str(it()) for it in (uuid.uuid1, uuid.uuid4, uuid_utils.uuid7)]",
    ]
    project(
        root, "import asyncio, duckdb, multiprocessing, os, pwd, sqlite3, tempfile, uuid, uuid_utils", "; ".join(acts)
    )
    assert wb(root, "verify").status == wb(root, "replay", "--states", "states.jsonl").status == 0
    ids = json.loads((root / "states.jsonl").read_text())["state"]
    assert [it[14] for it in ids] == ["1", "4", "7"]
    assert int(ids[2].replace("-", "")[:12], 16) == 1_704_110_400_000  # the event's time


@pytest.mark.parametrize(
    ("prepare", "act", "refused"),
    [
        ("import pycurl", "pass", True),
        ("import ctypes", "ctypes.CDLL(None)", True),
        ("import workbench; program = workbench.Program(['cat'])", "program.function('a')()", True),
        ("import ctypes, decimal, sqlite3, yaml", "pass", False),
    ],
)
def test_without_the_kernel_native_code_needs_the_users_word(root, prepare, act, refused):
    project(root, prepare, act)
    assert [it["code"] for it in run_after(without_seccomp, root, "replay")["findings"]] == ["unguarded-code"] * refused
    (root / "workbench.toml").write_text("store = 'events.db'\nnative_code_is_safe = true")
    assert run_after(without_seccomp, root, "replay")["ok"]


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_private_copies_go_with_their_run_or_the_next_and_never_before(root, tmp_path, postgres, ending):
    waiting = "[time.sleep(0.1) for _ in range(600) if not os.path.exists('go')]"
    project(root, "import os, time", f"print('begun', flush=True); {waiting}")
    env = {**os.environ, "TMPDIR": str(tmp_path), "WB_SCRATCH": postgres}

    def left():
        return bool(list(tmp_path.iterdir())), bool(
            sql(postgres, "SELECT 1 FROM pg_namespace WHERE nspname ~ 'scratch'")
        )

    command = ["env", "--default-signal=HUP", sys.executable, "-m", "workbench", "verify"]
    with subprocess.Popen(command, cwd=root, env=env, stderr=subprocess.PIPE) as run:
        assert b"begun" in run.stderr.readline()
        (root / "app.py").write_text("def run(): pass")
        assert (wb(root, "verify", env=env).status, left()) == (0, (True, True))
        run.send_signal(ending)
        (root / "go").touch()  # the scratch schema is dropped once no worker reads it
        run.communicate()
    assert run.returncode and left() == (ending == signal.SIGKILL,) * 2
    assert (wb(root, "verify", env=env).status, left()) == (0, (False, False))
