"""The real eventsourcing-django, on earlier releases of `eventsourcing`, keeps two applications in one table."""

import pytest
from frameworks.helpers import dump_tables, installed, python, with_apps
from support import sql, wb, write

pytestmark = pytest.mark.slow

PROJECT = {
    "schemas/tills:Till.SoldWithTip/v1.json": {},
    "schemas/tills:Till.Sold/v1.json": {},
    "upcasters/tips.py": """
        from workbench import split

        @split("tills:Till.SoldWithTip.v1", into=["tills:Till.Sold.v1"])
        def apart(data):
            parts = [{"timestamp": data["timestamp"], "cents": data[it]} for it in ("cents", "tip")]
            return [("tills:Till.Sold.v1", part) for part in parts]
    """,
}
APP = "app = 'tills:Shop'"
TABLES = ("stored_events", "snapshots", "notification_tracking")


@pytest.mark.parametrize(("release", "config"), [("9.3", APP), ("9.4", APP), ("9.4", "")])
def test_split_with_snapshots_and_a_follower(tmp_path, database, release, config):
    env = {"PYTHONPATH": str(installed(f".venv-django-{release}")), "WB_WORKERS": "1"}

    def app(generation, action):
        return python(tmp_path, "tills.py", database, action, env={**env, "GENERATION": str(generation)})

    def passes(*arguments):
        outcome = wb(tmp_path, *arguments, "--offline", "--yes", env={**env, "GENERATION": "1"})
        assert outcome.status == 0, outcome

    with_apps(tmp_path, "tills.py")
    write(tmp_path, {"workbench.toml": f"store = '{database}'\n{config}", **PROJECT})
    assert app(1, "open") == {"Shop": 610, "Kiosk": 7}
    assert app(1, "follow") == {"Shop": 5, "Kiosk": 2}
    before = dump_tables(database, *TABLES)

    passes("migrate")
    assert sql(database, "SELECT originator_version FROM snapshots") == [(5,)]
    assert app(2, "load") == {"Shop": 610, "Kiosk": 7}
    assert app(2, "follow") == {"Shop": 0, "Kiosk": 0}
    passes("rollback")
    assert dump_tables(database, *TABLES) == before

    passes("migrate")
    assert app(2, "append") == {"Shop": 617, "Kiosk": 14}
    assert app(2, "follow") == {"Shop": 1, "Kiosk": 1}
    passes("rollback")
    assert app(1, "append") == {"Shop": 624, "Kiosk": 21}
    assert app(1, "follow") == {"Shop": 1, "Kiosk": 1}
