"""Mapping a table with `[layout]`, and what can be wrong with a store."""

import re
import time

import builder
import pytest
from msgspec.structs import replace
from stores import sample_stores
from support import REPO, codes, event, make_store, sql, wb, write

from workbench import WorkbenchError
from workbench.events import Row, instant
from workbench.settings import LayoutSettings, parse
from workbench.stores.markers import marker_for
from workbench.stores.opening import open_store
from workbench.stores.source import EVERYTHING


def kinds(report):
    return {kind["kind"]: kind["count"] for kind in report.details["kinds"]}


@pytest.mark.parametrize("blob", ["bytea", "oid"])
def test_axon_with_large_objects_or_xml(tmp_path, postgres, blob):
    texts = ("aggregate_identifier", "type", "event_identifier", "payload_type", "payload_revision", "time_stamp")
    columns = (
        f"global_index bigint PRIMARY KEY, sequence_number bigint, {', '.join(f'{it} varchar(255)' for it in texts)}"
    )
    rows = [
        (it.position, it.sequence - 1, it.stream, "Account", it.id, "bank.Paid", [None, "2.0"][it.version - 1], it.time)
        for it in sample_stores.HISTORY
    ]
    sample_stores.create(postgres, "domain_event_entry", f"{columns}, payload {blob}, meta_data {blob}", rows)

    def store(text):
        value = f"lo_from_bytea(0, '{text}')" if blob == "oid" else f"'{text}'"
        sql(postgres, f"UPDATE domain_event_entry SET payload = {value}")
        return builder.inspect(builder.load(tmp_path, postgres))

    report = store('{"cents": 1}')
    assert (report.ok, kinds(report)) == (True, {"bank.Paid": 3, "bank.Paid.v2.0": 2})
    for format, text in {"XML": "<bank.Paid><cents>1</cents></bank.Paid>", "YAML": "---\ncents: 1"}.items():
        assert all(f"is {format}, and only JSON" in finding.message for finding in store(text).findings)
        assert codes(store(text)) == ["unreadable-payload"]


@pytest.mark.parametrize(
    ("setting", "stored", "type", "version"),
    [
        ("{type}.v{version}", Row("s", "a.b.v12", b"{}"), "a.b", 12),
        ("{type}[V{version}]", Row("s", "PaidVat", b"{}"), "PaidVat", 1),
        ("app.{type}[-{version}]", Row("s", "app.Paid", b"{}"), "Paid", 1),
        ("data.v", Row("s", "Paid", b'{"x":0.10,"v":"2"}'), "Paid", "2"),
        ("metadata.a.b", Row("s", "Paid", b"{}", metadata=b'{"a":{"b":3}}'), "Paid", 3),
    ],
)
def test_a_marker_is_written_as_it_was_read(setting, stored, type, version):
    marker = marker_for(setting)
    row = marker.read(stored)
    assert (row.type, row.version) == (type, version)
    back = marker.write(row, stored)
    assert (back.type, back.data, back.metadata) == (stored.type, stored.data, stored.metadata)


@pytest.mark.parametrize("metadata", [None, b"null", b"{}", b'{"a":{}}', b'{"a":null,"by":1}'])
def test_metadata_reads_the_same_once_it_has_a_marker(metadata):
    marker, stored = marker_for("metadata.a.b"), Row("s", "Paid", b"{}", metadata=metadata)
    row = replace(marker.read(stored), version=2)
    assert marker.read(marker.write(row, stored)) == row


@pytest.mark.parametrize(
    ("layout", "says"),
    [
        ({"tabel": "events"}, "Did you mean 'table'"),
        ({"table": "event"}, "Did you mean 'events'"),
        ({"data": "payload"}, "has no column 'payload'"),
        ({"data": 'x"; DROP TABLE events; --'}, "has no column"),
        ({"stream_id": []}, "a list of them"),
        ({"version": "{type}[{version}"}, "write `version` like"),
        ({"read_only": "yes"}, "true or false"),
        ({"heads": [{"table": "events"}]}, "needs `table`, `stream_id` and `sequence`"),
        ({"checkpoints": [{"table": 1, "position": "p"}]}, "a name in quotes"),
        ({"checkpoints": [{"table": "events", "position": "position", "where": {"who": "x"}}]}, "no column 'who'"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, layout, says):
    location = sample_stores.default(str(tmp_path / "events.db")).location
    with (
        pytest.raises(WorkbenchError, match=re.escape(says)),
        open_store(location, parse(layout, LayoutSettings, "[layout]")),
    ):
        pass


def test_stream_keys_that_join_to_the_same_text_stay_apart(database):
    columns = "position bigint PRIMARY KEY, tenant text, stream_id text, type text, data jsonb"
    sample_stores.create(database, "events", columns, [(1, "a/b", "c", "T", "{}"), (2, "a", "b/c", "T", "{}")])
    with open_store(database, LayoutSettings(stream_id=("tenant", "stream_id"))) as store:
        assert sorted(row.stream_id for row in store.rows(store.partition(EVERYTHING))) == ["a%2Fb/c", "a/b/c"]


def test_a_forgotten_tenant_is_a_finding(tmp_path, database):
    layout = sample_stores.tenants(database).layout.replace('["tenant", "account"]', '"account"')
    write(tmp_path, {"workbench.toml": f"[layout]\n{layout}", "schemas/Paid/v1.json": {}})
    assert "duplicate-sequence" in codes(builder.inspect(builder.load(tmp_path, database)))
    assert "duplicate-sequence" in codes(builder.replay(builder.load(tmp_path, database)))


def test_rows_hidden_by_row_level_security_are_an_error(tmp_path, postgres):
    sample_stores.default(postgres)
    role = f"reader_{postgres[-12:]}"
    sql(postgres, f"CREATE ROLE {role} LOGIN", f"GRANT SELECT ON events TO {role}")
    reader = postgres.replace("//postgres@", f"//{role}@")
    assert builder.inspect(builder.load(tmp_path, reader)).counts["events_read"] == 5
    sql(postgres, "ALTER TABLE events ENABLE ROW LEVEL SECURITY", "CREATE POLICY own ON events USING (stream_id = 'a')")
    with pytest.raises(WorkbenchError, match="row-level security"):
        builder.inspect(builder.load(tmp_path, reader))


@pytest.mark.parametrize("name", ["evnts.db", "a#b?.db", "evnts.jsonl"])
def test_a_mistyped_path_makes_no_store(tmp_path, name):
    with pytest.raises(WorkbenchError, match="There is no"):
        builder.inspect(builder.load(tmp_path, tmp_path / name))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="a process on Windows cannot change its time zone")
def test_instants_are_the_same_in_any_time_zone(database, monkeypatch):
    times = ["2024-03-31T03:30:00+02:00", "2024-03-31T01:30:00+00:00", "2024-03-30T20:30:00-05:00"]
    make_store(database, [event("s", "T.v1", {}, recorded_at=each) for each in times])
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Pacific/Chatham")
            patch.setenv("PGTZ", "America/St_Johns")
            time.tzset()
            with open_store(database) as store:
                assert [instant(row.recorded_at).isoformat() for row in store.rows(store.partition(EVERYTHING))] == [
                    times[1]
                ] * 3
    finally:
        time.tzset()


def test_one_of_several_event_tables_is_chosen(tmp_path, postgres):
    sample_stores.eventsourcing(postgres)
    sql(postgres, "CREATE TABLE audit_events AS SELECT * FROM bank_events LIMIT 1")
    with pytest.raises(WorkbenchError, match="several event tables: audit_events, bank_events"):
        builder.inspect(builder.load(tmp_path, postgres))
    assert builder.inspect(builder.load(tmp_path, postgres), "public.bank_events").counts["events_read"] == 5


@pytest.mark.slow
def test_a_package_adds_a_layout(tmp_path):
    (code,) = re.findall(
        r"```python\n(from dataclasses.*?)```", (REPO / "docs/stores.md").read_text("utf-8"), re.DOTALL
    )
    package = {
        "acme_wb.py": code,
        "acme_wb-1.dist-info/METADATA": "Name: acme-wb\nVersion: 1\n",
        "acme_wb-1.dist-info/entry_points.txt": "[workbench.layouts]\nacme = acme_wb:Acme\n",
    }
    write(tmp_path / "site", package)
    columns = "id bigint PRIMARY KEY, entity text, n int, name text, body text"
    sample_stores.create(str(tmp_path / "acme.db"), "acme_journal", columns, [(1, "e", 1, "Paid", "{}")])
    outcome = wb(tmp_path, "inspect", "--store", "acme.db", env={"PYTHONPATH": str(tmp_path / "site")})
    assert (outcome.status, outcome.report["details"]["layout"]) == (0, "Acme")
