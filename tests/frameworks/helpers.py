"""The real libraries, each run in a process of its own as an application would be."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from support import shared, sql, unavailable

HERE = Path(__file__).parent


def sample(name, folder):
    """A copy of a store that a real library wrote, as `events.db`, and the states that the library loads from it."""
    shutil.copyfile(shared(f"stores/{name}.db"), folder / "events.db")
    return json.loads(shared(f"stores/{name}.expected.json").read_text(encoding="utf-8"))


def with_apps(folder, *names):
    for name in names:
        shutil.copy(HERE / "apps" / name, folder)


def without_version(streams):
    return {key: {name: it for name, it in state.items() if name != "version"} for key, state in streams.items()}


def run(command, folder, env=None):
    """The JSON that a program prints last."""
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **(env or {})}, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def python(folder, *arguments, env=None):
    return run([sys.executable, *arguments], folder, env)


def need_node():
    if not shutil.which("node"):
        unavailable("needs Node.js")


def installed(folder):
    if not (HERE / folder).is_dir():
        unavailable("needs the packages that tests/frameworks/install.sh installs")
    return HERE / folder


def install_message_db(url):
    """With Message DB's own installer. Returns the URL for its role, which may only read and append."""
    parts = urlsplit(url)
    env = {"PGHOST": parts.hostname, "PGPORT": str(parts.port), "PGUSER": parts.username}
    env |= {"DATABASE_NAME": parts.path[1:], "CREATE_DATABASE": "off"}
    script = installed("node_modules/@eventide/message-db") / "database/install.sh"
    subprocess.run(["bash", script], env={**os.environ, **env}, check=True, stdout=subprocess.DEVNULL)
    return url.replace(f"//{parts.username}@", "//message_store@")


def dump_tables(location, *tables):
    return {table: sorted(map(repr, sql(location, f"SELECT * FROM {table}"))) for table in tables}
