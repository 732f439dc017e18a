"""A migration beside a real logical replica, and beside a transaction that stays open."""

import time
from contextlib import closing

import builder
import pytest
from samples import MIXED_LOG, RENUMBERING
from support import append, codes, connect, dump, make_store, passed, sql, throwaway_postgres

from workbench.commands import copy

pytestmark = pytest.mark.slow


def test_a_replica_follows_a_migration_or_is_not_sent_one(tmp_path):
    with throwaway_postgres("-c fsync=off -c wal_level=logical") as url:
        replica = f"{url.rpartition('/')[0]}/replica"

        def in_step():
            append(url, "z", "Opened.v1", {"currency": "EUR"})
            return any(dump(replica) == dump(url) or time.sleep(0.1) for _ in range(600))

        sql(url, "CREATE DATABASE replica")
        builder.make(tmp_path, RENUMBERING, MIXED_LOG, url)
        make_store(replica, MIXED_LOG)
        sql(url, "CREATE PUBLICATION feed FOR TABLE events", "CREATE PUBLICATION everything FOR ALL TABLES")
        sql(url, "SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
        options = "create_slot = false, copy_data = false"
        sql(replica, f"CREATE SUBSCRIPTION copy CONNECTION '{url}' PUBLICATION feed WITH ({options})")
        assert codes(builder.migrate(tmp_path, offline=True)) == ["publication-in-the-way"]

        sql(url, "DROP PUBLICATION everything")
        for command, options in ((builder.migrate, {"only": ["Paid"]}), (builder.migrate, {}), (builder.rollback, {})):
            passed(command(tmp_path, offline=True, **options))
            assert in_step()


def test_a_copy_says_that_a_transaction_is_still_open(tmp_path, postgres, monkeypatch):
    builder.make(tmp_path, store=postgres)
    monkeypatch.setattr(copy, "_WAIT_SECONDS", 0.1)
    with closing(connect(postgres)) as writer:
        writer.execute("BEGIN; INSERT INTO events (stream_id, sequence, type, data) VALUES ('late', 1, 'T', '{}')")
        append(postgres, "z", "Opened.v1", {"currency": "EUR"})
        assert "1 open transaction" in builder.copy(tmp_path, tmp_path / "early.db").summary
        writer.execute("COMMIT")
    assert builder.copy(tmp_path, tmp_path / "late.db").summary.endswith("and read them back.")
