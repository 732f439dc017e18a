import uuid

import pytest
from builder import ProjectFolder
from hypothesis import HealthCheck, settings
from samples import MEMBERS
from support import sql, throwaway_postgres

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_server():
    with throwaway_postgres() as url:
        yield url


@pytest.fixture
def new_postgres(postgres_server):
    """Makes empty databases, and returns the URL of each."""
    names = []

    def create():
        names.append(f"test_{uuid.uuid4().hex}")
        sql(postgres_server, f"CREATE DATABASE {names[-1]}")
        return f"{postgres_server.rpartition('/')[0]}/{names[-1]}"

    yield create
    for name in names:
        sql(postgres_server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres(new_postgres):
    return new_postgres()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Where a store can be made, on each engine."""
    return request.getfixturevalue("postgres") if request.param == "postgres" else str(tmp_path / "events.db")


@pytest.fixture
def folder(tmp_path):
    """An empty project."""
    return ProjectFolder(tmp_path).write({"workbench.toml": ""})


@pytest.fixture
def members(tmp_path):
    """The sample project with personal data. Its store is not yet filled."""
    return ProjectFolder(tmp_path, tmp_path / "events.db").write(MEMBERS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow whatever starts PostgreSQL, runs the manual or installs the package, and the longest sweeps."""
    for item in items:
        needs_postgres = "postgres_server" in getattr(item, "fixturenames", ())
        on_postgres = hasattr(item, "callspec") and "postgres" in item.callspec.id
        if needs_postgres or on_postgres or item.path.name in ("test_docs.py", "test_packaging.py"):
            item.add_marker(pytest.mark.slow)
        if (
            on_postgres
            and item.path.name == "test_crashes.py"
            and "one-to-one" in item.name
            and "kill" not in item.name
        ):
            item.add_marker(pytest.mark.long)
