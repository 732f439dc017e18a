"""A small project with every kind of step, and the commands run in this process, which is quick."""

from pathlib import Path

from support import closed, event, make_store, sql, write

from workbench.config import find_config
from workbench.errors import WorkbenchError
from workbench.findings import Fault, Findings, Refusal
from workbench.migration import migrate as migrating
from workbench.migration import rollback as undoing
from workbench.migration import verify as verifying
from workbench.migration.apply import BatchOptions
from workbench.project import Project, load_guarded
from workbench.replay import replay as replaying
from workbench.report import Report
from workbench.stores.database import connect
from workbench.stores.postgres import Postgres
from workbench.stores.sqlite import Sqlite
from workbench.workers.options import PoolOptions

HERE = PoolOptions(0)
ONE_TO_ONE = {
    "schemas/Opened/v1.json": closed(currency="string"),
    "schemas/Paid/v1.json": closed(euros="integer"),
    "schemas/Paid/v2.json": closed(cents="integer"),
    "schemas/Paid/v3.json": closed(cents="integer", currency="string"),
    "schemas/Took/v1.json": closed(cents="integer"),
    "schemas/Refunded/v1.json": closed(cents="integer"),
    "upcasters/money.py": """
        from workbench import rename, upcast

        @upcast("Paid.v1", to="Paid.v2")
        def in_cents(data):
            return {"cents": data["euros"] * 100}

        @upcast("Paid.v2", to="Paid.v3", needs=["Opened"])
        def with_currency(data, context):
            return {**data, **context.earlier("Opened", default={"currency": "EUR"})}

        refunded = rename("Took.v1", to="Refunded.v1")
    """,
    "projections/total.py": """
        from workbench import Projection

        total = Projection("total", initial=lambda: {"cents": 0})

        @total.on("Paid")
        def paid(state, event):
            state["cents"] += event.data["cents"]

        @total.on("Refunded")
        def refunded(state, event):
            return {"cents": state["cents"] - event.data["cents"]}
    """,
}
RENUMBERING = {
    **ONE_TO_ONE,
    "schemas/Started/v1.json": closed(currency="string", euros="integer"),
    "schemas/Street/v1.json": closed(street="string"),
    "schemas/City/v1.json": closed(city="string"),
    "schemas/Moved/v1.json": closed(street="string", city="string"),
    "schemas/Ping/v1.json": closed(),
    "upcasters/shape.py": """
        from workbench import drop, merge, split

        @split("Started.v1", into=["Opened.v1", "Paid.v1"])
        def opened_and_paid(data):
            return [("Opened.v1", {"currency": data["currency"]}), ("Paid.v1", {"euros": data["euros"]})]

        @merge(["Street.v1", "City.v1"], into="Moved.v1")
        def moved(street, city):
            return {**street, **city}

        pings = drop("Ping.v1", reason="noise")
    """,
}
PLAIN_LOG = [
    event("a", "Opened.v1", {"currency": "CHF"}),
    event("b", "Paid.v1", {"euros": 2}),
    event("a", "Paid.v1", {"euros": 1}, metadata='{"by": "x"}'),
    event("a", "Took.v1", {"cents": 30}),
    event("b", "Paid.v3", {"cents": 5, "currency": "EUR"}),
    event("a", "Paid.v2", {"cents": 7}),
]
MIXED_LOG = [
    event("a", "Started.v1", {"currency": "CHF", "euros": 1}),
    event("b", "Started.v1", {"currency": "GBP", "euros": 2}),
    event("a", "Street.v1", {"street": "s"}),
    event("b", "Paid.v2", {"cents": 5}),
    event("a", "Ping.v1", {}),
    event("a", "City.v1", {"city": "c"}),
    event("a", "Paid.v3", {"cents": 9, "currency": "CHF"}),
    event("c", "Ping.v1", {}),
    event("b", "Ping.v1", {}),
]


def make(root, files=ONE_TO_ONE, events=PLAIN_LOG, store=None, config=""):
    """Write a project and its store, and return the store's location."""
    store = make_store(store or root / "events.db", events)
    write(root, {**files, "workbench.toml": f"store = '{store}'\n{config}"})
    return store


def load(root):
    return root if isinstance(root, Project) else load_guarded(find_config(root))


def reported(function):
    def run(root, *arguments, **options):
        try:
            return function(load(root), *arguments, **options)
        except Refusal as refusal:
            return Report("", "Refused.", findings=refusal.findings)
        except Fault as fault:
            return Report("", "Refused.", findings=Findings([fault]))

    return run


@reported
def replay(project, *arguments, **options):
    return replaying.replay(project, *arguments, **{"pool": HERE, **options})


@reported
def verify(project, *arguments, **options):
    return verifying.verify(project, *arguments, **{"pool": HERE, **options})


@reported
def migrate(project, only=(), batch_size=1000, lock_timeout=5, **options):
    pace, scope = BatchOptions(batch_size, 0, lock_timeout, shared=False), project.chain.scope(only) if only else None
    return migrating.migrate(project, migrating.Options(pool=HERE, pace=pace, scope=scope, **options), print)


@reported
def rollback(project, offline=False, batch_size=1000):
    return undoing.rollback(project, print, offline=offline, reason="", pace=BatchOptions(batch_size, shared=False))


@reported
def prune(project):
    return undoing.prune(project, print, "")


def codes(report):
    return sorted({finding.code for finding in report.findings})


def only_finding(report):
    (finding,) = report.findings
    return finding


def passed(report):
    assert report.ok, list(report.findings)
    return report


def dump(store, table="events"):
    """Every column of every row, exactly."""
    if "://" in store:
        return [row for (row,) in sql(store, f"SELECT CAST(e AS text) FROM {table} e ORDER BY e")]
    return [tuple((value, type(value)) for value in row) for row in sql(store, f"SELECT * FROM {table} ORDER BY 1, 2")]


def outline(store):
    rows = sql(store, "SELECT position, stream_id, sequence, type, version FROM events ORDER BY position")
    return [f"{position} {stream}#{sequence} {type}.v{version}" for position, stream, sequence, type, version in rows]


def append(store, stream_id, kind, data):
    """As an application does: the database gives the position, and the stream's last event the sequence."""
    row = event(stream_id, kind, data)
    sql(
        store,
        "INSERT INTO events (stream_id, sequence, type, version, data) VALUES "
        f"('{stream_id}', (SELECT coalesce(max(sequence), 0) + 1 FROM events WHERE stream_id = '{stream_id}'), "
        f"'{row['type']}', {row['version']}, '{row['data']}')",
    )


def states(root, tmp=None):
    file = (tmp or root) / "states.jsonl"
    passed(replay(root, states=file))
    return file.read_text()


def tables(store):
    with connect(store) as db:
        return db.tables()


def reset(store, events):
    if "://" in store or Path(store).exists():
        sql(store, "SELECT 1", *(f"DROP TABLE {name}" for name in tables(store)))
    make_store(store, events)


class Saboteur:
    """Fails the Nth statement on the live store, and all after it, as a lost connection would."""

    def __init__(self, location, monkeypatch):
        self.left = None
        for engine in (Sqlite, Postgres):
            for method in ("run", "load", "batches"):
                monkeypatch.setattr(engine, method, self._counting(getattr(engine, method), location))

    def _counting(self, method, location):
        def counted(db, *arguments, **keywords):
            if self.left is not None and db.location == location:
                self.left -= 1
                if self.left < 0:
                    raise WorkbenchError("sabotaged")
            return method(db, *arguments, **keywords)

        return counted

    def fails(self, statement, command):
        self.left = statement
        try:
            passed(command())
        except WorkbenchError as error:
            assert str(error) == "sabotaged"
            return True
        finally:
            self.left = None
        return False
