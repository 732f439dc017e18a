"""Message DB, installed from its own SQL: with a plain client, and with Protean."""

import importlib.util
import json

import builder
import pytest
from frameworks.helpers import dump_tables, install_message_db, python, with_apps
from support import closed, codes, passed, sql, states_in, unavailable, wb, write

pytestmark = pytest.mark.slow

PLAIN = {
    "schemas/Deposited/v1.json": closed(euros="integer"),
    "schemas/Deposited/v2.json": closed(cents="integer"),
    "schemas/DepositedTwice/v1.json": closed(cents="integer"),
    "upcasters/money.py": """
        from workbench import split, upcast
        in_cents = upcast("Deposited.v1", to="Deposited.v2")(lambda data: {"cents": data["euros"] * 100})
        apart = split("DepositedTwice.v1", into=["Deposited.v2"])(lambda data: [("Deposited.v2", data)] * 2)
    """,
}


@pytest.fixture
def client(postgres):
    return install_message_db(postgres)


def append(client, stream, type, data, expected="NULL"):
    message = f"CAST(gen_random_uuid() AS varchar), '{stream}', '{type}', '{json.dumps(data)}', NULL, {expected}"
    sql(client, f"SELECT write_message({message})")


def read(client, stream):
    found = sql(client, f"SELECT position, type, data FROM get_stream_messages('{stream}')")
    return [(position, type, json.loads(data)) for position, type, data in found]


def test_a_plain_client_reads_and_appends_after_a_migration(tmp_path, postgres, client):
    write(tmp_path, {"workbench.toml": f'store = "{postgres}"', **PLAIN})
    append(client, "account-1", "Deposited", {"euros": 2})
    append(client, "account:position-mailer", "Recorded", {"position": 1})
    append(client, "account-1", "DepositedTwice", {"cents": 5})
    append(client, "account-2:position", "Deposited", {"cents": 9})
    before = dump_tables(postgres, "message_store.messages")

    counts = builder.inspect(builder.load(tmp_path, client)).counts
    assert [counts[it] for it in ("events_read", "streams", "events_left_out", "events_to_upcast")] == [3, 2, 1, 2]
    assert "layout-not-rewritable" in codes(builder.migrate(tmp_path, offline=True))
    refused = wb(tmp_path, "migrate", "--yes", "--only", "Deposited", "--store", client)
    assert (refused.status, "UPDATE on messages" in refused.text) == (2, True)
    assert dump_tables(postgres, "message_store.messages") == before

    assert codes(builder.migrate(tmp_path, only=["Deposited"])) == []
    assert read(client, "account-1") == [(0, "Deposited", {"cents": 200}), (1, "DepositedTwice", {"cents": 5})]
    passed(builder.rollback(tmp_path, offline=True))
    assert dump_tables(postgres, "message_store.messages") == before

    write(tmp_path, {"workbench.toml": f'store = "{postgres}"\n[layout]\nsnapshots = []\ncheckpoints = []'})
    assert codes(builder.migrate(tmp_path, offline=True)) == []
    append(client, "account-1", "Deposited", {"cents": 1}, expected=2)
    append(client, "account-2:position", "Deposited", {"cents": 1}, expected=0)
    assert read(client, "account-1") == [(at, "Deposited", {"cents": it}) for at, it in enumerate([200, 5, 5, 1])]
    passed(builder.rollback(tmp_path, offline=True))
    append(client, "account-1", "Deposited", {"cents": 1}, expected=2)
    assert [data for _, _, data in read(client, "account-1")] == [
        {"euros": 2},
        {"cents": 5},
        {"cents": 1},
        {"cents": 1},
    ]


def test_protean_loads_and_appends_without_its_upcasters(tmp_path, postgres, client):
    if not importlib.util.find_spec("message_db"):
        unavailable("needs the packages that tests/frameworks/install.sh installs")
    with_apps(tmp_path, "library.py")
    write(tmp_path, {"workbench.toml": f'store = "{postgres}"\napp = "library:domain"'})

    def app(generation, action):
        return python(tmp_path, "library.py", action, env={"GENERATION": str(generation), "MESSAGE_DB": client})

    def run(*arguments, status=0):
        outcome = wb(tmp_path, *arguments, env={"GENERATION": "2", "MESSAGE_DB": client, "WB_WORKERS": "1"})
        assert outcome.status == status, outcome
        return outcome

    def owed(states):
        return [state["owed"] for state in states.values()]

    app(1, "open")
    app(1, "append")
    states = app(2, "append")
    assert run("replay", "--states", "states.jsonl").report["counts"]["events_left_out"] == 1  # the snapshot
    assert states_in(tmp_path / "states.jsonl") == states

    assert run("migrate", "--yes").report["counts"]["events_changed"] == 4
    markers = "type, metadata #>> '{headers,type}', metadata #> '{domain,version}'"
    found = sql(client, f"SELECT DISTINCT {markers} FROM messages WHERE type LIKE '%Fined%'")
    assert found == [("Library.Fined.v2", "Library.Fined.v2", 2)]
    assert app(3, "load") == states
    assert owed(app(3, "append")) == [72, 72]
    run("rollback", "--yes")
    assert owed(app(2, "append")) == [79, 79]

    write(tmp_path, {"upcasters/x.py": 'from workbench import drop\ngone = drop("Library.Fined.v2", reason="")'})
    assert "layout-not-rewritable" in run("migrate", "--yes", "--offline", status=1).codes
    (tmp_path / "upcasters/x.py").unlink()
    sql(postgres, """UPDATE message_store.messages SET data = data || '{"euros": 9}' WHERE global_position = 2""")
    assert run("migrate", "--yes", status=1).codes == ["wrong-checksum"]
