import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import sql, unavailable

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_server():
    """A throw-away server on loopback; the URL of its `postgres` database."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        unavailable("needs PostgreSQL's binaries: `apt-get install postgresql` or `brew install postgresql`")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(prefix="pg-") as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k {folder} -c fsync=off -c timezone=Asia/Kathmandu"
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", options, "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture
def new_postgres(postgres_server):
    """Makes empty databases, and returns the URL of each."""
    names = []

    def create():
        names.append(f"test_{uuid.uuid4().hex}")
        sql(postgres_server, f"CREATE DATABASE {names[-1]}")
        return f"{postgres_server.rpartition('/')[0]}/{names[-1]}"

    yield create
    for name in names:
        sql(postgres_server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres(new_postgres):
    return new_postgres()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Where a store can be made, on each engine."""
    return request.getfixturevalue("postgres") if request.param == "postgres" else str(tmp_path / "events.db")
