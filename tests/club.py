"""A small project with personal data in it, for the tests of privacy."""

import json
from contextlib import closing

from support import closed, connect, event, make_store, sql, write

from workbench.commands.check_upcasters import check_upcasters
from workbench.config import find_config
from workbench.erasure.anonymize import anonymized_copy
from workbench.erasure.forget import forget
from workbench.migration.migrate import Options, migrate
from workbench.migration.rollback import prune
from workbench.migration.verify import verify
from workbench.privacy.vault import Vault
from workbench.project import load_guarded
from workbench.replay.replay import replay
from workbench.workers.options import PoolOptions

HERE = PoolOptions(0)
PERSONAL = {"type": "string", "x-personal": True}
PAYEES = {"type": "string", "x-personal": {"subject": "payee_id"}}
CLUB = {
    "workbench.toml": 'store = "events.db"\nkeys = "keys.db"\n[privacy]\nmetadata = ["user.ip"]\n',
    "schemas/Joined/v1.json": closed(name=PERSONAL, plan={"enum": ["basic", "gold"]}),
    "schemas/Joined/v2.json": closed(member=closed(name=PERSONAL), plan={"enum": ["basic", "gold"]}),
    "schemas/Paid/v1.json": closed(cents="integer", payee_id="string", payee_name=PAYEES),
    "upcasters/steps.py": """
        from workbench import upcast

        @upcast("Joined.v1", to="Joined.v2")
        def nested(data):
            return {"member": {"name": data["name"]}, "plan": data["plan"]}
    """,
    "projections/members.py": """
        from workbench import Projection

        members = Projection("members", initial=lambda: {"cents": 0, "payees": []})

        @members.on("Joined")
        def joined(state, event):
            state["name"] = event.data["member"]["name"]

        @members.on("Paid")
        def paid(state, event):
            state["cents"] += event.data["cents"]
            state["payees"].append(event.data["payee_name"])
    """,
}
HISTORY = [
    event("ann", "Joined.v1", {"name": "Annika Quist", "plan": "gold"}, metadata='{"user": {"ip": "192.0.2.77"}}'),
    event("bob", "Joined.v2", {"member": {"name": "Roberto Vance"}, "plan": "basic"}),
    event("ann", "Paid.v1", {"cents": 500, "payee_id": "bob", "payee_name": "Roberto Vance"}),
    event("bob", "Paid.v1", {"cents": 70, "payee_id": "ann", "payee_name": "Annika Quist"}),
]


class Folder:
    """A project on disk, loaded afresh for each command, which runs in this process."""

    def __init__(self, root):
        self.root, self.store, self.keys = root, str(root / "events.db"), str(root / "keys.db")

    def write(self, files):
        write(self.root, files)
        return self

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def fill(self, events=HISTORY):
        make_store(self.store, events)
        return self

    def load(self, store=None):
        return load_guarded(find_config(self.root, store=str(store or self.store)))

    def migrate(self, confirm=lambda question: None, **options):
        return migrate(self.load(), Options(pool=HERE, **options), confirm)

    def encrypt(self, **options):
        assert not codes(self.migrate(encrypt=True, **options))
        prune(self.load(), lambda question: None, "")
        return self

    def forget(self, subject, **options):
        return forget(self.load(), subject, lambda question: None, **options)

    def verify(self, store=None, **options):
        return verify(self.load(store), pool=HERE, **options)

    def replay(self, store=None, **options):
        return replay(self.load(store), pool=HERE, **options)

    def check(self):
        return check_upcasters(self.load())

    def anonymize(self, name="safe.db", **options):
        return anonymized_copy(self.load(), name if "://" in name else str(self.root / name), pool=HERE, **options)

    def vault(self, **options):
        return Vault(self.load(), **options)

    def states(self, projection="members", store=None):
        file = self.root / "states.jsonl"
        assert not codes(self.replay(store, states=file))
        lines = list(map(json.loads, file.read_text().splitlines()))
        file.unlink()
        return {line["key"]: line["state"] for line in lines if line["projection"] == projection}

    def payloads(self, store=None):
        rows = sql(store or self.store, "SELECT CAST(data AS text) FROM events ORDER BY position")
        return [json.loads(text) for (text,) in rows]

    def append(self, event, sequence):
        with closing(connect(self.store)) as db:
            values = [event.stream_id, sequence, event.type, event.version, json.dumps(event.data)]
            db.execute("INSERT INTO events (stream_id, sequence, type, version, data) VALUES (?, ?, ?, ?, ?)", values)

    def bytes(self, pattern="*.db*"):
        return b"".join(file.read_bytes() for file in self.root.glob(pattern))


def codes(report):
    return sorted({finding.code for finding in report.findings})
