"""A history in each kind of store, written and read without `wb`."""

import json
import uuid
from collections import Counter
from pathlib import Path

from stores.sample_stores import create
from support import event, is_mysql, is_postgres, make_store, serial, sql, tables
from together.domain import Fact

TIME = "2024-01-01T12:00:00+00:00"


def numbered(history):
    """Yield each fact with its position and its sequence."""
    lengths = Counter()
    for position, fact in enumerate(history, 1):
        lengths[fact.account] += 1
        yield position, lengths[fact.account], fact


def event_id(position):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(position)))


def decoded(payload):
    return payload if isinstance(payload, dict) else json.loads(payload)


class Default:
    config = ""
    prefix = ""  # of each type's name
    query = "SELECT stream_id, sequence, type, version, data FROM events ORDER BY position"

    def __init__(self, location):
        self.location = location

    def stream_id(self, account):
        return f"account-{'abc'[account]}"

    def fill(self, history):
        make_store(self.location, [event(self.stream_id(fact.account), fact.kind, fact.data) for fact in history])

    def rows(self):
        """Return each event's stream, sequence, type, version and payload. A version is None if none is stored."""
        if self.location.endswith(".jsonl"):
            lines = map(json.loads, Path(self.location).read_text(encoding="utf-8").splitlines())
            return [[line[key] for key in ("stream_id", "sequence", "type", "version", "data")] for line in lines]
        return sql(self.location, self.query)

    def facts(self, rows=None):
        """Return the stored history, once it is clear that each stream is numbered without a hole."""
        accounts = {self.stream_id(account): account for account in range(3)}
        lengths = Counter()
        facts = []
        for stream_id, sequence, type, version, payload in self.rows() if rows is None else rows:
            lengths[stream_id] += 1
            assert sequence == lengths[stream_id]
            data = {key: value for key, value in decoded(payload).items() if key not in FRAMEWORKS_KEYS}
            if version in (None, "?"):
                version = decoded(payload).get("class_version", 2 if type == "Paid" and "cents" in data else 1)
            facts.append(Fact(accounts[stream_id], f"{type.removeprefix(self.prefix)}.v{version}", data))
        return facts

    def check_dependants(self):
        """Assert that what hangs on the events is true of them."""

    def contents(self):
        """Return all that the store holds, apart from the tables of `wb`."""
        if self.location.endswith(".jsonl"):
            return Path(self.location).read_bytes()
        names = [name for name in tables(self.location) if not name.startswith("wb_")]
        return {name: sorted(map(repr, sql(self.location, f"SELECT * FROM {name}"))) for name in names}

    def _write_lines(self, lines):
        Path(self.location).write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")


class Own(Default):
    """A team's own table, with further columns, heads, a reader, an outbox, a guard and an unrelated table."""

    config = """
[layout]
table = "journal"
position = "id"
stream_id = ["tenant", "account"]
sequence = "n"
type = "kind"
version = "schema_version"
data = "body"
metadata = "meta"
recorded_at = "at"
event_id = "event_id"
heads = [{ table = "accounts", stream_id = ["tenant", "id"], sequence = "version" }]
checkpoints = [{ table = "readers", position = "upto" }]
"""
    query = "SELECT tenant || '/' || account, n, kind, schema_version, body FROM journal ORDER BY id"

    def stream_id(self, account):
        return f"eu/account-{'abc'[account]}"

    def fill(self, history):
        store = self.location
        rows = [
            (
                *(position, "eu", self.stream_id(fact.account)[3:], sequence, fact.type, fact.version),
                *(json.dumps(fact.data), json.dumps({"request": event_id(-position)}), TIME),
                *(f"clerk-{position % 4}", event_id(position)),
            )
            for position, sequence, fact in numbered(history)
        ]
        columns = f"id {serial(store)}, tenant text, account text, n int, kind text, schema_version int, "
        columns += "body jsonb, meta jsonb, at timestamptz, actor text, event_id uuid UNIQUE"
        create(store, "journal", f"{columns}, UNIQUE (tenant, account, n)", rows)
        sql(
            store,
            "CREATE TABLE accounts (tenant text, id text, version int, PRIMARY KEY (tenant, id))",
            "INSERT INTO accounts SELECT tenant, account, max(n) FROM journal GROUP BY tenant, account",
            "CREATE TABLE readers (name text PRIMARY KEY, upto bigint)",
            "INSERT INTO readers SELECT 'mail', max(id) FROM journal",
            "CREATE TABLE outbox (event_id uuid, FOREIGN KEY (event_id) REFERENCES journal (event_id))",
            "INSERT INTO outbox SELECT event_id FROM journal WHERE kind IN ('Booked', 'Paid')",
            "CREATE TABLE settings (name text, value text)",
            "INSERT INTO settings VALUES ('retries', '5')",
            *self._guard(),
        )

    def _guard(self):
        trigger = "CREATE TRIGGER append_only BEFORE UPDATE ON journal FOR EACH ROW"
        if is_postgres(self.location):
            yield "SELECT setval('journal_id_seq', max(id)) FROM journal"
            yield "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'append only'; END$$"
            yield f"{trigger} EXECUTE FUNCTION refuse()"
        elif is_mysql(self.location):
            yield f"{trigger} SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'append only'"
        else:
            yield f"{trigger} BEGIN SELECT RAISE(ABORT, 'append only'); END"

    def check_dependants(self):
        last = "SELECT max(n) FROM journal WHERE account = accounts.id"
        assert not sql(self.location, f"SELECT id FROM accounts WHERE version <> ({last})")
        assert sql(self.location, "SELECT upto FROM readers") == sql(self.location, "SELECT max(id) FROM journal")
        assert sql(self.location, "SELECT count(*) FROM outbox JOIN journal USING (event_id)") == [(4,)]
        assert not sql(self.location, "SELECT id FROM journal WHERE actor IS NULL OR event_id IS NULL")
        try:
            sql(self.location, "UPDATE journal SET actor = 'nobody'")
        except Exception as error:
            assert "append only" in str(error)
        else:
            raise AssertionError("the trigger is off")


class OwnFile(Default):
    config = '[layout]\nstream_id = "head.entity"\ntype = "head.kind"\nversion = "head.v"\ndata = "body"\n'

    def fill(self, history):
        self._write_lines(
            {"head": {"entity": self.stream_id(fact.account), "kind": fact.type, "v": fact.version}, "body": fact.data}
            for fact in history
        )

    def rows(self):
        lengths = Counter()
        for line in map(json.loads, Path(self.location).read_text(encoding="utf-8").splitlines()):
            head = line["head"]
            lengths[head["entity"]] += 1
            yield head["entity"], lengths[head["entity"]], head["kind"], head["v"], line["body"]


class CloudEvents(Default):
    def fill(self, history):
        self._write_lines(
            {"specversion": "1.0", "id": event_id(position), "source": "/bank", "time": TIME}
            | {"subject": self.stream_id(fact.account), "type": fact.type, "data": fact.data}
            for position, _, fact in numbered(history)
        )

    def rows(self):
        lengths = Counter()
        for line in map(json.loads, Path(self.location).read_text(encoding="utf-8").splitlines()):
            lengths[line["subject"]] += 1
            yield line["subject"], lengths[line["subject"]], line["type"], None, line["data"]


class Emmett(Default):
    query = "SELECT stream_id, stream_position, message_type, NULL, message_data FROM emt_messages "
    query += "ORDER BY global_position"

    def fill(self, history):
        head = "stream_id text, stream_position bigint, partition text, is_archived boolean"
        heads = {fact.account: sequence for _, sequence, fact in numbered(history)}
        rows = [(self.stream_id(account), sequence, "emt:default", False) for account, sequence in heads.items()]
        create(self.location, "emt_streams", head, rows)
        create(self.location, "emt_processors", "last_processed_checkpoint text", [])
        rows = [
            (
                *(self.stream_id(fact.account), sequence, "emt:default", False, position),
                *(fact.type, json.dumps(fact.data), "{}", event_id(position), TIME),
            )
            for position, sequence, fact in numbered(history)
        ]
        columns = "global_position bigint PRIMARY KEY, message_type text, message_data jsonb, message_metadata jsonb"
        create(self.location, "emt_messages", f"{head}, {columns}, message_id text, created timestamptz", rows)

    def check_dependants(self):
        last = "SELECT max(stream_position) FROM emt_messages WHERE stream_id = emt_streams.stream_id"
        assert not sql(self.location, f"SELECT stream_id FROM emt_streams WHERE stream_position <> ({last})")


FRAMEWORKS_KEYS = ("timestamp", "originator_topic", "class_version")


class Eventsourcing(Default):
    prefix = "bank:Account."

    def __init__(self, location):
        super().__init__(location)
        on_server = is_postgres(location)
        self._table = "bank_events" if on_server else "stored_events"
        self.query = f"SELECT originator_id, originator_version, topic, NULL, state FROM {self._table} ORDER BY "
        self.query += "notification_id" if on_server else "rowid"

    def stream_id(self, account):
        id = uuid.uuid5(uuid.NAMESPACE_URL, str(account))
        return str(id) if is_postgres(self.location) else id.hex

    def fill(self, history):
        columns = "originator_id text, originator_version bigint, topic text, state bytea"
        if is_postgres(self.location):
            columns += ", notification_id bigserial UNIQUE"
        rows = []
        for _, sequence, fact in numbered(history):
            state = fact.data | {"timestamp": {"_type_": "datetime_iso", "_data_": TIME}}
            if fact.type == "Opened":
                state["originator_topic"] = "bank:Account"
            rows.append((self.stream_id(fact.account), sequence, self.prefix + fact.type, json.dumps(state).encode()))
        create(self.location, self._table, f"{columns}, PRIMARY KEY (originator_id, originator_version)", rows)


def layout_for(choices, location):
    if choices.events == "app":
        return Eventsourcing(location)
    if choices.store == "file":
        return {"default": Default, "own": OwnFile, "framework": CloudEvents}[choices.layout](location)
    return {"default": Default, "own": Own, "framework": Emmett}[choices.layout](location)
