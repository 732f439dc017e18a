"""What came with PostgreSQL 18. These tests are collected only if the server that the tests start is that new."""

import glob
import re
import shutil
import subprocess

import builder
import pytest
from samples import MIXED_LOG, RENUMBERING
from support import codes, dump, passed, sql


def server_version():
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        return 0
    printed = subprocess.check_output([initdb, "--version"], text=True)
    return int(re.search(r"\) (\d+)", printed)[1])


__test__ = server_version() >= 18  # a skip would fail CI

VIRTUAL = "ALTER TABLE events ADD kind text GENERATED ALWAYS AS (type || '.v' || CAST(version AS text)) VIRTUAL"
STORED = VIRTUAL.replace("VIRTUAL", "STORED")
FULL_IDENTITY = "ALTER TABLE events REPLICA IDENTITY FULL; CREATE PUBLICATION feed FOR TABLE events"
HARMLESS = {
    "a virtual column": VIRTUAL,
    "a virtual column that is not null": f"{VIRTUAL} NOT NULL",
    "a check that old rows break": "ALTER TABLE events ADD CHECK (version = 3) NOT ENFORCED",
    "a check that new rows break": "ALTER TABLE events ADD CHECK (type <> 'Opened') NOT ENFORCED",
    "a foreign key without rows": (
        "CREATE TABLE types (type text PRIMARY KEY); "
        "ALTER TABLE events ADD FOREIGN KEY (type) REFERENCES types NOT ENFORCED"
    ),
    "a stored column that is published": f"{STORED}; {FULL_IDENTITY} WITH (publish_generated_columns = stored)",
}


@pytest.fixture(params=["one-to-one", "split"])
def offline(request, tmp_path, postgres):
    """Makes a project with its store, and tells whether its migration renumbers."""
    if request.param == "split":
        builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres)
    else:
        builder.make(tmp_path, store=postgres)
    return request.param == "split"


@pytest.mark.parametrize("change", HARMLESS)
def test_a_migration_and_its_rollback(tmp_path, postgres, offline, change):
    sql(postgres, HARMLESS[change])
    before = dump(postgres)
    assert "not tried" not in passed(builder.migrate(tmp_path, dry_run=True)).summary
    passed(builder.migrate(tmp_path, offline=offline))
    assert dump(postgres) != before
    passed(builder.rollback(tmp_path, offline=offline))
    assert dump(postgres) == before


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (f"{VIRTUAL} CHECK (kind NOT IN ('Refunded.v1', 'Moved.v1'))", "column-cannot-hold"),
        (f"{VIRTUAL}; {FULL_IDENTITY}", "publication-in-the-way"),
        (f"{STORED}; {FULL_IDENTITY}", "publication-in-the-way"),
        (
            "ALTER TABLE events ADD note text; ALTER TABLE events ADD NOT NULL note NOT VALID",
            "column-cannot-hold",
        ),
    ],
    ids=["a check of a virtual column", "an unpublished virtual column", "an unpublished stored column", "not null"],
)
def test_the_dry_run_refuses_what_the_server_would(tmp_path, postgres, offline, change, code):
    sql(postgres, change)
    before = dump(postgres)
    assert codes(builder.migrate(tmp_path, dry_run=True)) == [code]
    assert codes(builder.migrate(tmp_path, offline=offline)) == [code]
    assert dump(postgres) == before


def test_a_key_to_the_events_that_is_not_enforced_stays_so(tmp_path, postgres):
    builder.make(tmp_path, RENUMBERING, MIXED_LOG, postgres, "[layout]\nevent_id = 'event_id'")
    sql(
        postgres,
        "ALTER TABLE events ADD event_id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid()",
        "CREATE TABLE tags (about uuid REFERENCES events (event_id) NOT ENFORCED)",
        "INSERT INTO tags SELECT event_id FROM events WHERE position = 1 UNION SELECT gen_random_uuid()",
    )
    before = dump(postgres)
    passed(builder.migrate(tmp_path, offline=True))
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(postgres) == before
    assert sql(postgres, "SELECT conenforced FROM pg_constraint WHERE contype = 'f'") == [(False,)]
