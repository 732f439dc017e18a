"""Repairs for the classic incidents: an event stored twice, times stamped at import, and rows that cannot be read."""

import gzip
import json
import re
import textwrap
import zlib
from contextlib import closing
from datetime import UTC, datetime

import builder
import pytest
from support import closed, codes, connect, dump, is_postgres, only_finding, passed, sql, wb, write

from workbench import reports
from workbench.events import instant
from workbench.stores.time_forms import form_of, written_exactly
from workbench.upcasting.faults import UNREADABLE_PAYLOAD

STAMP = "2024-01-01T12:00:00+00:00"
CANARY = "Zebulon"
SHOP = {
    "schemas/Paid/v1.json": closed(cents="integer"),
    "schemas/Sent/v1.json": closed(n="integer"),
    "schemas/Sent/v2.json": closed(n="integer", year="integer"),
    "upcasters/sent.py": """
        from workbench import upcast

        @upcast("Sent.v1", to="Sent.v2")
        def with_year(data, context):
            return {**data, "year": context.event.recorded_at.year}
    """,
    "projections/paid.py": """
        from workbench import Projection

        paid = Projection("paid", list)
        paid.on("Paid")(lambda state, event: [*state, event.data["cents"]])
        paid.on("Sent")(lambda state, event: [*state, event.data["year"]])
    """,
}
YEARLY = {
    "projections/yearly.py": """
        from workbench import Projection

        yearly = Projection("yearly", int, key=lambda event: str(event.recorded_at.year))
        yearly.on("Paid")(lambda state, event: state + event.data["cents"])
    """
}


def paid(stream_id, sequence, cents, **columns):
    data = json.dumps({"cents": cents})
    row = {"stream_id": stream_id, "sequence": sequence, "type": "Paid", "version": 1, "data": data}
    return row | {"metadata": None, "recorded_at": STAMP} | columns


def insert(store, table, rows):
    mark = "%s" if "://" in store else "?"
    with closing(connect(store)) as db:
        for row in rows:
            db.execute(f"INSERT INTO {table} VALUES ({', '.join([mark] * len(row))})", list(row))


def shop(root, rows, store=None, layout="", time="text", further="", files=SHOP):
    """Make a project whose table has no unique index on stream and sequence, and takes any text as a payload."""
    store = store or str(root / "events.db")
    columns = "stream_id text, sequence integer, type text, version integer, data text, metadata text"
    sql(store, f"CREATE TABLE events (position integer PRIMARY KEY, {columns}, recorded_at {time}{further})")
    insert(store, "events", [(position, *row.values()) for position, row in enumerate(rows, 1)])
    write(root, files)
    configure(root, store, layout)
    return store


def configure(root, store, layout):
    write(root, {"workbench.toml": f"store = '{store}'\n[layout]\n{textwrap.dedent(layout)}"})


def fix(root, body, options='types=["Paid", "Sent"]'):
    head = "from datetime import *\nfrom workbench import Event, repair\nseen = set()\n"
    function = f"@repair('fix', {options})\ndef mend(event):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    write(root, {"repairs/fix.py": head + function})


def refusal(root, body, **options):
    fix(root, body, **options)
    finding = only_finding(builder.repair(root, dry_run=True))
    return f"{finding.code}: {finding.message}"


def sequences(store):
    found = {}
    for stream_id, sequence in sql(store, "SELECT stream_id, sequence FROM events ORDER BY 1, 2"):
        found.setdefault(stream_id, []).append(sequence)
    return found


def review(report):
    return [row[2:] for row in report.tables[0].rows]


def all_that_is_shown(report):
    return "".join(reports.render(report, format) for format in ("text", "json", "html"))


# An event stored twice

# By stream, the sequence and the cents of each row. The repair removes 0, adds an event after 7, and moves 8.
DOUBLED = {
    "last-copy": [(1, 1), (2, 2), (2, 0), (3, 3)],
    "first-copy": [(1, 1), (2, 0), (2, 2), (3, 3)],
    "next-number": [(1, 1), (2, 2), (3, 0), (4, 3)],
    "three-times": [(1, 0), (1, 1), (1, 0), (2, 2)],
    "at-the-end": [(1, 1), (2, 0), (2, 2)],
    "both-copies": [(1, 1), (2, 0), (2, 0), (3, 3)],
    "late-retry": [(1, 1), (2, 2), (3, 3), (2, 0)],
    "after-a-removal": [(1, 0), (2, 0), (2, 2), (3, 3), (3, 0), (4, 4)],
    "after-an-addition": [(1, 7), (2, 0), (2, 2), (3, 3)],
    "with-an-addition": [(1, 1), (2, 7), (2, 0), (3, 3)],
}
POINTERS = """
    heads = [{ table = "heads", stream_id = "id", sequence = "n" }]
    snapshots = [{ table = "snapshots", stream_id = "id", sequence = "n" }]
    checkpoints = [{ table = "readers", stream_id = "id", sequence = "n" }, { table = "followers", position = "n" }]
"""
WITHOUT_COPIES = """
    if event.data["cents"] == 0:
        return []
    if event.data["cents"] == 7:
        return [event, Event(event.stream_id, "Paid", {"cents": 70})]
    if event.data["cents"] == 8:
        event.stream_id = "first-copy"
"""


def remove_copies_and_roll_back(root, store, streams, expected):
    rows = [paid(stream_id, *row) for stream_id, own in streams.items() for row in own]
    store = shop(root, rows, store, POINTERS)
    ends = [(stream_id, max(own)[0]) for stream_id, own in streams.items()]
    tables = {"heads": ends, "readers": ends, "followers": [("mail", len(rows))]}
    tables["snapshots"] = [("last-copy", 1), ("last-copy", 2)]
    for table, content in tables.items():
        sql(store, f"CREATE TABLE {table} (id text, n integer)")
        insert(store, table, content)
    before = [dump(store, table) for table in ("events", *tables)]
    assert codes(builder.inspect(root)) == ["duplicate-sequence"]

    fix(root, WITHOUT_COPIES)
    passed(builder.repair(root, offline=True))
    assert builder.states_by_key(root) == expected
    assert sequences(store) == {stream_id: list(range(1, len(own) + 1)) for stream_id, own in expected.items()}
    for table in ("heads", "readers"):
        assert dict(sql(store, f"SELECT * FROM {table}")) == {id: len(own) for id, own in expected.items()}
    assert sql(store, "SELECT n FROM followers") == sql(store, "SELECT max(position) FROM events")
    assert sql(store, "SELECT * FROM snapshots") == [("last-copy", 1)]

    passed(builder.rollback(root, offline=True))
    assert [dump(store, table) for table in ("events", *tables)] == before


def without_copies(streams):
    becomes = {0: [], 7: [7, 70], 8: []}
    return {id: [new for _, old in sorted(own) for new in becomes.get(old, [old])] for id, own in streams.items()}


def test_copies_are_removed_without_a_repeat_or_a_hole(tmp_path, every_engine):
    remove_copies_and_roll_back(tmp_path, every_engine, DOUBLED, without_copies(DOUBLED))


def test_copies_are_removed_while_events_move(tmp_path):
    streams = DOUBLED | {"astray": [(1, 1), (2, 8), (2, 2), (3, 3)]}
    remove_copies_and_roll_back(tmp_path, None, streams, without_copies(streams) | {"first-copy": [1, 2, 3, 8]})


def with_repeated_sequences(root, store):
    rows = [paid(stream_id, sequence, 5) for sequence in (1, 2, 3) for stream_id in ("old-a", "old-b")]
    return shop(root, [row | {"metadata": json.dumps({"number": row["sequence"]})} for row in rows], store)


def test_whole_streams_are_renamed_though_the_metadata_repeats_the_sequence(tmp_path, every_engine):
    store = with_repeated_sequences(tmp_path, every_engine)
    before = dump(store)
    fix(tmp_path, "event.stream_id = event.stream_id.replace('old', 'new')")
    passed(builder.repair(tmp_path, offline=True))
    assert builder.states_by_key(tmp_path) == {"new-a": [5, 5, 5], "new-b": [5, 5, 5]}
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(store) == before


def test_streams_are_not_joined_while_the_metadata_repeats_the_sequence(tmp_path):
    with_repeated_sequences(tmp_path, None)
    fix(tmp_path, "event.stream_id = 'new'")
    assert codes(builder.repair(tmp_path, offline=True)) == ["stale-value"]


def test_no_copy_is_numbered_away_and_none_returns_past_a_new_index(tmp_path):
    store = shop(tmp_path, [paid("a", sequence, 5) for sequence in (1, 2, 2, 2, 3)])
    assert refusal(tmp_path, "if event.position == 3: return []").startswith("duplicate-sequence")

    fix(tmp_path, "if event.position in (3, 4): return []")
    passed(builder.repair(tmp_path, offline=True))
    sql(store, "CREATE UNIQUE INDEX once ON events (stream_id, sequence)")
    repaired = dump(store)
    assert codes(builder.rollback(tmp_path, offline=True)) == ["no-way-back"]
    assert dump(store) == repaired


# Times

TRUE_TIME = datetime(2019, 6, 15, 8, 30, 5, 250_000, tzinfo=UTC)
SET_TIME = "event.recorded_at = datetime(2019, 6, 15, 10, 30, 5, 250_000, timezone(timedelta(hours=2)))"

KEEPS_ITS_TIME = "if event.stream_id == 'b': return Event('b', 'Paid', event.data, metadata={'by': 'us'})"


def times_in(store):
    return [time for (time,) in sql(store, "SELECT CAST(recorded_at AS text) FROM events ORDER BY position")]


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        ("2024-01-01T12:00:00.000Z", "2019-06-15T08:30:05.250Z"),
        ("2024-01-01 12:00:00.123456", "2019-06-15 08:30:05.250000"),
        ("2024-01-01T12:00:00.123456789-05:00", "2019-06-15T03:30:05.250000000-05:00"),
        ("2024-01-01 12:00:00.12 +0100 CET", "2019-06-15 09:30:05.25 +0100 CET"),
        ("2024-01-01 12:00:00.123 UTC", "2019-06-15 08:30:05.250 UTC"),
        ("20240101T120000,123Z", "20190615T083005,250Z"),
        ("2024-01-01T12:00:00.123+01:00[Europe/Paris]", "2019-06-15T10:30:05.250+02:00[Europe/Paris]"),
        (1704110400_000, 1560587405_250),
        (1704110400_000_000_001, 1560587405_250_000_000),
        (1704110400.5, 1560587405.25),
        ("1704110400.000", "1560587405.250"),
        (1704110400, None),
        (STAMP, None),
        ("2024-01-01", None),
    ],
)
def test_a_time_is_written_in_the_form_of_the_old_one_or_not_at_all(stored, written):
    assert repr(written_exactly(TRUE_TIME, form_of(stored))) == repr(written)


def test_steps_and_keyed_projections_see_the_new_time_beside_writers(tmp_path, every_engine):
    native = "timestamptz" if "://" in every_engine else "text"
    stamp = {"recorded_at": STAMP if is_postgres(every_engine) else "2024-01-01 12:00:00.000000"}
    sent = paid("a", 2, 0, type="Sent", data='{"n":  1}', **stamp)
    rows = [paid("a", 1, 5, **stamp), sent, paid("b", 1, 20, **stamp), paid("b", 2, 300, **stamp)]
    store = shop(tmp_path, rows, every_engine, time=native, files=SHOP | YEARLY)
    before = dump(store)

    fix(tmp_path, f"if event.position < 4: {SET_TIME}")
    report = passed(builder.repair(tmp_path, changes=tmp_path / "changes.csv"))
    assert review(report)[1] == [
        'Sent.v2 {"n":1,"year":2024} at 2024-01-01T12:00:00+00:00',
        'Sent.v2 {"n":1,"year":2019} at 2019-06-15T08:30:05.250000+00:00',
    ]
    changes = (tmp_path / "changes.csv").read_text()
    assert "yearly,2024,,325,300" in changes and ",2024,2019" in changes
    assert list(map(instant, times_in(store))) == [TRUE_TIME] * 3 + [instant(STAMP)]
    assert sql(store, "SELECT version, data FROM events WHERE position = 2") == [(1, '{"n":  1}')]

    passed(builder.rollback(tmp_path))
    assert dump(store) == before


def test_an_added_event_has_its_own_time_as_finely_as_the_column_holds_it(tmp_path, every_engine):
    is_server = "://" in every_engine
    stamp = "2024-01-01 12:00:00" if is_server else 1704110400_000
    rows = [paid("a", 1, 5, recorded_at=stamp), paid("a", 2, 6, recorded_at=stamp)]
    store = shop(tmp_path, rows, every_engine, time="timestamp(3) NULL" if is_server else "integer")
    before = dump(store)
    add = "if event.position == 1: return [event, Event('a', 'Paid', {'cents': 1}, recorded_at=%r)]"
    add = "import datetime\n" + add

    assert "is finer than" in refusal(tmp_path, add % TRUE_TIME.replace(microsecond=250_001))
    fix(tmp_path, add % TRUE_TIME)
    passed(builder.repair(tmp_path, offline=True))
    assert list(map(instant, times_in(store))) == [instant(STAMP), TRUE_TIME, instant(STAMP)]
    passed(builder.rollback(tmp_path, offline=True))
    assert dump(store) == before


def test_a_row_without_a_telling_time_is_spelled_like_the_others(tmp_path):
    stamps = ["2024-01-01T12:00:00.000Z", "2024-01-01T12:00:00Z", None, 0]
    store = shop(tmp_path, [paid("a", at, 5, recorded_at=stamp) for at, stamp in enumerate(stamps, 1)], time="")
    fix(tmp_path, SET_TIME)
    passed(builder.repair(tmp_path))
    assert times_in(store) == ["2019-06-15T08:30:05.250Z"] * 4


@pytest.mark.parametrize(
    ("layout", "data", "metadata"),
    [
        ("recorded_at = 'metadata.at'", '{"cents":5}', '{"by":"import","at":%d}'),
        ("recorded_at = 'data.head.at'\ndata = 'data.body'", '{"head":{"at":%d},"body":{"cents":5}}', "{}"),
    ],
)
def test_a_time_inside_json_is_set_there(tmp_path, layout, data, metadata):
    def texts(time):
        return tuple(text.replace("%d", str(time)) for text in (data, metadata))

    old = dict(zip(("data", "metadata"), texts(1704110400_000), strict=True), recorded_at=None)
    rows = [paid("a", 1, 5, **old), paid("a", 2, 5, **old), paid("b", 1, 5, **old)]
    store = shop(tmp_path, rows, layout=layout, files=SHOP | YEARLY)
    before = dump(store)
    fix(tmp_path, f"{SET_TIME}\nif event.position == 2: event.data['cents'] = 6\n{KEEPS_ITS_TIME}")
    assert "read otherwise" not in passed(builder.repair(tmp_path)).summary
    assert sql(store, "SELECT data, metadata FROM events WHERE position = 1") == [texts(1560587405_250)]
    assert builder.states_by_key(tmp_path, "yearly") == {"2019": 11, "2024": 5}
    passed(builder.rollback(tmp_path))
    assert dump(store) == before


def test_a_framework_that_packs_the_time_into_the_payload_gets_it_there(tmp_path):
    def state(time):
        return b'{"timestamp":{"_type_":"datetime_iso","_data_":"%s"},"cents":5}' % time.encode()

    store = str(tmp_path / "events.db")
    sql(store, "CREATE TABLE stored_events (originator_id text, originator_version integer, topic text, state blob)")
    good = zlib.compress(state("2024-01-01T12:00:00.000001+00:00"))
    insert(store, "stored_events", [("a", 1, "Paid", good), ("a", 2, "Paid", good), ("b", 1, "Paid", good)])
    write(tmp_path, {"schemas/Paid/v1.json": {"type": "object"}, "workbench.toml": f"store = '{store}'"} | YEARLY)
    before = dump(store, "stored_events")
    fix(tmp_path, SET_TIME)
    passed(builder.repair(tmp_path))
    states = {zlib.decompress(packed) for (packed,) in sql(store, "SELECT state FROM stored_events")}
    assert states == {state("2019-06-15T08:30:05.250000+00:00")}
    passed(builder.rollback(tmp_path))
    assert dump(store, "stored_events") == before


def test_a_time_that_cannot_be_stored_rightly_is_refused(tmp_path):
    further = {"extra": json.dumps({"at": STAMP}), "day": "2024-01-01"}
    rows = [paid("a", 1, 5, **further), paid("a", 2, 0, type="Sent", data='{"n": 1}', **further)]
    store = shop(tmp_path, rows, further=", extra text, day text")
    whole = "event.recorded_at = datetime(2019, 6, 15, tzinfo=UTC)"

    assert "without a zone" in refusal(tmp_path, "event.recorded_at = datetime(2019, 6, 15)")
    assert "not a `datetime`" in refusal(tmp_path, "event.recorded_at = '2019-06-15T00:00:00Z'")
    assert "is finer than" in refusal(tmp_path, SET_TIME)
    assert "a step reads that time" in refusal(tmp_path, f"if event.type == 'Sent': {whole}; event.data['n'] = 2")
    for layout, reason in [
        ("recorded_at = ''", "events keeps none"),
        ("order = ['recorded_at', 'position']", "orders the events"),
        ("recorded_at = 'extra.at'", "lies neither in a column of its own"),
    ]:
        configure(tmp_path, store, layout)
        assert reason in refusal(tmp_path, whole, options="types=['Paid']")

    configure(tmp_path, store, "")
    report = builder.repair(tmp_path)
    assert "The column day seems to hold the time" in only_finding(report).message
    builder.follow_preflight(tmp_path, store, report)
    passed(builder.repair(tmp_path))


def test_a_table_that_is_partitioned_by_time_keeps_its_times(tmp_path, postgres):
    shop(tmp_path, [paid("a", 1, 5)], postgres, time="timestamptz")
    sql(
        postgres,
        "ALTER TABLE events RENAME TO plain",
        "CREATE TABLE events (LIKE plain) PARTITION BY RANGE (recorded_at)",
        "CREATE TABLE of_2024 PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2025-01-01')",
        "INSERT INTO events SELECT * FROM plain",
    )
    assert "events is partitioned by recorded_at" in refusal(tmp_path, SET_TIME)


def test_an_accepted_event_keeps_the_time_that_it_was_accepted_with(tmp_path):
    store = shop(tmp_path, [paid("a", 1, "five"), paid("a", 2, 6)], files=SHOP | YEARLY)
    passed(builder.accept(tmp_path))
    whole = "event.recorded_at = datetime(2019, 6, 15, tzinfo=UTC)"
    assert "gives an invalid Paid.v1" in refusal(tmp_path, whole)
    fix(tmp_path, f"if event.position == 2: {whole}")
    passed(builder.repair(tmp_path))
    assert times_in(store)[0] == STAMP
    assert builder.states_by_key(tmp_path, "yearly") == {"2019": 6}


def test_a_time_that_is_taken_from_a_personal_value_is_refused_and_not_shown(tmp_path):
    files = {"schemas/Paid/v1.json": closed(born={"type": "string", "x-personal": True})}
    shop(tmp_path, [paid("a", 1, 0, data='{"born": "1984-03-07"}')], files=files)
    fix(tmp_path, "event.recorded_at = datetime.fromisoformat(event.data['born'] + 'T00:00+02:00')")
    report = builder.repair(tmp_path, dry_run=True, show_values=True)
    assert codes(report) == ["personal-data-unmarked"]
    assert "1984" not in all_that_is_shown(report)


# Rows that cannot be read

MEND_UNREADABLE = """
    if event.data == b"":
        return []
    if isinstance(event.data, bytes):
        event.data = {"cents": len(event.data)}
    if isinstance(event.metadata, bytes):
        event.metadata = {"lost": True}
    if isinstance(event.recorded_at, bytes):
        event.recorded_at = datetime(2019, 6, 15, tzinfo=UTC)
"""
ASKING = 'types=["Paid"], unreadable=True'


def test_unreadable_rows_are_mended_as_the_finding_says(tmp_path, every_engine):
    cut_off = f'{{"cents": 5, "by": "{CANARY}'
    rows = [
        paid("a", 1, 1),
        paid("a", 2, 0, data=cut_off),
        paid("a", 3, 0, data=""),
        paid("a", 4, 4, metadata=f'{{"by": {CANARY}}}'),
        paid("b", 1, 5, recorded_at=f"{CANARY}'s birthday"),
        paid("c", 1, 6),
    ]
    store = shop(tmp_path, rows, every_engine, files=SHOP | YEARLY)
    before = dump(store)
    assert codes(builder.replay(tmp_path)) == ["unreadable-payload"]

    advice = re.search(r"`@repair\(ID, (.*?)\)`", UNREADABLE_PAYLOAD.fix)[1]
    fix(tmp_path, MEND_UNREADABLE, advice.replace("TYPE", "'Paid'"))
    report = passed(builder.repair(tmp_path, offline=True, show_values=True, archive=tmp_path / "gone.jsonl"))
    assert review(report)[0] == ['Paid.v1 "(unreadable)"', f'Paid.v1 {{"cents":{len(cut_off)}}}']
    assert CANARY not in all_that_is_shown(report)
    assert builder.states_by_key(tmp_path, "paid") == {"a": [1, len(cut_off), 4], "b": [5], "c": [6]}

    passed(builder.rollback(tmp_path, offline=True))
    assert dump(store) == before


@pytest.mark.parametrize("layout", ["", "exclude = { 'metadata.test' = true }"])
def test_bytes_that_are_no_text_come_back_exactly(tmp_path, layout):
    latin = '{"cents": 5, "by": "Zoë"}'.encode("latin-1")
    gzipped = gzip.compress(b'{"cents": 5}')[:-9]
    rows = [paid("a", at, 0, data=data) for at, data in enumerate([latin, latin, gzipped], 1)]
    store = shop(tmp_path, rows, layout=layout)
    sql(store, "UPDATE events SET data = CAST(data AS text) WHERE position = 1")
    exactly = "SELECT typeof(data), hex(data) FROM events"
    before = sql(store, exactly)
    fix(tmp_path, MEND_UNREADABLE, ASKING)
    passed(builder.repair(tmp_path))
    assert builder.states_by_key(tmp_path) == {"a": [len(latin), len(latin), len(gzipped)]}
    passed(builder.rollback(tmp_path))
    assert sql(store, exactly) == before


@pytest.mark.parametrize(
    ("layout", "whole"),
    [
        ("version = 'data.v'", {"v": 2, "n": 1, "year": 2000}),
        ("version = 'data.v'\ntype = 'data.t'\ndata = 'data.d'", {"v": 2, "t": "Sent", "d": {"n": 1, "year": 2000}}),
    ],
)
def test_a_row_whose_kind_is_lost_with_its_payload_gets_the_current_version(tmp_path, layout, whole):
    rows = [paid("a", 1, 0, type="Sent", data=json.dumps(whole)[:-4])]
    store = shop(tmp_path, rows, layout=f"{layout}\nignore = ['type', 'version']")
    fix(tmp_path, "event.type = 'Sent'\nevent.data = {'n': 1, 'year': 2000}", "types=['Sent'], unreadable=True")
    passed(builder.repair(tmp_path))
    assert json.loads(sql(store, "SELECT data FROM events")[0][0]) == whole


def test_a_row_without_a_type_is_given_one_as_its_finding_says(tmp_path, every_engine):
    store = shop(tmp_path, [paid("a", 1, 5), paid("a", 2, 6, type=None)], every_engine)
    assert "unreadable=True" in only_finding(builder.replay(tmp_path)).fix
    fix(tmp_path, "event.type = 'Paid'", ASKING)
    passed(builder.repair(tmp_path))
    assert builder.states_by_key(tmp_path) == {"a": [5, 6]}
    passed(builder.rollback(tmp_path))
    assert sql(store, "SELECT type FROM events ORDER BY position") == [("Paid",), (None,)]


def test_an_envelope_that_is_cut_off_is_written_anew_from_all_its_parts(tmp_path):
    def envelope(time, cents):
        return {"headers": {"__event_type": "Paid", "__time_of_recording": time, "n": 1}, "payload": {"cents": cents}}

    store = str(tmp_path / "events.db")
    sql(store, "CREATE TABLE m (id integer PRIMARY KEY, aggregate_root_id text, version integer, payload text)")
    text = json.dumps(envelope("2024-01-01 12:00:00.000000+0100", 5))
    insert(store, "m", [(1, "a", 1, text), (2, "a", 2, text), (3, "a", 3, text[:-9])])
    write(tmp_path, SHOP)
    configure(tmp_path, store, "")
    body = "if event.type: return\nevent.type = 'Paid'\nevent.data = {'cents': 6}\nevent.metadata = {'n': 1}"
    assert "`recorded_at` unreadable" in refusal(tmp_path, body, options=ASKING)
    fix(tmp_path, f"{body}\n{SET_TIME}", ASKING)
    passed(builder.repair(tmp_path))
    ((written,),) = sql(store, "SELECT payload FROM m WHERE id = 3")
    assert json.loads(written) == envelope("2019-06-15 09:30:05.250000+0100", 6)


def test_a_version_that_is_lost_with_the_metadata_is_not_guessed(tmp_path):
    step = """
        from workbench import upcast
        in_cents = upcast("Paid.v1", to="Paid.v2")(lambda data: {"cents": data["cents"] * 100})
    """
    files = SHOP | {"schemas/Paid/v2.json": closed(cents="integer"), "upcasters/paid.py": step}
    rows = [paid("a", 1, 5, metadata='{"v":'), paid("a", 2, 0, type="Sent", data='{"n":1,"year":9}', metadata="{")]
    shop(tmp_path, rows, layout="version = 'metadata.v'\nignore = ['version']", files=files)
    asking = "types=['Paid', 'Sent'], unreadable=True"
    assert "a Paid whose version is lost" in refusal(tmp_path, "event.metadata = {}", options=asking)
    fix(tmp_path, "event.metadata = {}\nif event.type == 'Paid': event.version = 1", asking)
    passed(builder.repair(tmp_path))
    assert builder.states_by_key(tmp_path) == {"a": [500, 9]}


def test_a_repair_gets_unreadable_rows_only_if_it_asks_and_must_mend_them_whole(tmp_path):
    shop(tmp_path, [paid("a", 1, 1), paid("b", 1, 0, data=CANARY, metadata=CANARY)])
    fix(tmp_path, "event.data['cents'] += 1")
    report = passed(builder.repair(tmp_path, dry_run=True))
    assert "could not be given 1 unreadable event" in report.summary and "unreadable=True" in str(report.notes)

    assert "`metadata` unreadable" in refusal(tmp_path, "event.data = {'cents': 2}", options=ASKING)
    fix(tmp_path, "if event.stream_id == 'b': raise ValueError(event.data)", ASKING)
    report = builder.repair(tmp_path, show_values=True)
    assert codes(report) == ["repair-failed"] and CANARY not in all_that_is_shown(report)


def test_what_a_repair_prints_of_an_unreadable_row_is_hidden(tmp_path):
    shop(tmp_path, [paid("a", 1, 0, data='{"phone": "4915112345678')])
    fix(tmp_path, "print(event.data)", ASKING)
    printed = wb(tmp_path, "repair", "fix", "--dry-run", "--show-values").text
    assert "(unreadable)" in printed and "49151" not in printed


# Models


def test_a_repair_gets_the_model_of_each_valid_event_and_loses_no_change_to_it(tmp_path):
    classes = """
        from functools import cached_property
        from pydantic import BaseModel, field_validator

        class Paid(BaseModel):
            cents: int

            @cached_property
            def euros(self):
                return self.cents // 100

            @field_validator("cents")
            def is_no_refund(cents):
                assert cents >= 0
                return cents
    """
    store = shop(tmp_path, [paid("a", 1, 500), paid("a", 2, "7"), paid("a", 3, -1)], files={"till.py": classes})
    write(tmp_path, {"workbench.toml": f"store = '{store}'\nmodels = 'till'"})
    passed(builder.typed(tmp_path, "schemas"))

    assert "changes `event.model`" in refusal(tmp_path, "if event.model: event.model.cents = 1")
    copied = "if event.model: event.model = event.model.model_copy(update={'cents': 1}); event.metadata = {'n': 1}"
    assert "Add `event.data = event.model`" in refusal(tmp_path, copied)
    body = """
        if event.model is None:
            event.data = {"cents": 0}
        elif event.model.euros:
            event.model.cents = event.model.euros
            event.data = event.model
    """
    fix(tmp_path, body)
    passed(builder.repair(tmp_path))
    assert builder.ProjectFolder(tmp_path, store).payloads() == [{"cents": 5}, {"cents": 0}, {"cents": 0}]


def test_a_model_stores_only_what_a_repair_has_changed(tmp_path):
    classes = """
        from datetime import datetime
        from pydantic import BaseModel, SecretStr

        class Line(BaseModel):
            n: int

        class Paid(BaseModel):
            cents: int
            pin: SecretStr
            at: datetime
            lines: list[Line]
    """
    lines = [{"n": 1, "old": "a"}, {"n": 2, "old": "b"}, {"n": 3, "old": "c"}]
    data = {"cents": 500, "pin": "4711", "at": "2024-01-01T00:00:00.123456789Z", "legacy": 7, "lines": lines}
    store = shop(tmp_path, [paid("a", 1, 0, data=json.dumps(data))], files={"cashbox.py": classes})
    write(tmp_path, {"workbench.toml": f"store = '{store}'\nmodels = 'cashbox'"})
    passed(builder.typed(tmp_path, "schemas"))

    other_pin = "event.data = event.model.model_copy(update={'pin': type(event.model.pin)('0815')})"
    assert "must be set in `event.data` itself" in refusal(tmp_path, other_pin)
    fix(tmp_path, "event.data = event.model.model_copy(update={'cents': 5, 'lines': event.model.lines[1:]})")
    passed(builder.repair(tmp_path))
    assert builder.ProjectFolder(tmp_path, store).payloads() == [data | {"cents": 5, "lines": lines[1:]}]


@pytest.mark.parametrize(
    ("line", "field"),
    [
        ("event.metadata = {'original': text.decode()}", "original"),
        ("event.metadata = {'original': text.hex()}", "original"),
        ("event.data['note'] = event.data['name']", "note"),
    ],
)
def test_what_was_personal_in_an_unreadable_row_stays_in_marked_fields(tmp_path, line, field):
    files = {"schemas/Paid/v1.json": closed(name={"type": "string", "x-personal": True}, note="string")}
    shop(tmp_path, [paid("a", 1, 0, data=f'{{"note": "", "name": "{CANARY}')], files=files)
    mended = "text = event.data\nevent.data = __import__('json').loads(text + b'\"}')\n"
    found = refusal(tmp_path, mended + line, options="types=['Paid'], unreadable=True")
    assert found.startswith("personal-data-unmarked") and f"'{field}'" in found
    fix(tmp_path, mended, "types=['Paid'], unreadable=True")
    passed(builder.repair(tmp_path))


# Rows that the layout leaves out

LEFT_OUT = {"start": "xx..", "middle": ".x.x.", "end": ".xx", "all": "xx"}  # an x for each row that is left out


def holes(root):
    report = builder.inspect(root)
    return sorted(example["stream_id"] for finding in report.findings for example in finding.examples)


def test_a_row_that_is_left_out_is_no_hole_until_it_is_gone(tmp_path, every_engine):
    marks = [(id, at, mark) for id, own in LEFT_OUT.items() for at, mark in enumerate(own, 1)]
    rows = [paid(id, at, 1, withdrawn=int(mark == "x")) for id, at, mark in marks]
    store = shop(tmp_path, rows, every_engine, further=", withdrawn integer")
    for layout in ("archived = 'withdrawn'", "where = { withdrawn = 0 }", "exclude = { withdrawn = 1 }"):
        configure(tmp_path, store, layout)
        passed(builder.inspect(tmp_path))
    sql(store, "DELETE FROM events WHERE sequence = 2")
    assert holes(tmp_path) == ["end", "middle", "start"]


def test_another_tenant_fills_no_hole(tmp_path):
    numbers = {"ours": {"a": [1, 3], "b": [2]}, "theirs": {"a": [1, 2, 3], "b": [1]}}
    rows = [paid(id, at, 1, tenant=name) for name, own in numbers.items() for id in own for at in own[id]]
    store = shop(tmp_path, rows, layout="where = { tenant = 'ours' }", further=", tenant text")
    assert holes(tmp_path) == ["a"]
    sql(store, "CREATE UNIQUE INDEX once ON events (tenant, stream_id, sequence)")
    assert holes(tmp_path) == ["a", "b"]


def test_a_line_that_is_left_out_of_a_log_file_is_no_hole(tmp_path):
    rows = [("a", 1, "Ping"), ("a", 2, "Paid"), ("a", 3, "Ping"), ("a", 4, "Paid"), ("b", 2, "Paid")]
    lines = [json.dumps(paid(id, at, 1, type=type, data={"cents": 1})) for id, at, type in rows]
    write(tmp_path, {"log.jsonl": "\n".join(lines)})
    configure(tmp_path, "log.jsonl", "exclude = { type = 'Ping' }")
    assert holes(tmp_path) == ["b"]


def test_a_default_is_stored_after_a_left_out_row_that_could_not_be_its_context(tmp_path):
    step = """
        from workbench import upcast

        @upcast("Sent.v1", to="Sent.v2", needs=["Paid"])
        def with_year(data, context):
            return {**data, "year": context.earlier("Paid", default={"cents": 0})["cents"]}
    """
    rows = [paid("a", 1, 1, withdrawn=1), paid("a", 2, 0, type="Sent", data='{"n": 1}', withdrawn=0)]
    files = SHOP | {"upcasters/sent.py": step}
    store = shop(tmp_path, rows, layout="archived = 'withdrawn'", further=", withdrawn integer", files=files)
    assert codes(builder.migrate(tmp_path, dry_run=True)) == ["missing-context"]
    sql(store, "UPDATE events SET type = 'Ping' WHERE position = 1")
    passed(builder.migrate(tmp_path, dry_run=True))
