"""One small history, stored in every layout. Frameworks' tables are cut down to what their layouts read."""

import base64
import hashlib
import json
import os
import re
import uuid
import zlib
from contextlib import closing
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from support import connect, event, is_mysql, make_store

KEY = b"sixteen byte key"
ENVIRONMENT = {"CIPHER_KEY": base64.b64encode(KEY).decode()}


class Fact(NamedTuple):
    position: int
    stream: str
    sequence: int
    version: int
    data: str
    time: str

    @property
    def id(self):
        return str(uuid.UUID(int=1000 - self.position))  # against the log's order


HISTORY = [
    Fact(1, "a", 1, 1, '{"euros": 1, "ref": 12345678901234567890}', "2024-01-31T23:30:00+00:00"),
    Fact(2, "b", 1, 1, '{"euros": 20, "ref": 1}', "2024-02-01T08:00:00+00:00"),
    Fact(7, "a", 2, 2, '{"cents": 3, "ref": 2}', "2024-02-02T08:00:00+00:00"),
    Fact(8, "c", 1, 2, '{"cents": 40, "ref": 3}', "2024-03-01T08:00:00+00:00"),
    Fact(90, "a", 3, 1, '{"euros": 5, "ref": 4}', "2024-04-01T08:00:00+00:00"),
]


class SampleStore(NamedTuple):
    location: str
    table: str
    layout: str = ""  # for workbench.toml
    stream_id: str = "{}"
    first_sequence: int = 1
    renumbers: bool = True


def create(location, table, columns, rows):
    if "://" not in location:  # SQLite's affinities would otherwise turn JSON and ids into numbers
        columns = columns.replace("jsonb", "text").replace("bytea", "blob").replace("bigint PRIMARY", "INTEGER PRIMARY")
    with closing(connect(location)) as connection:
        connection.execute(f"CREATE TABLE {table} ({columns})")
        for row in rows:
            marks = ", ".join(["%s" if "://" in location else "?"] * len(row))
            if is_mysql(location) and re.search("timestamp", columns):
                row = [it.removesuffix("+00:00") if isinstance(it, str) else it for it in row]
            connection.execute(f"INSERT INTO {table} VALUES ({marks})", row)


def default(location):
    events = [
        event(it.stream, f"Paid.v{it.version}", it.data, position=it.position, recorded_at=it.time) for it in HISTORY
    ]
    return SampleStore(make_store(location, events), "events")


def tenants(location):
    """Every tenant uses the same account number, and the version is in the metadata."""
    columns = "id bigint PRIMARY KEY, tenant text, account int, n int, name text, body jsonb, meta jsonb, at text"
    rows = [
        (it.position, it.stream, 7, it.sequence, "Paid", it.data, json.dumps({"schema": {"v": it.version}}), it.time)
        for it in HISTORY
    ]
    create(location, "ledger", f"{columns}, UNIQUE (tenant, account, n)", rows)
    layout = """
        table = "ledger"
        position = "id"
        stream_id = ["tenant", "account"]
        sequence = "n"
        type = "name"
        version = "metadata.schema.v"
        data = "body"
        metadata = "meta"
        recorded_at = "at"
        heads = []
        snapshots = []
        checkpoints = []
    """
    return SampleStore(location, "ledger", layout, "{}/7")


def uuid_key(location):
    """Nothing gives a position, and the version is in the type's name."""
    columns = "id uuid PRIMARY KEY, stream_id text, sequence int, type text, data jsonb, created_at timestamptz"
    rows = [(it.id, it.stream, it.sequence, f"Paid-{it.version}", it.data, it.time) for it in reversed(HISTORY)]
    create(location, "log", columns, rows)
    layout = 'table = "log"\norder = ["created_at", "id"]\nrecorded_at = "created_at"\nversion = "{type}-{version}"'
    return SampleStore(location, "log", layout, renumbers=False)


def eventsourcing(location, pack=bytes):
    def state(fact):
        extra = {"class_version": fact.version} if fact.version > 1 else {}
        time = {"_type_": "datetime_iso", "_data_": fact.time}
        return pack(json.dumps({**json.loads(fact.data), "timestamp": time, **extra}).encode())

    table = "bank_events" if "://" in location else "stored_events"
    columns = "originator_id text, originator_version bigint, topic text, state bytea"
    rows = [(it.stream, it.sequence, "Paid", state(it)) for it in HISTORY]
    if "://" in location:
        columns += ", notification_id bigserial UNIQUE"
        rows = [(*row, it.position) for row, it in zip(rows, HISTORY, strict=True)]
    create(location, table, f"{columns}, PRIMARY KEY (originator_id, originator_version)", rows)
    return SampleStore(location, table)


def compressed(location):
    return eventsourcing(location, zlib.compress)


def encrypted(location):
    def seal(data):
        sealed = AESGCM(KEY).encrypt(nonce := os.urandom(12), zlib.compress(data), None)
        return nonce + sealed[-16:] + sealed[:-16]

    return eventsourcing(location, seal)


def message_db(location, type=lambda fact: "Paid", metadata=lambda fact: None):
    columns = "global_position bigint PRIMARY KEY, position bigint, time timestamp, stream_name text, type text"
    rows = [
        (it.position, it.sequence - 1, it.time[:19], f"account-{it.stream}", type(it), it.data, metadata(it), it.id)
        for it in HISTORY
    ]
    rows.append((9, 0, "2024-03-01", "account:snapshot-a", "SNAPSHOT", "{}", None, str(uuid.UUID(int=0))))
    create(location, "messages", f"{columns}, data jsonb, metadata jsonb, id uuid UNIQUE", rows)
    return SampleStore(location, "messages", stream_id="account-{}", first_sequence=0, renumbers=False)


def protean(location):
    def metadata(fact):
        compact = json.dumps(json.loads(fact.data), sort_keys=True, separators=(",", ":"))
        envelope = {"checksum": hashlib.sha256(compact.encode()).hexdigest()}
        domain = {"kind": "EVENT", "version": fact.version}
        return json.dumps({"headers": {"type": f"Paid.v{fact.version}"}, "domain": domain, "envelope": envelope})

    return message_db(location, lambda fact: f"Paid.v{fact.version}", metadata)


def event_sourcery(location):
    """One uuid is a stream of each tenant."""
    heads = {it.stream: it.sequence for it in HISTORY}
    streams = [(ord(stream), "f00", "accounts", stream, head) for stream, head in heads.items()]
    columns = "id bigint PRIMARY KEY, uuid text, category text, tenant_id text, version bigint"
    create(location, "event_sourcery_streams", columns, streams)
    columns = "id bigint PRIMARY KEY, version int, uuid uuid UNIQUE, name text, data jsonb, event_context jsonb"
    rows = [(it.position, it.sequence, it.id, "Paid", it.data, "{}", it.time[:19], ord(it.stream)) for it in HISTORY]
    create(location, "event_sourcery_events", f"{columns}, created_at timestamp, db_stream_id bigint", rows)
    return SampleStore(location, "event_sourcery_events", stream_id="{}/accounts/f00")


def emmett(location):
    """An archived stream has the id of a live one."""
    heads = [
        (stream, head, "emt:default", False) for stream, head in {it.stream: it.sequence for it in HISTORY}.items()
    ]
    columns = "stream_id text, stream_position bigint, partition text, is_archived boolean"
    create(location, "emt_streams", columns, [*heads, ("a", 1, "emt:default", True)])
    create(location, "emt_processors", "last_processed_checkpoint text", [])
    columns += ", global_position bigint PRIMARY KEY, message_type text, message_data jsonb, message_metadata jsonb"
    rows = [
        (it.stream, it.sequence, "emt:default", it.position == 9, it.position, "Paid", it.data, "{}", it.id, it.time)
        for it in [*HISTORY, HISTORY[0]._replace(position=9)]
    ]
    create(location, "emt_messages", f"{columns}, message_id text, created timestamptz", rows)
    return SampleStore(location, "emt_messages")


BUILDERS = [
    default,
    tenants,
    uuid_key,
    eventsourcing,
    compressed,
    encrypted,
    message_db,
    protean,
    event_sourcery,
    emmett,
]
