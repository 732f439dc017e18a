"""`examples/node`: one upcaster serves the real Emmett and `wb`, and Emmett's own states are the oracle."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import builder
import pytest
from frameworks.helpers import HERE, installed, need_node
from support import REPO, codes, passed, sql, write

pytestmark = pytest.mark.slow


def test_the_application_reads_the_same_after_a_migration_or_the_migration_is_refused(tmp_path, monkeypatch):
    need_node()
    # Emmett does not wait for the PRAGMA that it sends on each connection. With more threads, a commit can overtake it.
    monkeypatch.setenv("UV_THREADPOOL_SIZE", "1")
    installed("node_modules/@event-driven-io/emmett")
    root = shutil.copytree(REPO / "examples/node", tmp_path / "carts")
    assert not list(root.rglob("*.py"))
    (root / "node_modules").symlink_to(HERE / "node_modules")
    with closing(sqlite3.connect(root / "carts.db")) as connection:  # Emmett switches a new file without waiting
        connection.execute("PRAGMA journal_mode = WAL")

    def states():
        subprocess.run(["npm", "run", "--silent", "states"], cwd=root, check=True)
        return (root / "production.jsonl").read_text()

    subprocess.run(["npm", "run", "--silent", "fill"], cwd=root, check=True)
    before = states()
    assert "Production agrees on 30 states" in passed(builder.typed(root, "check")).summary

    # The upcaster gives a cancelled cart another type. Emmett ignores that, and a bridge that skips Emmett does not.
    folder = builder.ProjectFolder(root)
    renamed = 'type: event.type.replace("Cancelled", "Confirmed"), data }'
    folder.edit("src/carts.ts", "data } as", f"{renamed} as")
    script = (root / "workbench.ts").read_text()
    folder.edit("workbench.ts", "upcastRecordedMessage(event, versioning)", "versioning.upcast(event)")
    folder.edit("workbench.toml", ', "CartCancelled"', "")
    assert "oracle-mismatch" in codes(builder.typed(root, "migrate --yes"))

    write(root, {"workbench.ts": script})
    shutil.copy(REPO / "examples/node/workbench.toml", root)
    passed(builder.typed(root, "migrate --yes"))
    assert sql(root / "carts.db", "SELECT count(*) FROM emt_messages WHERE message_data LIKE '%euros%'") == [(0,)]
    assert states() == before
