"""Rails Event Store's default serializer. The YAML is spelt as Ruby 3.1 with ActiveSupport 6.1 dumps it."""

import json
import uuid

import builder
import pytest
from stores.test_described_layouts import SAMPLES, STEP, TOTAL
from support import codes, only_finding, passed, sql, write

from workbench.stores.layouts.ruby_yaml import NoJsonForm, yaml_as_json

IN_WARSAW = """!ruby/object:ActiveSupport::TimeWithZone
  utc: 2024-01-02 02:04:05.000000000 Z
  zone: !ruby/object:ActiveSupport::TimeZone
    name: Europe/Warsaw
  time: 2024-01-02 03:04:05.000000000 Z"""


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (":paid", "paid"),
        ("! ':a: b'", "a: b"),
        ('":no symbol"', ":no symbol"),
        ("12", 12),
        ("'012'", "012"),
        ("1e3", "1e3"),
        ("1.0e+20", 1e20),
        ("", None),
        ("'true'", "true"),
        ("false", False),
        ("2024-01-02", "2024-01-02"),
        ("2024-01-02 03:04:05.123456000 Z", "2024-01-02T03:04:05.123456Z"),
        ("2024-01-02 03:04:00.000000000 +02:00", "2024-01-02T03:04:00+02:00"),
        ("!ruby/object:DateTime 2024-01-02 03:04:05.100000000 Z", "2024-01-02T03:04:05.100Z"),
        (IN_WARSAW, "2024-01-02T03:04:05+01:00"),
        ("!ruby/object:BigDecimal 18:0.125e2", "12.5"),
        ("!binary |-\n  Wm/Dqw==", "Zoë"),
        ("!binary |-\n  /wA=", "/wA="),
        ("!ruby/struct:Money\n  cents: 1\n  currency: EUR", {"cents": 1, "currency": "EUR"}),
        ("!ruby/hash:ActiveSupport::HashWithIndifferentAccess\n  a: 1", {"a": 1}),
        ("!ruby/object:Set\n  hash:\n    1: true\n    :b: true", [1, "b"]),
        ("!ruby/object:Set\n  hash: {}", []),
        ("\n  1: &1\n  - 2\n  :again: *1", {"1": [2], "again": [2]}),
    ],
)
def test_a_value_is_read_as_ruby_reads_it(written, value):
    assert json.loads(yaml_as_json(f"---\n:field: {written}\n".encode())) == {"field": value}


def laughs():
    lines = ["a0: &a0 [lol]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (":a: 1\na: 2", "two keys"),
        (":a: .nan", "NaN"),
        (":a: &1\n  :b: *1", "contains itself"),
        (":a: [", "not valid YAML"),
        (":a: 1\n---\n:a: 2", "several"),
        pytest.param("- " * 900 + "1", "nested deeper", id="deep"),
        pytest.param(laughs(), "larger than", id="laughs"),
    ],
)
def test_what_json_cannot_hold_is_named(text, cause):
    with pytest.raises(NoJsonForm, match=cause):
        yaml_as_json(f"---\n{text}\n".encode())


def publish(store, position, data, stream="Order$1"):
    event_id = uuid.UUID(int=position)
    metadata = "---\n:correlation_id: abc\n"
    values = f"{position}, '{event_id}', 'Paid', '{data}', '{metadata}', '2024-01-{position:02} 10:00:00'"
    sql(store, f"INSERT INTO event_store_events VALUES ({values})")
    if stream:
        sql(store, f"INSERT INTO event_store_events_in_streams VALUES ({position}, '{stream}', NULL, '{event_id}')")


def create_tables(store):
    binary = "bytea" if "://" in store else "blob"
    sql(store, *(table.replace("jsonb", binary) for table in SAMPLES["rails_event_store"]["tables"]))


def test_a_store_in_yaml_verifies_and_is_not_rewritten(tmp_path, database):
    create_tables(database)
    for position in range(1, 7):
        publish(database, position, f"---\n:euros: {position}\n")
    for position in range(7, 12):
        publish(database, position, f"---\n:cents: {position}\n")
    publish(database, 12, '{"cents": 12}')  # after a change of serializer
    publish(database, 13, "---\n:cents: 13\n", stream=None)

    passed(builder.init(builder.load(tmp_path, database)))
    step = STEP.format(old="Paid.v1", new="Paid.v2")
    write(tmp_path, {"upcasters/cents.py": step, "projections/total.py": TOTAL.format(type="Paid")})
    passed(builder.verify(tmp_path))
    assert builder.states_by_key(tmp_path) == {"Order$1": 2157, "": 13}
    assert codes(builder.migrate(tmp_path)) == ["layout-not-rewritable"]

    passed(builder.copy(tmp_path, tmp_path / "new.db", upcast=True))
    assert builder.states_by_key(tmp_path, store=tmp_path / "new.db") == {"Order$1": 2157, "": 13}


def test_a_payload_without_a_json_form_is_a_finding(tmp_path):
    store = str(tmp_path / "events.db")
    create_tables(store)
    publish(store, 1, "---\n:cents: 1\ncents: 2\n")
    finding = only_finding(builder.inspect(builder.load(tmp_path, store)))
    assert finding.code == "unreadable-payload"
    assert "two keys" in finding.message
