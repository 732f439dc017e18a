"""The real `wb replay`, against servers that the tests start on loopback."""

import json
import os
import socketserver
import subprocess
import sys
import sysconfig
import threading
import venv
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

import pytest
from support import REPO, closed, event, make_store, sql, wb, write

SERVICES = """
import asyncio, atexit, logging, smtplib, urllib.request
import psycopg

logging.basicConfig(filename="app.log", level=logging.INFO)
print("starting")
ledger = psycopg.connect({postgres!r}, autocommit=True)

def send(to):
    with smtplib.SMTP("127.0.0.1", {smtp}, "localhost") as server:
        server.sendmail("shop@example.com", to, "Subject: Thanks\\n\\n")

async def charge(cents):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
    await asyncio.to_thread(opener.open, "http://127.0.0.1:{http}/charges", b"%d" % cents)

def book(cents):
    ledger.execute("INSERT INTO ledger VALUES (%s)", [cents])

atexit.register(send, "farewell@example.com")
"""
REACTOR = """
import contextlib, logging
from services import book, charge, send
from workbench import Projection

reactor = Projection("reactor")

@reactor.on("Paid")
async def paid(state, event):
    logging.info("paid")
    print("paid")
    with contextlib.suppress(Exception):
        send("ann@example.com")
    with contextlib.suppress(Exception):
        await charge(event.data["cents"])
    book(event.data["cents"])
"""
MUTED = '[stubs]\n"services:send" = "mute"\n"services:charge" = "mute"\n"services:book" = "mute"\n'


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.visits += 1
        self.wfile.write(b"220 ready\r\n")
        in_message = False
        for line in self.rfile:
            if in_message and line != b".\r\n":
                continue
            in_message = line.lower() == b"data\r\n"
            self.wfile.write(
                b"354 go on\r\n" if in_message else b"221 bye\r\n" if b"QUIT" in line.upper() else b"250 ok\r\n"
            )


class Http(BaseHTTPRequestHandler):
    def handle(self):
        self.server.visits += 1
        super().handle()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()


def project(folder, files, events=None, stubs=""):
    make_store(folder / "events.db", events or [event(stream, "Paid.v1", {"cents": 5}) for stream in "aabb"])
    settings = {"workbench.toml": f'store = "events.db"\n{stubs}', "schemas/Paid/v1.json": closed(cents="integer")}
    return write(folder, settings | files)


@pytest.fixture
def shop(tmp_path, postgres):
    """The files of a reactor that mails, charges and books, and a function that counts what the servers got."""
    sql(postgres, "CREATE TABLE ledger (cents int)")
    with ExitStack() as stack:
        servers = [stack.enter_context(socketserver.TCPServer(("127.0.0.1", 0), each)) for each in (Smtp, Http)]
        for server in servers:
            server.visits = 0
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            stack.callback(server.shutdown)
        smtp, http = (server.server_address[1] for server in servers)
        files = {"services.py": SERVICES.format(postgres=postgres, smtp=smtp, http=http), "projections.py": REACTOR}
        yield files, lambda: (*(server.visits for server in servers), len(sql(postgres, "SELECT * FROM ledger")))


def test_outside_a_replay_the_reactor_reaches_all_three_servers(tmp_path, shop):
    files, received = shop
    script = "import projections, workbench; projections.reactor.apply({}, workbench.Event('a', 'Paid', {'cents': 5}))"
    subprocess.run([sys.executable, "-c", script], cwd=write(tmp_path, files), check=True)
    assert received() == (2, 1, 1)


def test_declared_effects_are_muted_and_counted(tmp_path, shop):
    files, received = shop
    outcome = wb(project(tmp_path, files, stubs=MUTED), "replay", "--workers", 2)
    assert (outcome.status, received()) == (0, (0, 0, 0)), outcome
    rows = [row for table in outcome.report["tables"] for row in table["rows"]]
    assert all([f"services:{name}", 4] in rows for name in ("send", "charge", "book"))
    assert not (tmp_path / "app.log").exists()


def test_other_effects_are_blocked_and_reported_even_if_swallowed(tmp_path, shop):
    files, received = shop
    outcome = wb(project(tmp_path, files), "replay")
    assert (outcome.status, outcome.codes, received()) == (1, ["blocked-effect"], (0, 0, 0)), outcome
    places = sorted((finding["file"], finding["line"]) for finding in outcome.report["findings"])
    assert places == [("services.py", 9), ("services.py", 14), ("services.py", 17)]


@pytest.mark.slow
def test_a_reactors_command_never_becomes_an_event(tmp_path):
    reactor = """
        import sqlite3
        from workbench import Projection
        store = sqlite3.connect("events.db", isolation_level=None)
        reactor = Projection("reactor")
        @reactor.on("Paid")
        def paid(state, event):
            store.execute("INSERT INTO events (stream_id, sequence, type, data) VALUES ('c', 1, 'Paid', '{}')")
    """
    outcome = wb(project(tmp_path, {"projections.py": reactor}), "replay")
    assert (outcome.status, outcome.codes) == (1, ["blocked-effect"]), outcome
    assert sql(tmp_path / "events.db", "SELECT count(*) FROM events") == [(4,)]


@pytest.mark.slow
def test_an_application_installed_like_a_library_is_guarded_on_import(tmp_path):
    venv.create(tmp_path / "env")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    write(packages, {"shop.py": "import os\nos.remove('events.db')"})
    project(tmp_path, {}, stubs='projections = "shop"')
    command = [tmp_path / "env/bin/python", "-m", "workbench", "replay"]
    path = os.pathsep.join([str(REPO), sysconfig.get_path("purelib")])
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "events.db").exists()) == (1, True), done.stderr
    assert "shop.py:2" in done.stdout


def noting(expression):
    return {
        "projections.py": f"""
            import datetime, random, uuid
            from workbench import Projection
            notes = Projection("notes", initial=list)
            @notes.on("Paid")
            def paid(state, event):
                state.append({expression})
        """
    }


def states(folder, *options):
    outcome = wb(folder, "replay", "--states", "states.jsonl", *options)
    assert outcome.status == 0, outcome
    return {line["key"]: line["state"] for line in map(json.loads, (folder / "states.jsonl").read_text().splitlines())}


@pytest.mark.slow
def test_a_handler_gets_the_events_time_and_a_finding_if_it_has_none(tmp_path):
    events = [event("a", "Paid.v1", {"cents": 5}), event("b", "Paid.v1", {"cents": 5}, recorded_at=None)]
    project(tmp_path, noting("datetime.datetime.now(datetime.UTC)"), events)
    assert states(tmp_path, "--stream", "a") == {"a": ["2024-01-01T12:00:00+00:00"]}
    outcome = wb(tmp_path, "replay")
    assert (outcome.status, outcome.codes) == (1, ["no-event-time"])
    assert outcome.report["findings"][0]["examples"][0]["stream_id"] == "b"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["replay", "check-upcasters"])
def test_an_upcaster_that_reads_the_clock_or_draws_is_a_finding(tmp_path, command):
    step = """
        import time, uuid
        from workbench import upcast
        @upcast("Paid.v1", to="Paid.v2")
        def stamped(data):
            return data | {"stamp": f"{time.time()} {uuid.uuid4()}"}
    """
    project(tmp_path, {"upcasters.py": step, "schemas/Paid/v2.json": closed(cents="integer", stamp="string")})
    outcome = wb(tmp_path, command)
    found = {(finding["code"], finding.get("line")) for finding in outcome.report["findings"]}
    assert outcome.status == 1
    assert found >= {("chance-in-step", 5), ("clock-in-step", 5)}


@pytest.mark.slow
def test_one_more_draw_for_one_event_leaves_the_others_as_they_were(tmp_path):
    project(tmp_path, noting("(random.random(), uuid.uuid4())"))
    before = states(tmp_path, "--workers", 1)
    assert states(tmp_path, "--stream", "b") == {"b": before["b"]}
    write(tmp_path, noting("(event.position == 1 and random.random(), random.random(), uuid.uuid4())[1:]"))
    after = states(tmp_path, "--workers", 2)
    assert after["a"][0] != before["a"][0]
    assert (after["a"][1], after["b"]) == (before["a"][1], before["b"])
