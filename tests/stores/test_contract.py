"""What every store must do, whatever its layout and engine."""

import pickle
from datetime import datetime
from pathlib import Path

import builder
import pytest
from msgspec.structs import replace
from stores import sample_stores
from stores.sample_stores import HISTORY
from support import codes, passed, sql, write

from workbench import WorkbenchError
from workbench.events import BY_SHAPE, instant
from workbench.json_values import codec
from workbench.stores.source import EVERYTHING, Selection

PROJECT = {
    "schemas/Paid/v1.json": {"required": ["euros"]},
    "schemas/Paid/v2.json": {"required": ["cents"]},
    "upcasters/cents.py": """
        from workbench import upcast
        in_cents = upcast("Paid.v1", to="Paid.v2")(lambda data: {"cents": data.pop("euros") * 100, **data})
    """,
    "projections/total.py": """
        from workbench import Projection
        total = Projection("total", initial=int)
        total.on("Paid")(lambda state, event: state + event.data["cents"])
    """,
}
SPLIT = """
    from workbench import split

    @split("Paid.v1", into=["Paid.v2"])
    def halves(data):
        return [("Paid.v2", {"cents": data.pop("euros") * 50, **data})] * 2
"""
STORES = [(build, engine) for build in sample_stores.BUILDERS for engine in ("sqlite", "postgres", "mysql")]
STORES += [(sample_stores.default, "jsonl"), (sample_stores.default, "jsonl.gz")]


@pytest.fixture(params=STORES, ids=lambda it: f"{it[0].__name__}-{it[1]}")
def sample(request, tmp_path, monkeypatch):
    build, engine = request.param
    made = build(
        request.getfixturevalue(engine) if engine in ("postgres", "mysql") else str(tmp_path / f"log.{engine}")
    )
    if build is sample_stores.encrypted:
        monkeypatch.setenv("CIPHER_KEY", sample_stores.ENVIRONMENT["CIPHER_KEY"])
    write(tmp_path, {"workbench.toml": f"store = '{made.location}'\n[layout]\n{made.layout}", **PROJECT})
    return made


def contents(sample):
    if ".jsonl" in sample.location:
        return Path(sample.location).read_bytes()
    return sorted(map(repr, sql(sample.location, f"SELECT * FROM {sample.table}")))


def raw_rows(store, selection=EVERYTHING, log_order=False):
    return list(store.rows(store.partition(selection, log_order)))


def decoded(store, rows):
    return list(map(store.layout.decoder() or replace, rows))


def test_reading(sample, tmp_path):
    before = contents(sample)
    with builder.load(tmp_path).open_store() as store:
        rows = decoded(store, raw_rows(store, log_order=True))
        for row, fact in zip(rows, HISTORY, strict=True):
            assert (row.stream_id, row.type) == (sample.stream_id.format(fact.stream), "Paid")
            assert row.sequence == fact.sequence - 1 + sample.first_sequence
            assert row.version in (fact.version, BY_SHAPE)
            assert codec.decode(row.data).items() >= codec.decode(fact.data.encode()).items()
            assert instant(row.recorded_at) == datetime.fromisoformat(fact.time)
        assert decoded(store, raw_rows(store)) == sorted(rows, key=lambda row: (row.stream_id, row.sequence))
        one = Selection(streams=(rows[0].stream_id,))
        assert (store.count(), store.count(one)) == (5, 3)

        sent = pickle.dumps(store.pin())
        assert sample_stores.KEY not in sent and sample_stores.ENVIRONMENT["CIPHER_KEY"].encode() not in sent
        with pickle.loads(sent).open() as elsewhere:
            assert decoded(elsewhere, raw_rows(elsewhere, one)) == [it for it in rows if it.stream_id == one.streams[0]]
        with pytest.raises(WorkbenchError):
            store.db.run(store.table.delete())

    counts = builder.inspect(tmp_path).counts
    assert [counts[it] for it in ("events_read", "streams", "kinds", "events_to_upcast")] == [5, 3, 2, 3]
    assert contents(sample) == before


def test_encoding_reverses_decoding_and_ranges_cover_all(sample, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.stores.source.PARTITION_ROWS", 1)
    with builder.load(tmp_path).open_store() as store:
        raws = raw_rows(store)
        for raw, row in zip(raws, decoded(store, raws), strict=True):
            new = replace(row, type="Settled", version=3, data=codec.encode(codec.decode(row.data) | {"é": 0.5}))
            (back,) = decoded(store, [store.layout.encode(replace(new), raw)])
            assert (back.type, back.data, back.metadata, back.version) == (new.type, new.data, new.metadata, 3)
        ranges = store.ranges(Selection(), len(raws))
        assert len(ranges) > 1
        assert [row for each in ranges for row in raw_rows(store, each)] == raws


@pytest.mark.slow
@pytest.mark.parametrize("renumbers", [False, True], ids=["one-to-one", "split"])
def test_migrating_and_rolling_back(sample, tmp_path, renumbers):
    write(tmp_path, {"upcasters/cents.py": SPLIT} if renumbers else {})
    before = contents(sample)
    states = {sample.stream_id.format(stream): cents for stream, cents in {"a": 603, "b": 2000, "c": 40}.items()}
    assert builder.states_by_key(tmp_path) == states

    if ".jsonl" in sample.location:
        assert builder.verify(tmp_path).ok
        with pytest.raises(WorkbenchError, match="wb copy"):
            builder.migrate(tmp_path)
    elif renumbers and not sample.renumbers:
        assert {"layout-not-rewritable", "no-position"} & set(codes(builder.migrate(tmp_path, offline=renumbers)))
    else:
        assert codes(builder.migrate(tmp_path, offline=renumbers)) == []
        census = builder.inspect(tmp_path)
        assert census.ok  # so no sequence has a hole
        assert (census.counts["events_read"], census.counts["events_to_upcast"]) == (8 if renumbers else 5, 0)
        assert builder.states_by_key(tmp_path) == states
        with builder.load(tmp_path).open_store() as store:
            assert b"12345678901234567890" in decoded(store, raw_rows(store))[0].data
        passed(builder.rollback(tmp_path, offline=True))
    assert contents(sample) == before


def test_the_head_of_an_archived_stream_stays(database, tmp_path):
    sample_stores.emmett(database)
    write(tmp_path, {"workbench.toml": f"store = '{database}'", **PROJECT, "upcasters/cents.py": SPLIT})
    report = builder.migrate(tmp_path, offline=True)
    assert (report.ok, report.counts["events_left_out"]) == (True, 1)
    heads = "SELECT stream_position FROM emt_streams WHERE stream_id = 'a' ORDER BY is_archived"
    assert sql(database, heads) == [(5,), (1,)]
    archived = "SELECT stream_position, CAST(message_data AS text) LIKE '%euros%' FROM emt_messages WHERE is_archived"
    assert sql(database, archived) == [(1, True)]
