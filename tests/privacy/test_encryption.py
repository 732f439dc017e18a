import json
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import builder
import pytest
from samples import MEMBERS_LOG, PAYEES, PERSONAL
from support import REPO, closed, codes, event, needs, passed, sql

from workbench import FORGOTTEN, Event, Fault, WorkbenchError
from workbench.privacy import ciphertext

NAMES = (b"Annika", b"Roberto", b"192.0.2.77")
JOINED_V1 = Event("cat", "Joined", {"name": "Catriona Webb", "plan": "gold"}, 1)
VECTORS = json.loads(re.search(r"```json\n(.*?)```", (REPO / "docs/forgetting.md").read_text("utf-8"), re.DOTALL)[1])


def set_payload(members, position, payload):
    sql(members.store, f"UPDATE events SET data = '{json.dumps(payload)}' WHERE position = {position}")


@pytest.mark.parametrize("vector", VECTORS)
def test_the_documented_vectors(vector):
    key = ciphertext.Key(vector["key_id"], vector["subject"], bytes.fromhex(vector["key"]))
    plaintext = vector["plaintext"].encode()
    assert ciphertext.encrypt(key, plaintext, bytes.fromhex(vector["nonce"])) == vector["stored"]
    id, sealed = ciphertext.parse(vector["stored"])
    assert (id, ciphertext.decrypt(key, sealed)) == (key.id, plaintext)
    assert ciphertext.decrypt(ciphertext.Key(key.id, "someone else", key.secret), sealed) is None


def test_the_stored_form_is_read_by_another_library_from_its_description(members):
    from base64 import urlsafe_b64decode

    AES = needs("Crypto.Cipher.AES")
    stored = members.vault(create=True).encrypt(JOINED_V1).data["name"]
    _, _, _, key_id, sealed, checksum = stored.split(":")
    assert int(checksum, 16) == zlib.crc32(stored.rpartition(":")[0].encode())
    [(secret,)] = sql(
        members.keys, f"SELECT secret FROM wb_keys WHERE id = '{key_id}' AND subject = 'cat' AND format = 1"
    )
    sealed = urlsafe_b64decode(sealed + "==")
    cipher = AES.new(secret, AES.MODE_GCM, nonce=sealed[:12]).update(f"$wb:enc:1:{key_id}:cat".encode())
    assert cipher.decrypt_and_verify(sealed[12:-16], sealed[-16:]) == b'"Catriona Webb"'


@pytest.mark.slow
def test_encrypting_changes_no_state_and_is_done_once(members, database):
    members.store = database
    before = members.fill(MEMBERS_LOG).states_by_key()
    members.encrypt()
    stored = str(sql(database, "SELECT * FROM events")).encode()
    assert not any(name in stored for name in NAMES)
    assert members.payloads()[2]["payee_id"] == "bob"
    assert members.states_by_key() == before
    assert members.verify().ok
    assert members.migrate(encrypt=True).summary.startswith("Nothing to migrate")
    assert Path(members.keys).stat().st_mode & 0o077 == 0


def test_a_rehearsal_writes_no_key(members):
    assert members.fill(MEMBERS_LOG).migrate(encrypt=True, dry_run=True).ok

    def decline(question):
        raise WorkbenchError("Nothing was changed.")

    with pytest.raises(WorkbenchError, match="Nothing was changed"):
        members.migrate(confirm=decline, encrypt=True)
    assert not Path(members.keys).exists()


def test_keys_are_committed_before_any_event(members):
    members.fill(MEMBERS_LOG).edit("workbench.toml", "keys.db", "missing/keys.db")
    before = members.payloads()
    with pytest.raises(WorkbenchError, match="does not exist"):
        members.migrate(encrypt=True)
    assert members.payloads() == before


@pytest.mark.slow
def test_events_and_keys_that_arrive_during_the_migration(members):
    def meanwhile(question):
        paid = Event("ann", "Paid", {"cents": 1, "payee_id": "bob", "payee_name": "Bobby Vance"}, 1)
        members.append(members.vault(create=True).encrypt(paid), 3)
        members.append(JOINED_V1, 1)

    assert members.fill(MEMBERS_LOG).migrate(confirm=meanwhile, encrypt=True).ok
    assert "Catriona" not in str(members.payloads())
    states = members.states_by_key()
    assert (states["cat"]["name"], states["ann"]["payees"]) == ("Catriona Webb", ["Roberto Vance", "Bobby Vance"])
    members.encrypt()
    assert members.forget("bob").counts["keys_destroyed"] == 2


def test_nothing_decrypted_is_written_when_steps_move_split_and_merge(members, tmp_path_factory, monkeypatch):
    members.fill(MEMBERS_LOG).encrypt().write(
        {
            "schemas/Named/v1.json": closed(first=PERSONAL),
            "schemas/Surnamed/v1.json": closed(last=PERSONAL),
            "schemas/Enrolled/v1.json": closed(names={"type": "array", "items": PERSONAL}),
            "projections/members.py": "",
            "upcasters/later.py": """
                from workbench import merge, split

                @split("Joined.v2", into=["Named.v1", "Surnamed.v1"], discards=["plan"])
                def apart(data):
                    first, last = data["member"]["name"].split()
                    return [("Named.v1", {"first": first}), ("Surnamed.v1", {"last": last})]

                @merge(["Named.v1", "Surnamed.v1"], into="Enrolled.v1")
                def together(first, last):
                    return {"names": [first["first"], last["last"]]}
            """,
        }
    )
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    written = []
    assert builder.copy(members, str(members.root / "copy.db"), upcast=True).ok

    def keep_files(_):
        written.extend(map(Path.read_bytes, scratch.rglob("*.db")))

    builder.after_migrating_the_copy(monkeypatch, keep_files)
    assert members.migrate(confirm=keep_files, offline=True).ok
    assert len(written) == 4  # the copy and its plan, and the whole plan before and after it is filled
    assert not any(name in content for name in NAMES for content in [*written, members.bytes()])
    for store in (members.store, members.root / "copy.db"):
        (read,) = members.vault().decrypt([Event("ann", "Enrolled", members.payloads(store)[0], 1)])
        assert read.data == {"names": ["Annika", "Quist"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "mark", "leaks"),
    [
        ("name", {}, True),
        ("name[::-1].encode().hex()", {}, True),
        ("'for ' + name.upper()", {"x-personal": False}, True),
        ("context.event.metadata['user']['ip'] if context.event.metadata else ''", {}, True),
        ("name[0]", {"x-personal": False}, False),
        ("data['plan'].upper() + ' plan'", {}, False),
    ],
)
def test_a_decrypted_value_never_lands_in_an_unmarked_field(members, label, mark, leaks):
    members.fill(MEMBERS_LOG).encrypt().write(
        {
            "schemas/Joined/v3.json": closed(member=closed(name=PERSONAL), label={"type": "string", **mark}),
            "upcasters/later.py": f"""
                from workbench import upcast

                @upcast("Joined.v2", to="Joined.v3", discards=["plan"])
                def labelled(data, context):
                    name = data["member"]["name"]
                    return {{"member": data["member"], "label": {label}}}
            """,
        }
    )
    before, expected = members.payloads(), ["personal-data-unmarked"] if leaks else []
    assert codes(builder.copy(members, str(members.root / "copy.db"), upcast=True)) == expected
    assert codes(members.migrate()) == expected
    assert (members.payloads() == before) == leaks
    assert (members.root / "copy.db").exists() != leaks


@pytest.mark.slow
def test_nor_when_it_comes_from_an_earlier_event(members):
    members.write({"schemas/Pinged/v1.json": closed()}).fill([*MEMBERS_LOG, event("ann", "Pinged.v1", {})]).encrypt()
    step = """
        from workbench import upcast

        @upcast("Pinged.v1", to="Pinged.v2", needs=["Joined"])
        def named(data, context):
            return {"by": context.earlier("Joined")["member"]["name"]}
    """
    members.write({"schemas/Pinged/v2.json": closed(by="string"), "upcasters/later.py": step})
    assert codes(members.migrate()) == ["personal-data-unmarked"]
    assert members.write({"schemas/Pinged/v2.json": closed(by=PERSONAL)}).migrate().ok
    assert b"Annika" not in members.bytes()


@pytest.mark.slow
def test_a_store_without_versions_stays_encrypted_in_a_copy(members):
    sql(members.fill(MEMBERS_LOG).store, "ALTER TABLE events DROP COLUMN version")
    before = members.states_by_key()
    assert builder.copy(members.encrypt().load(), str(members.root / "copy.db"), upcast=True).ok
    assert not any(name in members.bytes() for name in NAMES)
    assert members.states_by_key() == before


@pytest.mark.slow
def test_altered_ciphertext_is_a_finding(members):
    payload = members.fill(MEMBERS_LOG).encrypt().payloads()[2]
    text = payload["payee_name"]
    changed = [text[:at] + ("0" if text[at] != "0" else "1") + text[at + 1 :] for at in (8, 20, 50, 70, len(text) - 1)]
    body = changed[3].rpartition(":")[0]
    for altered in [*changed, text[:-12], f"{body}:{zlib.crc32(body.encode()):08x}"]:
        set_payload(members, 3, {**payload, "payee_name": altered})
        (finding,) = members.replay().findings
        assert (finding.code, finding.examples[0]["position"]) == ("altered-ciphertext", 3)
    assert codes(members.verify()) == codes(members.anonymize()) == ["altered-ciphertext"]


def test_ciphertext_moved_to_another_subject_is_a_finding(members):
    joined, _, paid, _ = members.fill(MEMBERS_LOG).encrypt().payloads()
    set_payload(members, 2, joined)
    set_payload(members, 3, {**paid, "payee_id": "ann"})
    assert [(it.code, it.count) for it in members.verify().findings] == [("misplaced-ciphertext", 1)] * 2
    sql(members.keys, "UPDATE wb_keys SET secret = NULL")
    assert codes(members.replay()) == ["misplaced-ciphertext"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "message"),
    [("", "Set `keys"), ('keys = "typo.db"', "no key store at"), ('keys = "other.db"', "never held the key")],
)
def test_a_missing_or_wrong_key_store_is_an_error(members, setting, message):
    members.fill(MEMBERS_LOG).encrypt()
    shutil.copy(members.keys, members.root / "other.db")
    sql(members.root / "other.db", "UPDATE wb_keys SET id = lower(hex(randomblob(16)))")
    members.write({"workbench.toml": setting})
    commands = [members.replay, members.verify, members.encrypt, members.anonymize, lambda: builder.inspect(members)]
    for command in commands + [lambda: members.forget("ann")] * bool(setting):
        with pytest.raises(WorkbenchError, match=message):
            command()
    assert not (members.root / "typo.db").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "No key store is named"),
        ('keys = "events.db"', "names the event store"),
        ('keys = "workbench.toml"', "cannot be used"),
        ('keys = "nodriver://user:hunter2@host/keys"', r"user:\*\*\*@host/keys cannot be used"),
        ('keys = "keys.db"\n[privacy]\nmetadta = []', "Did you mean 'metadata'"),
        ('keys = "keys.db"\n[privacy]\nmetadata = "ip"', "must be a list"),
    ],
)
def test_bad_settings(members, settings, message):
    with pytest.raises(WorkbenchError, match=message):
        members.fill(MEMBERS_LOG).write({"workbench.toml": settings}).migrate(encrypt=True)


def test_the_application_encrypts_on_append_and_upcasts_what_it_decrypts(members):
    with pytest.raises(WorkbenchError, match="no key store"):
        members.vault()
    vault = members.vault(create=True)
    first, second = vault.encrypt(JOINED_V1), vault.encrypt(JOINED_V1)
    assert first.data["name"] != second.data["name"]
    assert sql(members.keys, "SELECT subject FROM wb_keys") == [("cat",)]
    (read,) = members.load().upcast(vault.decrypt([first]))
    assert read.data == {"member": {"name": "Catriona Webb"}, "plan": "gold"}


def test_the_application_cannot_append_what_would_not_be_protected(members):
    vault = members.write({"schemas/Sent/v1.json": {"properties": {"to": PAYEES}}}).vault(create=True)
    for bad, code in [
        (Event("cat", "Joined", {"member": {"name": "Cat"}, "plan": "gold"}), "invalid-event"),  # no version: v1
        (Event("cat", "Sent", {"to": "Cat"}, 1), "no-subject"),
        (vault.encrypt(JOINED_V1), "misplaced-ciphertext"),
    ]:
        with pytest.raises(Fault, match=code):
            vault.encrypt(bad)
    with pytest.raises(WorkbenchError, match="has no schema"):
        vault.encrypt(Event("cat", "Joind", JOINED_V1.data, 1))


def test_marks_count_at_any_depth_and_one_subjects_value_may_hold_anothers(members):
    node = {"properties": {"age": {"x-personal": True}, "children": {"items": {"$ref": "#/$defs/node"}}}}
    schema = {
        "$defs": {"node": node},
        "properties": {
            "tree": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/node"}]},
            "by_email": {"propertyNames": {"x-personal": True}},
            "home": {"x-personal": True, "properties": {"guest": PAYEES}},
        },
    }
    vault = members.write({"schemas/Listed/v1.json": schema}).vault(create=True)
    data = {
        "tree": {"age": None, "children": [{"children": [{"age": 123456789012345678901}]}]},
        "by_email": {"zed@example.com": 1},
        "home": {"street": "Elm Row", "payee_id": 7, "guest": "Dana Fox"},
    }
    stored = vault.encrypt(Event("cat", "Listed", data, 1))
    assert not re.search("12345678901|zed@|Elm Row|Dana Fox", json.dumps(stored.data))
    assert next(vault.decrypt([stored])).data == data
    sql(members.keys, "UPDATE wb_keys SET secret = NULL WHERE subject = '7'")
    home = next(vault.decrypt([stored])).data["home"]
    assert home["guest"] is FORGOTTEN
    assert home["street"] == "Elm Row"


def test_importing_workbench_loads_nothing_of_privacy():
    code = "import sys, workbench; print([it for it in sys.modules if 'privacy' in it or 'cryptography' in it])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "statement"),
    [
        ("{type}.v{version}", "SET type = type || '.v' || version"),
        ("metadata.v", "SET metadata = json_set(coalesce(metadata, '{}'), '$.v', version)"),
        ("data.v", "SET data = json_set(data, '$.v', version)"),
    ],
)
def test_versions_that_are_stored_elsewhere(members, version, statement):
    before = members.fill(MEMBERS_LOG).states_by_key()
    sql(members.store, f"UPDATE events {statement}", "ALTER TABLE events DROP COLUMN version")
    members.edit("workbench.toml", "[privacy]", f'[layout]\nversion = "{version}"\n[privacy]')
    assert members.encrypt().states_by_key() == before
    assert members.forget("ann").ok
    assert members.anonymize().ok
    assert not any(name in members.bytes() for name in NAMES)


def test_a_rollback_restores_the_plaintext(members):
    before = sql(members.fill(MEMBERS_LOG).store, "SELECT * FROM events")
    passed(members.migrate(encrypt=True))
    passed(builder.rollback(members))
    assert sql(members.store, "SELECT * FROM events") == before
    assert codes(members.forget("ann")) == ["plaintext-in-events"]


def test_ciphertext_in_metadata_alone_needs_keys_too(members):
    members.fill([event("ann", "Unknown", {}, metadata=MEMBERS_LOG[0]["metadata"]), event("ann", "Seen.v1", {})])
    members.write({"schemas/Seen/v1.json": closed()}).encrypt().write({"workbench.toml": ""})
    with pytest.raises(WorkbenchError, match="holds encrypted values"):
        members.replay()


def test_the_verdict_names_copies_that_stay_readable(members):
    members.fill(MEMBERS_LOG)
    sql(members.store, "ALTER TABLE events ADD who text", "UPDATE events SET who = 'by Annika Quist'")
    assert "also stand in who," in members.migrate(encrypt=True).summary
