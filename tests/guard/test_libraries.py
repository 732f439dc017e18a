"""The guard is quiet about ordinary libraries and launchers, and its advice fits the case. All of them are real."""

import errno
import os
import pickle
import select
import socket
import time

import builder
import pytest
from frameworks.helpers import installed, need_node
from support import closed, event, states_in, wb, write

from workbench.guard.blocking import EFFECT_ON_IMPORT, _Denied
from workbench.results.findings import Place, is_users_file

pytestmark = pytest.mark.slow

COUNTING = """
import app, workbench
seen = workbench.Projection("seen", initial=int)
seen.on("A")(lambda state, event: app.run() or state + 1)
"""
STEP = 'import app, workbench\nstep = workbench.upcast("A.v1", to="A.v2")(lambda data: data)'
TYPESCRIPT = """
import { connect } from "node:net";
import { createInterface } from "node:readline";

type Request = { id: number; state?: { seen: number }; events?: unknown[] };

for await (const line of createInterface({ input: process.stdin })) {
  const { id, state, events = [] }: Request = JSON.parse(line);
  if (events.length && process.argv[2]) connect(Number(process.argv[2]), "127.0.0.1").on("error", () => {});
  console.log(JSON.stringify({ id, state: { seen: (state?.seen ?? 0) + events.length } }));
}
"""
# It asks git for something, as a library that looks up the release does.
LIBRARY = """
import subprocess

def release():
    return subprocess.check_output(["git", "--version"])
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def port_of(listener):
    return listener.getsockname()[1]


def was_reached(listener):
    return bool(select.select([listener], [], [], 0)[0])


def project(root, on_import, in_handler="pass"):
    files = {
        "app.py": f"{on_import}\n\ndef run():\n    {in_handler}\n",
        "projections/seen.py": COUNTING,
        "upcasters/steps.py": STEP,
        "schemas/A/v1.json": closed(),
        "schemas/A/v2.json": closed(),
    }
    return builder.make(root, files, [event("a", "A.v1", {})] * 2)


def sentry(listener):
    dsn = f"http://key@127.0.0.1:{port_of(listener)}/1"
    return f"import sentry_sdk\nsentry_sdk.init({dsn!r}, http_proxy='', https_proxy='')"


def test_an_idle_sentry_is_no_finding(tmp_path, listener):
    project(tmp_path, sentry(listener), "sentry_sdk.add_breadcrumb(message='seen')")
    outcome = wb(tmp_path, "verify")
    assert outcome.status == 0, outcome
    assert not was_reached(listener)


def test_a_message_to_sentry_is_blocked(tmp_path, listener):
    project(tmp_path, sentry(listener), "sentry_sdk.capture_message('seen')")
    assert wb(tmp_path, "replay").codes == ["blocked-effect"]
    assert not was_reached(listener)


def test_what_sentry_did_without_does_not_hide_an_error_of_the_import(tmp_path, listener):
    project(tmp_path, f"{sentry(listener)}\nimport missing_module")
    outcome = wb(tmp_path, "replay")
    assert "missing_module" in outcome.text
    assert "effect-on-import" not in outcome.text


def test_loguru_with_a_rotating_file_and_a_queue_writes_only_to_the_console(tmp_path):
    sinks = (
        "import sys\nfrom loguru import logger\nlogger.remove()\n"
        "logger.add('logs/app.log', rotation='1 B', retention=1, compression='zip', enqueue=True)\n"
        "logger.add(sys.stdout, format='logged: {message}', enqueue=True)\nlogger.info('imported')"
    )
    project(tmp_path, sinks, "logger.info('handled')")
    outcome = wb(tmp_path, "verify")
    assert outcome.status == 0, outcome
    assert outcome.report["ok"]
    assert "logged: handled" in outcome.err
    assert not (tmp_path / "logs").exists()


def typescript_project(root, command):
    need_node()
    modules = installed("node_modules/tsx").parent
    (root / "node_modules").symlink_to(modules)
    files = {
        "package.json": {"type": "module"},
        "projections/seen.ts": TYPESCRIPT,
        "projections/seen.py": f"import workbench\nseen = workbench.Program({command}).projection('seen', on='A')",
    }
    builder.make(root, files, [event("a", "A", {})] * 2)


def npm_settings(root, listener):
    """A fresh home, in which npm wants to make a cache and to look for an update of itself."""
    return {
        "HOME": str(root / "home"),
        "CI": "false",
        "npm_config_registry": f"http://127.0.0.1:{port_of(listener)}",
        "npm_config_noproxy": "127.0.0.1",
        "npm_config_update_notifier": "true",
    }


@pytest.mark.parametrize("launcher", [["../node_modules/.bin/tsx"], ["npx", "tsx"]], ids=["tsx", "npx"])
def test_a_launcher_starts_a_program_in_typescript(tmp_path, listener, launcher):
    typescript_project(tmp_path, [*launcher, "seen.ts"])
    outcome = wb(tmp_path, "replay", "--states", "states.jsonl", env=npm_settings(tmp_path, listener))
    assert outcome.status == 0, outcome
    assert states_in(tmp_path / "states.jsonl") == {"a": {"seen": 2}}
    assert not was_reached(listener)
    assert not (tmp_path / "home").exists()


def test_a_launched_program_is_guarded_and_its_advice_names_no_stub(tmp_path, listener):
    typescript_project(tmp_path, ["../node_modules/.bin/tsx", "seen.ts", str(port_of(listener))])
    outcome = wb(tmp_path, "replay", format=None)
    assert outcome.status == 1
    assert "A program tried to use the network" in outcome.out
    assert "Give it an entry point" in " ".join(outcome.out.split())
    assert "[stubs]" not in outcome.out
    assert not was_reached(listener)


def test_a_socket_in_the_private_folder_works_both_ways(tmp_path):
    talk = """
import socket, tempfile

def talk():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/s")
        server.listen()
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"{folder}/s")
            client.sendall(b"ping")
            with server.accept()[0] as accepted:
                accepted.sendall(accepted.recv(4).upper())
            return client.recv(4).decode()
"""
    project(tmp_path, talk, "return talk()")
    outcome = wb(tmp_path, "replay", "--states", "states.jsonl")
    assert outcome.status == 0, outcome
    assert states_in(tmp_path / "states.jsonl") == {"a": "PING"}


def test_a_link_from_the_private_folder_to_another_socket_is_blocked(tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        link = f"os.symlink({str(tmp_path / 's')!r}, link := tempfile.mkdtemp() + '/s')"
        project(tmp_path, "import os, socket, tempfile", f"{link}; socket.socket(socket.AF_UNIX).connect(link)")
        assert wb(tmp_path, "replay").codes == ["blocked-effect"]
        assert not was_reached(server)


def test_a_socket_without_a_path_is_blocked(tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("")  # Linux gives it an abstract name
        server.listen()
        project(tmp_path, "import socket", f"socket.socket(socket.AF_UNIX).connect({server.getsockname()!r})")
        assert wb(tmp_path, "replay").codes == ["blocked-effect"]
        assert not was_reached(server)


@pytest.mark.parametrize(
    ("command", "in_handler", "status"),
    [("replay", "pass", 0), ("migrate --yes", "pass", 0), ("replay", "metrics.send(b'x')", 1)],
)
def test_after_a_connection_on_import_the_status_equals_the_verdict(tmp_path, listener, command, in_handler, status):
    connecting = f"import socket\nmetrics = socket.create_connection(('127.0.0.1', {port_of(listener)}))"
    project(tmp_path, connecting, in_handler)
    outcome = wb(tmp_path, *command.split())
    assert outcome.status == status, outcome
    assert outcome.report["ok"] == (status == 0)
    with listener.accept()[0] as connection:
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    "on_import",
    ["import os; os.system('true')", "import ctypes; ctypes.CDLL(None).creat(b'made.txt', 0o600)"],
    ids=["seen by Python", "seen by the kernel"],
)
def test_the_advice_for_an_import_names_no_stub(tmp_path, on_import):
    project(tmp_path, on_import)
    outcome = wb(tmp_path, "replay", format=None)
    assert outcome.status == 1
    assert "Move that line" in outcome.out
    assert "[stubs]" not in outcome.out


@pytest.mark.parametrize("where", ["everywhere", "in a worker"])
def test_a_process_that_a_library_cannot_do_without_is_a_finding(tmp_path, where):
    condition = "True" if where == "everywhere" else "sys.argv[0] == '-c'"
    write(tmp_path, {"site-packages/versions.py": LIBRARY})
    project(tmp_path, f"import sys, versions\nif {condition}: versions.release()")
    outcome = wb(tmp_path, "replay", "--workers", "1", env={"PYTHONPATH": str(tmp_path / "site-packages")})
    (finding,) = outcome.report["findings"]
    assert finding["code"] == "effect-on-import"
    assert finding["file"] == "app.py"
    assert finding["line"] == 2


def test_a_denial_is_both_a_fault_and_the_systems_error_after_pickling():
    sent = _Denied(EFFECT_ON_IMPORT, "It was blocked.", Place("app.py", 2))
    received = pickle.loads(pickle.dumps(sent))
    assert type(received) is _Denied
    assert str(received) == "app.py:2: It was blocked. [effect-on-import]"
    assert received.errno == errno.EACCES


ANSWERING = """
import { appendFile } from "node:fs/promises";
import { execSync } from "node:child_process";
import { createInterface } from "node:readline";

%s
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify({ id: JSON.parse(line).id, state: globalThis.state ?? 1 }));
}
"""
WRITES = 'await appendFile("log.txt", "started").catch(() => {});'


def javascript_project(root, command, at_the_top=""):
    need_node()
    files = {
        "projections/seen.mjs": ANSWERING % at_the_top,
        "projections/seen.py": f"import workbench\nseen = workbench.Program({command}).projection('seen', on='A')",
    }
    builder.make(root, files, [event("a", "A", {})])


@pytest.mark.parametrize(
    ("command", "at_the_top", "found"),
    [
        (["node", "seen.mjs"], WRITES, ["blocked-effect"]),
        (["sh", "-c", "node seen.mjs; true"], WRITES, ["blocked-effect"]),
        (["node", "seen.mjs"], 'execSync("touch log.txt || true");', ["blocked-effect"]),
        (["sh", "-c", "echo > log.txt; touch log.txt; node seen.mjs; true"], "", []),
        (["sh", "-c", "echo > log.txt; touch log.txt; exec node seen.mjs"], "", []),
    ],
    ids=["a program", "a launched program", "a program's child", "a launcher", "a launcher that is replaced"],
)
def test_only_a_launchers_effects_at_the_start_are_no_finding(tmp_path, command, at_the_top, found):
    javascript_project(tmp_path, command, at_the_top)
    assert wb(tmp_path, "replay", "--workers", "1").codes == found
    assert not (tmp_path / "projections" / "log.txt").exists()


def is_running(process):
    return os.path.exists(f"/proc/{process}/cwd")  # which a zombie has not


def test_a_launched_program_with_a_timer_does_not_outlive_the_run(tmp_path):
    timer = "setTimeout(() => {}, 60000); globalThis.state = process.pid;"
    javascript_project(tmp_path, ["sh", "-c", "node seen.mjs; true"], timer)
    wb(tmp_path, "replay", "--workers", "1", "--states", "states.jsonl")
    program = states_in(tmp_path / "states.jsonl")["a"]
    deadline = time.monotonic() + 10
    while is_running(program) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(program)


def test_a_launcher_that_keeps_starting_itself_is_stopped(tmp_path):
    javascript_project(tmp_path, ["sh", "again.sh", "0"])
    again = 'if [ "$1" -lt 50 ]; then sh again.sh $(($1 + 1)); else node seen.mjs; fi; true'
    write(tmp_path, {"projections/again.sh": again})
    assert "A program tried to start a process" in wb(tmp_path, "replay", "--workers", "1").text


def test_a_library_is_known_by_its_record_in_a_folder_of_any_name(tmp_path, monkeypatch):
    files = {
        "lib-1.dist-info/RECORD": 'lib/__init__.py,sha256=x,1\n"lib/a,b.py",,\n',
        "app-1.dist-info/RECORD": "app/__init__.py,,\n",
        "app-1.dist-info/direct_url.json": {"url": "file:///app", "dir_info": {"editable": True}},
        "broken-1.dist-info/direct_url.json": "[",
    }
    write(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path)
    names = ["lib/__init__.py", "lib/a,b.py", "app/__init__.py", "handlers.py"]
    assert [name for name in names if is_users_file(str(tmp_path / name))] == ["app/__init__.py", "handlers.py"]
